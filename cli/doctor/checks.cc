#include "cli/doctor/checks.h"

#include <sched.h>
#include <sys/utsname.h>

#include "cli/doctor/proxy_trial.h"
#include "cli/doctor/trial.h"
#include "cli/run.h"
#include "common/text.h"
#include "firewall/batch.h"
#include "firewall/modules.h"
#include "firewall/reject_log.h"
#include "formats/spelling.h"
#include "io/file.h"
#include "launcher/provision.h"
#include "launcher/proxy_advice.h"
#include "resolver/answer.h"
#include "resolver/upstream.h"
#include "sandbox/confine.h"
#include "sandbox/gate_sockets.h"
#include "sandbox/links.h"
#include "sandbox/mounts.h"
#include "sandbox/namespaces.h"

namespace ng {
namespace {

std::string warn(std::string_view text) {
  write_all(STDERR_FILENO, text);
  return "";
}

std::string try_kernel() {
  utsname system{};
  must(uname(&system), "ask for the kernel's version");
  const std::string_view release = system.release;
  const std::vector<std::string_view> parts = split(release.substr(0, release.find_first_not_of("0123456789.")), '.');
  const auto number = [&](size_t at) { return at < parts.size() ? parse_number(parts[at]).value_or(0) : 0; };
  if (std::pair(number(0), number(1)) < std::pair<uint64_t, uint64_t>(6, 1)) {
    return warn(fmt::format("Linux {} is older than any that namegate is tested on; upgrade to 6.1 or newer", release));
  }
  return fmt::format("Linux {}", release);
}

std::string try_namespaces() {
  in_namespaces([] {
    if (unshare(CLONE_NEWUSER | CLONE_NEWNET) != 0) throw namespace_error(errno);
  });
  return "user, network, mount and PID namespaces can be made, and nested";
}

std::string try_ids() {
  if (geteuid() != 0) return fmt::format("the command keeps uid {}; no subordinate ids are needed", geteuid());
  in_namespaces([] {
    constexpr uid_t kNobody = 65534;
    if (seteuid(kNobody) == 0) return;
    warn(
        "root has no subordinate ids here, so a program that changes user, as apt does, will fail; on the host, run "
        "`sudo usermod --add-subuids 100000-165535 --add-subgids 100000-165535 $USER` and start the container again");
  });
  return "programs that root starts can change user";
}

std::string try_container() {
  in_namespaces([] { mount_view(plan_view({})); });
  return "the sandbox gets its own /proc, /run and /etc/resolv.conf";
}

std::string try_veth() {
  in_namespaces([] {
    const Fd sandbox = own_network();
    if (unshare(CLONE_NEWNET) != 0) throw namespace_error(errno);
    prepare_gate();
    add_veth(sandbox.get(), {});
  });
  return "a veth pair can be made";
}

void install_rule(const GateSockets& sockets, const NftRule& statement, std::string_view module) {
  Batch batch(sockets.rules.get());
  batch.replace_table();
  batch.add_chain("prerouting", /*hooked=*/true);
  batch.add_rule("prerouting", statement);
  if (const int error = batch.commit()) throw rules_error(error, module);
}

void in_gate(const std::function<void(GateSockets)>& attempt) {
  in_namespaces([&] {
    prepare_gate();
    attempt(open_gate_sockets());
  });
}

std::string try_nftables() {
  in_gate([](const GateSockets& sockets) { install_rule(sockets, NftRule().protocol(Protocol::kTcp), "nf_tables"); });
  return "a table can be installed";
}

std::string try_tproxy() {
  in_gate([](const GateSockets& sockets) {
    install_rule(sockets, NftRule().protocol(Protocol::kTcp).tproxy(veth::kRelayPort), "nft_tproxy");
  });
  return "flows can be handed to the relay";
}

std::string try_reject() {
  in_gate([](GateSockets sockets) {
    install_rule(sockets, NftRule().reject(Protocol::kUdp), "nft_reject_inet");
    install_rule(sockets, NftRule().log(RejectLog::kGroup), "nft_log nfnetlink_log");
    Loop loop;
    const RejectLog rejects(loop, std::move(sockets.rejects), {}, {});
  });
  return "packets can be refused and logged";
}

std::string try_ipv6(const Host& host) {
  if (!host.reaches(Family::kV6)) return "this machine has no IPv6 route, so names get IPv4 addresses only";
  in_gate([](const GateSockets& sockets) {
    if (sockets.families.size() == kFamilies.size()) return;
    warn(
        "new network namespaces have no IPv6, so sandboxes use IPv4 only; run "
        "`sudo sysctl net.ipv6.conf.default.disable_ipv6=0 net.ipv6.conf.all.disable_ipv6=0`");
  });
  return "works in a sandbox, and this machine has an IPv6 route";
}

Answer ask(const std::vector<Endpoint>& servers, const Question& question) {
  Loop loop;
  Upstream upstream(loop);
  upstream.set_servers(servers);
  std::optional<Answer> answer;
  upstream.ask(question.name, question.type(), [&](std::string_view reply, std::string_view failure) {
    answer = failure.empty() ? read_answer(reply, question) : Answer{.failure = std::string(failure)};
  });
  while (!answer) loop.turn();
  return *answer;
}

std::string try_resolver(const order::SetHost& survey, const Name& name) {
  if (survey.proxying.resolves(name))
    return fmt::format("was not asked, as the upstream proxy resolves {}", name.text());
  confine_worker();  // it reads what upstream sends
  std::vector<std::string> texts;
  std::ranges::transform(survey.upstreams, std::back_inserter(texts), &Endpoint::text);
  const std::string servers = join(texts, " or ");
  const Answer answer = ask(survey.upstreams, {name, survey.host.reaches(Family::kV4) ? Family::kV4 : Family::kV6});
  if (answer.status == Answer::Status::kFailed) {
    throw Error("{} gave no answer for {} ({}); mend /etc/resolv.conf, or name a resolver with --upstream-dns ADDRESS",
                servers, name.text(), answer.failure);
  }
  if (answer.addresses.empty()) {
    return warn(fmt::format("{} answers, but has no address for {}; try a name that you need with --lookup NAME",
                            servers, name.text()));
  }
  const Address& address = answer.addresses.front();
  std::string found = fmt::format("{} gives {} for {}", servers, address.text(), name.text());
  if (survey.host.classify(address) == AddressClass::kForbidden) {
    return warn(found + ", which no policy can allow; if that resolver filters names, pass --upstream-dns ADDRESS");
  }
  if (survey.host.classify(address) == AddressClass::kPrivate) {
    return warn(found +
                ", which is private and would be withheld; put its range in a rule's `private`, or pass "
                "--treat-as-public CIDR if this network gives such addresses to public names");
  }
  if (!survey.host.reaches(address)) return warn(found + ", but this machine has no route there; see `ip route`");
  return found;
}

HostOptions as_trial(HostOptions options) {
  options.is_trial = true;
  return options;
}

std::string try_web_proxy(const HostOptions& options, const Proxying& proxying, const Name& name) {
  if (!proxying.upstream) {
    const std::vector<std::string> notices = proxy_notices(options, own_variables());
    return notices.empty() ? "none is set in the environment" : warn(notices.front());
  }
  if (!proxying.carries(name, {}, {443})) {
    return warn(fmt::format("{} goes direct, so {} was not tried; give --lookup a name that needs the proxy",
                            name.text(), proxying.upstream->text()));
  }
  return try_upstream_proxy(as_trial(options), *proxying.upstream, name);
}

std::string try_sandbox(const HostOptions& host) {
  RunOptions options{.command = {"/bin/sh", "-c", ":"}, .host = as_trial(host)};
  if (const int status = run_sandbox(options)) throw Error("/bin/sh ended with status {} in a sandbox", status);
  return "a command ran behind a gate";
}

}  // namespace

std::vector<Check> all_checks(const HostOptions& options, const Name& lookup) {
  order::SetHost survey = survey_host(options);
  survey.host.egress = egress_addresses(options.egress_ip, survey.host);
  const std::vector<std::string> gate_parts{"container", "veth", "tproxy", "reject"};
  return {
      {"kernel", {}, try_kernel},
      {"namespaces", {}, try_namespaces},
      {"ids", {"namespaces"}, try_ids},
      {"container", {"namespaces"}, try_container},
      {"veth", {"namespaces"}, try_veth},
      {"nftables", {"namespaces"}, try_nftables},
      {"tproxy", {"nftables"}, try_tproxy},
      {"reject", {"nftables"}, try_reject},
      {"ipv6", {"nftables"}, [=] { return try_ipv6(survey.host); }},
      {"resolver", {}, [=] { return try_resolver(survey, lookup); }},
      {"web-proxy", survey.proxying.upstream ? gate_parts : std::vector<std::string>(),
       [=] { return try_web_proxy(options, survey.proxying, lookup); }},
      {"sandbox", gate_parts, [=] { return try_sandbox(options); }},
  };
}

}  // namespace ng
