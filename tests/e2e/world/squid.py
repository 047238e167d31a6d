"""A company's web proxy: a real Squid, with a resolver of its own."""

import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from . import seal
from .authority import Authority
from .nameserver import Nameserver
from .network import INTERNAL
from .process import eventually
from .world import NOBODY, World, has_other_users

USER, PASSWORD = "builder", "s3cr@t:of/the#proxy"


@dataclass(frozen=True)
class Access:
    """A line of the access log. That of a tunnel is written when the tunnel closes."""
    method: str
    target: str  # HOST:PORT for CONNECT, and otherwise the URL
    status: int
    user: str  # "-" if none was given
    client: str


class Squid:
    """Listens at `address`, which is a test host or 127.0.0.1 or ::1 of the machine itself.

    It reaches every name in `world.dns`, but asks `self.dns`: `world.dns.asked()` shows only what namegate asked.
    CONNECT goes to port 443 and to `ports`. Names in `refused` get a 403. With `bump`, it inspects TLS under that CA.
    Unless it `peeks` first, it then goes wherever the Host inside says.
    """

    def __init__(self, world: World, address: str = INTERNAL, *, name: str = "proxy.corp.test", port: int = 3128,
                 password: str | None = PASSWORD, ports: Sequence[int] = (), refused: Sequence[str] = (),
                 bump: Authority | None = None, peeks: bool = True, certificate: Path | None = None,
                 exempt: str = "exempt.invalid", config: str = "") -> None:
        self.address, self.port, self.tls_port, self.password = address, port, port + 1, password
        self.host = f"[{address}]" if ":" in address else address
        on_loopback = address in ("127.0.0.1", "::1")
        self.name = "localhost" if on_loopback else name
        if not on_loopback:
            world.dns.set(name, address)
        resolver = f"127.0.{port >> 8}.{port & 255}"
        self.dns = Nameserver(world.host if on_loopback else world.hosts, resolver)
        self.dns.script("*", lambda question: [world.dns.answer(question)])

        self._directory = Path(tempfile.mkdtemp(prefix="squid-", dir=seal.STATE))
        self._directory.chmod(0o777)
        world.cleanup.callback(shutil.rmtree, self._directory)
        settings = self._write("squid.conf", f"""
            http_port {self.host}:{port} {self._bump(bump, world.ca, peeks, exempt) if bump else ""}
            https_port {self.host}:{self.tls_port} tls-cert={certificate or world.ca.issue(self.name)}
            dns_nameservers {resolver}
            hosts_file none
            visible_hostname {self.name}
            pid_filename none
            pinger_enable off
            cache deny all
            cache_mem 0 MB
            max_filedescriptors 1024
            cache_log {self._directory}/cache.log
            logformat fields %rm %ru %>Hs %[un %>a
            access_log stdio:{self._write("access.log", "")} fields
            acl tunnelled port 443 {" ".join(map(str, ports))}
            acl refused dstdomain -n refused.invalid {" ".join(refused)}
            {self._authentication(password) if password else ""}
            {config}
            http_access deny CONNECT !tunnelled
            http_access deny refused
            http_access allow all
        """)
        # It would leave its shared memory behind when killed, and as root it insists on changing to a user of its own.
        user = (f"setpriv --reuid={NOBODY} --regid={NOBODY} --clear-groups" if has_other_users()
                else f"unshare --map-user={NOBODY} --map-group={NOBODY}")
        script = f"mount -t tmpfs tmpfs /dev/shm && exec {user} squid -N -d 1 -f {settings}"
        with nullcontext() if on_loopback else world.hosts.entered():
            self.process = world.spawn("unshare", "--mount", "sh", "-c", script, user=False)
        eventually(lambda: "Accepting HTTPS Socket" in self.process.stderr or self.process.status is not None)
        assert self.process.status is None, self.process.stderr

    def url(self, *, tls: bool = False, by_name: bool = False, password: str | None = None) -> str:
        """With the login, if there is one. An HTTPS one has the name, which its certificate is for."""
        password = self.password if password is None else password
        login = f"{USER}:{quote(password, safe='')}@" if password else ""
        if tls:
            return f"https://{login}{self.name}:{self.tls_port}"
        return f"http://{login}{self.name if by_name else self.host}:{self.port}"

    def requests(self, at_least: int = 0) -> list[Access]:
        """The access log, without connections that sent nothing. Say how many lines to wait for."""
        def read() -> list[Access]:
            lines = [line.split() for line in (self._directory / "access.log").read_text().split("\n")[:-1]]
            return [Access(method, target, int(status) if status.isdigit() else 0, user, client)
                    for method, target, status, user, client in lines if not target.startswith("error:trans")]

        eventually(lambda: len(read()) >= at_least)
        return read()

    def stop(self) -> None:
        self.process.close()

    def _write(self, name: str, text: str) -> Path:
        path = self._directory / name
        path.write_text(text)
        path.chmod(0o666)
        return path

    def _authentication(self, password: str) -> str:
        hashed = subprocess.check_output(["openssl", "passwd", "-apr1", "-stdin"], input=password, text=True)
        return f"""
            auth_param basic program {_helper("basic_ncsa_auth")} {self._write("passwords", f"{USER}:{hashed}")}
            auth_param basic children 2 startup=1
            acl known proxy_auth REQUIRED
            http_access deny !known"""

    def _bump(self, company: Authority, origins: Authority, peeks: bool, exempt: str) -> str:
        return f"""ssl-bump generate-host-certificates=on tls-cert={self._write("ca.pem", company.with_key().decode())}
            sslcrtd_program {_helper("security_file_certgen")}
            sslcrtd_children 2 startup=1
            tls_outgoing_options cafile={origins.path}
            acl first_step at_step SslBump1
            acl exempt dstdomain -n {exempt}
            ssl_bump splice exempt
            {"ssl_bump peek first_step" if peeks else ""}
            ssl_bump bump all"""


def _helper(name: str) -> Path:
    return next(Path("/usr").glob(f"lib*/squid/{name}"))
