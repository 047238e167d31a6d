#include <fmt/ranges.h>
#include <gmock/gmock.h>

#include "common/error.h"
#include "common/text.h"
#include "launcher/container/command_line.h"

namespace ng {
namespace {

ContainerCommand engine_line(std::string_view line) {
  const std::vector<std::string_view> words = split(line, ' ');
  return parse_container_command({words.begin(), words.end()});
}

std::string engine_refusal(std::string_view line) try {
  engine_line(line);
  return "accepted";
} catch (const Error& error) {
  return error.what();
}

std::string engine_words(const std::vector<std::string>& words) { return fmt::format("{}", fmt::join(words, " ")); }

using EngineCase = std::pair<const char*, const char*>;

TEST(EngineOptions, AreReadInEverySpellingAndWrittenInOne) {
  for (const auto& [given, written] : std::to_array<EngineCase>({
           {"-it", "--interactive=true --tty=true"},
           {"-ti=false", "--tty=true --interactive=false"},
           {"-iw /a", "--interactive=true --workdir=/a"},
           {"-iw/a -w=/b --workdir /c --workdir=/d",
            "--interactive=true --workdir=/a --workdir=/b --workdir=/c --workdir=/d"},
           {"-ud --name --privileged", "--user=d --name=--privileged"},
           {"--entrypoint= --", "--entrypoint="},
           {"--rm --privileged=false -d=0 --restart no --sig-proxy --http-proxy -e A -p 1:2", ""},
           {"--expose 3000 --no-hosts --sdnotify=ignore --health-on-failure kill", "--health-on-failure=kill"},
           {"--cap-add CAP_sys_ptrace,NET_RAW", "--cap-add=CAP_sys_ptrace,NET_RAW"},
           {"--ipc private --userns keep-id:uid=1", "--ipc=private --userns=keep-id:uid=1"},
       })) {
    const ContainerCommand command = engine_line(fmt::format("docker run {} image --net host", given));
    EXPECT_EQ(engine_words(command.options), written) << given;
    EXPECT_EQ(engine_words(command.image_and_arguments), "image --net host") << given;
  }
}

TEST(EngineOptions, GoToWhomTheyConcern) {
  const ContainerCommand command = engine_line(
      "/bin/podman --root /r -H unix:///s container run --pull always --arch=arm64 --detach-keys=x -h box "
      "--add-host a:127.0.0.1 --add-host b=[::1] -p 127.0.0.1:81-82:91-92/tcp,1:2 -eA=b --env-file f image");
  EXPECT_EQ(engine_words(command.engine), "/bin/podman --root=/r --host=unix:///s");
  EXPECT_EQ(engine_words(command.anchor_options), "--pull=always --arch=arm64");
  EXPECT_EQ(engine_words(command.options), "--arch=arm64");
  EXPECT_EQ(engine_words(command.start_options), "--detach-keys=x");
  EXPECT_EQ(command.hostname + " " + command.hosts, "box 127.0.0.1 a\n::1 b\n");
  EXPECT_EQ(command.publish, (std::vector<PortPair>{{81, 91}, {82, 92}, {1, 2}}));
  EXPECT_EQ(engine_words(command.variables) + " " + engine_words(command.env_files), "A=b f");
}

TEST(EngineOptions, OfPodmanItselfMayFollowRun) {
  const ContainerCommand command = engine_line("podman run --log-level error -l a -c 2 --root=/r --runtime crun image");
  EXPECT_EQ(engine_words(command.engine), "podman --log-level=error --root=/r --runtime=crun");
  EXPECT_EQ(engine_words(command.options), "--label=a --cpu-shares=2");
}

TEST(EngineOptions, NameTheirMounts) {
  for (const auto& [given, found] : std::to_array<EngineCase>({
           {"-v /a:/b/../c/", "bind /a /c"},
           {"-iv./a:/b:z,ro", "bind ./a /b ro"},
           {"--volume=name:/b", "volume name /b"},
           {"-v /b", "volume  /b"},
           {"--mount dst=/b,src=/a,type=bind,ro", "bind /a /b ro"},
           {"--mount type=bind,source=/a,destination=/b,readonly=false", "bind /a /b"},
           {"--mount source=name,target=/b", "volume name /b"},
           {"--init-path ./a", "bind ./a /run/podman-init ro"},
           {"--tmpfs /b:size=1m", "other  /b"},
       })) {
    const ContainerCommand command = engine_line(fmt::format("docker run {} image", given));
    const ContainerMount& mount = command.mounts.at(0);
    const char* kind = std::array{"bind", "volume", "other"}.at(mount.kind);
    EXPECT_EQ(fmt::format("{} {} {}{}", kind, mount.source, mount.target, mount.read_only ? " ro" : ""), found);
    EXPECT_EQ(command.options.at(mount.option).substr(mount.source_at, mount.source.size()), mount.source) << given;
  }
}

TEST(EngineOptions, ThatWouldUndoTheGateAreRefusedWithTheReason) {
  for (const auto& [spellings, reason] : std::to_array<EngineCase>({
           {"--network host|--net=host|--network=container:a|--pod a|--link a|--ip6=::1", "only network is the gate"},
           {"--dns 192.0.2.1|--dns-opt=a", "the gate answers"},
           {"--privileged|--privileged=T|--privileged=false --privileged", "privileged container"},
           {"--cap-add ALL|--cap-add=cap_net_admin|--cap-add=chown,SYS_ADMIN|--cap-add dac_read_search", "capability"},
           {"--security-opt seccomp=unconfined|--security-opt=seccomp:unconfined|--security-opt apparmor=unconfined|"
            "--security-opt systempaths=unconfined|--security-opt unmask=ALL",
            "keeps the container in"},
           {"--device /dev/sda|--device-cgroup-rule=a", "a device"},
           {"--pid=host|--pid container:a|--ipc host|--uts=host|--userns=ns:/a", "shares a namespace"},
           {"-d|-itd|-dit|--detach=1", "in the background"},
           {"--restart always", "restart namegate"},
           {"--health-on-failure restart", "use kill or stop"},
           {"--sdnotify container|--sdnotify=conmon", "Type=exec"},
           {"--no-hosts --add-host a:127.0.0.1", "drop one"},
           {"--use-api-socket", "through the engine"},
           {"--volumes-from a|--volume-driver=a|--rootfs", "cannot tell which"},
           {"--mount type=volume,dst=/a,volume-opt=device=/run", "use type=bind"},
           {"--mount type=bind,\"src=/run\",dst=/a", "quotes"},
           {"--mount type=bind,src=/a,source=/run,dst=/a|--mount type=volume,type=bind,dst=/a", "twice"},
           {"--mount type=bind,SRC=/run,dst=/a|--mount type=bind,src=/a,dst=/a,ro,rw", "does not know its key"},
           {"--mount type=glob,src=/r*,dst=/a|--mount type=BIND,src=/run,dst=/a", "its type must"},
           {"--mount type=bind,dst=/run|-v /a:b", "needs a source"},
           {"--mount type=volume,src=/run,dst=/a|-v ~/a:/a", "no volume's name"},
           {"-v /a:/b:O,upperdir=/c|-v /a:/b:dev|--new|-Z|-i-net|--priv", "not known"},
           {"--preserve-fds 1", "a descriptor"},
           {"--annotation a=b", "hooks"},
           {"--log-driver gelf", "output away"},
           {"--env-host|--env-merge a", "keep secrets out"},
           {"--secret a", "could read it"},
           {"-P|-p 80|-p 127.0.0.1::80", "8080:80"},
           {"-p 0.0.0.0:80:80", "loopback only"},
           {"-p 53:53/udp", "only TCP"},
           {"-p 1-2:1-3|-p 2-1:2-1", "one length"},
           {"-p 1-65535:1-65535", "at most"},
           {"--add-host a:host-gateway", "--host-port"},
           {"--add-host a|--add-host a:b", "NAME:ADDRESS"},
           {"--privileged=maybe", "true or false"},
       })) {
    for (const std::string_view given : split(spellings, '|'))
      EXPECT_THAT(engine_refusal(fmt::format("docker run {} image", given)), testing::HasSubstr(reason)) << given;
  }
  for (const auto& [line, reason] : std::to_array<EngineCase>({
           {"docker -H tcp://a run image", "must be too"},
           {"docker --host=ssh://a run image", "must be too"},
           {"podman -r run image", "must be too"},
           {"podman run --remote image", "must be too"},
           {"docker run --log-level=error image", "not known"},
           {"podman --hooks-dir=a run image", "not known"},
           {"docker build .", "recipes"},
           {"docker", "recipes"},
           {"sudo docker run image", "sudo before namegate"},
           {"curl run image", "no engine"},
           {"docker run --rm", "no image"},
           {"docker run -- --privileged image", "no image"},
           {"docker run -e", "needs a value"},
       })) {
    EXPECT_THAT(engine_refusal(line), testing::HasSubstr(reason)) << line;
  }
}

TEST(NamedVolumes, AreTheEnginesOwnOrABindOrRefused) {
  const auto judged = [](std::string_view settings, std::string_view more = "") -> std::string {
    const ContainerCommand command = engine_line(fmt::format("docker run --mount src=v,dst=/a{} image", more));
    try {
      return folder_of_volume(command.mounts.at(0), split(settings, '|'));
    } catch (const Error& error) {
      return error.what();
    }
  };
  for (const char* own : {"local|||", "local|||uid=1", "local|tmpfs|tmpfs|size=1m"})
    EXPECT_EQ(judged(own, ",volume-subpath=b"), "") << own;
  for (const char* bind : {"local|none|/d|bind", "local||/d|ro,rbind", "local|bind|/d|"}) {
    EXPECT_EQ(judged(bind), "/d") << bind;
    EXPECT_THAT(judged(bind, ",volume-subpath=b"), testing::HasSubstr("volume-subpath hides")) << bind;
  }
  for (const char* other :
       {"local|overlay|overlay|lowerdir=/d", "local|overlay|/d|lowerdir=/bind", "local|nfs|:/d|addr=a", "local|nfs||",
        "local|cifs|//a/d|bind", "local|ext4|/dev/sda|", "local||/dev/sda|", "local|proc|proc|", "local|none|d|bind",
        "local|||bind", "local|tmpfs|/d|bind", "local|tmpfs|/d|move", "plugin|||", "image|||", "local||||", ""}) {
    EXPECT_THAT(judged(other), testing::HasSubstr("the volume v is refused: namegate cannot tell")) << other;
  }
}

TEST(EnvFiles, AreReadAsTheEnginesDoAndNoValueIsQuoted) {
  EXPECT_EQ(engine_words(parse_env_file("\xef\xbb\xbf"
                                        "A=\"1\" # 2\r\n\n #B=1\n\tC\nD==",
                                        "f")),
            "A=\"1\" # 2 C D==");
  for (const char* text : {"\nexport A=value", "\n=value"}) {
    try {
      parse_env_file(text, "f");
      ADD_FAILURE() << text;
    } catch (const Error& error) {
      EXPECT_STREQ(error.what(), "f:2: write NAME or NAME=VALUE, with no space in the name and no `export`");
    }
  }
}

}  // namespace
}  // namespace ng
