"""The self-contained program for arm64, which $NAMEGATE names, in a guest of that architecture."""

import shlex

from guest import Image, passed
from world import BINARY, P1, P2, Request, Response, World

API = "api.example.test"


def test_a_gated_fetch_with_a_secret(world: World) -> None:
    def compare(request: Request) -> Response:
        return 200, {}, b"the key is %r\n" % (request.headers["Authorization"] == "Bearer the-real-secret-value")

    world.site(API, P1, application=compare)
    world.site("evil.example.test", P2)
    image = Image("aarch64")
    image.files |= {"/usr/bin/namegate": BINARY, "/etc/ssl/certs/ca-certificates.crt": world.ca.path}
    run = f"namegate run {shlex.join(world.host_options)} --allow {API}"
    guest = world.spawn(*image.qemu(world.dir / "initrd", f"""
        modprobe -a virtio_pci virtio_net
        ip link set eth0 up; ip address add 10.0.2.15/24 dev eth0; ip route add default via 10.0.2.2
        uname -m
        su nobody -c '{run} -- wget -qO- http://evil.example.test/' && exit 1
        KEY=the-real-secret-value {run} --secret KEY@{API} --user nobody -- \\
          sh -c 'wget -qO- --header "Authorization: Bearer $KEY" https://{API}/'
        """, "-netdev", "user,id=out,ipv6=off", "-device", "virtio-net-pci,netdev=out,romfile="))
    try:
        guest.wait(300)
    finally:
        print(guest.stdout)
    assert passed(guest.ok()) and all(each in guest.stdout for each in ("aarch64", "blocked", "the key is True"))
    assert world.witness.reached() == {(P1, 443)}
