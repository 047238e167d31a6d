#include "daemon/pods/runc.h"

#include <fcntl.h>

#include <nlohmann/json.hpp>
#include <span>

#include "common/limits.h"
#include "common/text.h"
#include "daemon/pods/container_root.h"
#include "daemon/store.h"
#include "formats/proxy_syntax.h"
#include "io/file.h"
#include "io/path.h"
#include "launcher/image_trust.h"
#include "launcher/proxy_hiding.h"

namespace ng::oci {
namespace {

using Spec = nlohmann::json;
using Words = std::span<char* const>;

// containerd gives each flag and its value as two words.
std::string flag_value(Words words, std::string_view flag) {
  const auto found = std::ranges::find(words, flag);
  return found != words.end() && found + 1 != words.end() ? found[1] : "";
}

// The first word that is neither a global flag nor the value of one.
std::string_view operation_of(Words words) {
  for (size_t at = 0; at < words.size(); ++at) {
    if (words[at][0] != '-') return words[at];
    if (is_one_of("--root --log --log-format --criu --rootless", words[at])) ++at;
  }
  return "";
}

Spec load_json(const std::string& path) { return Spec::parse(read_file(path, bound::kContainerSpecBytes)); }

Fd save_file(const std::string& path, std::string_view bytes, int how = O_TRUNC) {
  Fd file(must(open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC | how, 0600), "write " + path));
  must(write_all(file.get(), bytes) ? 0 : -1, "write " + path);
  return file;
}

Variables variables_of(const Spec& process) {
  Variables variables;
  for (const std::string& entry : process.value("env", std::vector<std::string>())) {
    const size_t equals = entry.find('=');
    if (equals != std::string::npos) variables[entry.substr(0, equals)] = entry.substr(equals + 1);
  }
  return variables;
}

void set_variables(Spec& process, const Variables& ours) {
  auto entries = process.value("env", std::vector<std::string>());
  std::erase_if(entries, [&](const std::string& entry) { return ours.contains(entry.substr(0, entry.find('='))); });
  for (const auto& [name, value] : ours) entries.push_back(fmt::format("{}={}", name, value));
  process["env"] = entries;
}

// The gate dials the proxy. A client that did so itself would be blocked.
void drop_proxy_variables(Spec& process) {
  auto entries = process.value("env", std::vector<std::string>());
  std::erase_if(entries, [](const std::string& entry) { return is_proxy_variable(entry.substr(0, entry.find('='))); });
  for (std::string& entry : entries) {
    const size_t value = entry.find('=') + 1;
    entry = entry.substr(0, value) + without_java_proxies(entry.substr(value));
  }
  process["env"] = entries;
}

bool lists(const Spec& object, const char* pointer, const char* word) {
  const Spec list = object.value(Spec::json_pointer(pointer), Spec::array());
  return std::find(list.begin(), list.end(), word) != list.end();
}

ContainerRoot::User user_of(const Spec& spec) {
  const Spec& ids = spec.at("process").at("user");
  ContainerRoot::User user{.uid = ids.value("uid", uid_t{0}),
                           .groups = ids.value("additionalGids", std::set<gid_t>()),
                           .is_mapped = spec.contains(Spec::json_pointer("/linux/uidMappings/0"))};
  user.groups.insert(ids.value("gid", gid_t{0}));
  const auto has = [&](const char* capability) { return lists(spec, "/process/capabilities/effective", capability); };
  // Any other user loses its capabilities as its program starts.
  user.reads_all = user.uid == 0 && !user.is_mapped && (has("CAP_DAC_OVERRIDE") || has("CAP_DAC_READ_SEARCH"));
  return user;
}

ContainerRoot root_of(const Spec& spec, const std::string& bundle) {
  std::vector<ContainerRoot::Mount> mounts;
  for (const Spec& mount : spec.value("mounts", Spec::array())) {
    mounts.push_back({mount.at("destination"), mount.value("type", "") == "bind" ? mount.value("source", "") : "",
                      lists(mount, "/options", "ro")});
  }
  return {path_from(bundle, spec.at("root").at("path")), mounts, user_of(spec)};
}

// Files go into the container's own layer, where it can replace them, as update-ca-certificates does. A volume may be
// shared, and outlasts the container, so one of its files is at most covered, by a copy in the bundle. The variables
// name only files in the layer.
Variables add_trust(Spec& spec, const std::string& bundle, const std::string& ca_pem) {
  const ContainerRoot root = root_of(spec, bundle);
  const std::string directory = spec["process"].value("cwd", "/");
  const auto locate = [&](const std::string& path) {
    const std::string real = root.resolve(path_from(directory, path));
    return root.exists(real) ? real : "";
  };
  const auto is_not_its_own = [&](const std::string& path) { return !root.can_write(root.resolve(path)); };

  for (const char* folder : {kTrustFolder, "/.namegate"}) {
    ImageTrust trust(ca_pem, variables_of(spec["process"]),
                     {locate, std::bind_front(&ContainerRoot::read, &root), is_not_its_own}, folder);
    const auto is_lost = [&](const auto& file) { return is_within(file.first, folder) && is_not_its_own(file.first); };
    if (std::ranges::any_of(trust.files, is_lost)) continue;
    for (const auto& [path, bytes] : trust.files) {
      const std::string real = root.resolve(path);
      if (root.can_write(real)) {
        root.write(real, bytes);
      } else if (root.can_cover(real)) {
        const std::string copy = fmt::format("{}/namegate.{}", bundle, spec["mounts"].size());
        root.pass_mode(real, save_file(copy, bytes));
        spec["mounts"].push_back(
            {{"destination", real}, {"type", "bind"}, {"source", copy}, {"options", Spec::array({"bind", "ro"})}});
      }
    }
    return std::move(trust.variables);
  }
  throw Error("neither {} nor /.namegate can take the CA's files; leave one of them free in the image and its mounts",
              kTrustFolder);
}

std::string kept_variables(const std::string& bundle) { return bundle + "/namegate.json"; }

// From the daemon's state, and not its API, so that containers still start while the daemon's pod is being replaced.
void prepare_container(const std::string& state_directory, const std::string& bundle) {
  Spec spec = load_json(bundle + "/config.json");
  const Spec annotations = spec.value("annotations", Spec::object());
  if (annotations.value("io.kubernetes.cri.container-type", "") == "sandbox") return;  // it only holds the namespaces
  const std::string pod = annotations.value("io.kubernetes.cri.sandbox-id", "");
  const auto sandbox = pod.empty() ? std::nullopt : Store::peek(state_directory, pod + ".eth0");
  if (!sandbox) {
    throw Error("this pod has no gate in {}; if it has hostNetwork, remove that or its runtimeClassName",
                state_directory);
  }
  if (Store::is_proxied(state_directory)) drop_proxy_variables(spec["process"]);
  if (!sandbox->ca_certificate.empty()) {
    Variables ours = add_trust(spec, bundle, sandbox->ca_certificate);
    for (const auto& [name, placeholder] : sandbox->placeholders) ours[name] = placeholder;
    set_variables(spec["process"], ours);
    save_file(kept_variables(bundle), Spec(ours).dump());
  }
  save_file(bundle + "/config.json", spec.dump());
}

// containerd describes a further process from its own record of the container, which lacks our variables.
void prepare_process(const std::string& state_directory, const std::string& bundle, const std::string& path) {
  Spec process = load_json(path);
  if (Store::is_proxied(state_directory)) drop_proxy_variables(process);
  if (is_regular_file(kept_variables(bundle)))
    set_variables(process, load_json(kept_variables(bundle)).get<Variables>());
  save_file(path, process.dump());
}

// containerd shows the last error in runc's log, and Kubernetes puts that in the pod's events.
void report_failure(const std::string& log, const std::string& cause) try {
  say(cause);
  if (!log.empty()) save_file(log, Spec{{"level", "error"}, {"msg", "namegate: " + cause}}.dump() + "\n", O_APPEND);
} catch (const Error& error) {
  say(error.what());
}

}  // namespace

bool is_invoked(int argc, char** argv) { return argc > 3 && std::string_view(argv[1]) == "--as-runc"; }

int run_wrapper(int argc, char** argv) {
  const Words words(argv + 4, argv + argc);
  const std::string log = flag_value(words, "--log");  // it lies in the container's bundle
  try {
    const std::string_view operation = operation_of(words);
    if (operation == "create") prepare_container(argv[2], flag_value(words, "--bundle"));
    if (operation == "exec") prepare_process(argv[2], parent_of(log), flag_value(words, "--process"));
    must(execvp(argv[3], argv + 3), fmt::format("run {}", argv[3]));
  } catch (const std::exception& error) {
    report_failure(log, printable(error.what(), bound::kNoticeBytes));
  }
  return 1;
}

}  // namespace ng::oci
