#include "launcher/trust.h"

#include <sys/stat.h>

#include <array>

#include "common/error.h"
#include "common/limits.h"
#include "common/text.h"
#include "io/file.h"
#include "launcher/program.h"
#include "proxy/tls/handles.h"

namespace ng {
namespace {

constexpr std::array kSystemBundles{"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt",
                                    "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"};

// A variable that names a bundle. Setting it hides whatever its program would have used instead, so that is kept.
struct BundleVariable {
  const char* name;
  std::array<const char*, 2> instead{};
};
constexpr auto kBundleVariables = std::to_array<BundleVariable>({
    {"SSL_CERT_FILE"},
    {"CURL_CA_BUNDLE", {"SSL_CERT_FILE"}},
    {"GIT_SSL_CAINFO"},
    {"REQUESTS_CA_BUNDLE", {"CURL_CA_BUNDLE"}},
    {"PIP_CERT", {"REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"}},
    {"npm_config_cafile", {"NPM_CONFIG_CAFILE", "NODE_EXTRA_CA_CERTS"}},
    {"CARGO_HTTP_CAINFO", {"SSL_CERT_FILE"}},
    {"AWS_CA_BUNDLE", {"REQUESTS_CA_BUNDLE"}},
    {"DENO_CERT"},
    {"GRPC_DEFAULT_SSL_ROOTS_FILE_PATH"},
    {"HTTPLIB2_CA_CERTS"},
});
constexpr std::array kExtendedIfSet{"NPM_CONFIG_CAFILE", "NIX_SSL_CERT_FILE", "CLOUDSDK_CORE_CUSTOM_CA_CERTS_FILE",
                                    "NODE_EXTRA_CA_CERTS"};

// A file that cannot be read gave its program nothing to trust, and gives us nothing to keep.
std::string read_if_there(const std::string& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode) || access(path.c_str(), R_OK) != 0) return "";
  return read_file(path, bound::kTrustFileBytes);
}

std::string value_in(const Variables& variables, const char* name) {
  const auto found = name ? variables.find(name) : variables.end();
  return found == variables.end() ? "" : found->second;
}

std::string java_property(const Variables& variables, const std::string& name) {
  std::string value;
  for (const char* variable : {"JAVA_TOOL_OPTIONS", "JDK_JAVA_OPTIONS", "_JAVA_OPTIONS"}) {
    const std::string options = value_in(variables, variable);
    for (const std::string_view option : split(options, ' ')) {
      if (option.starts_with("-D" + name + "=")) value = option.substr(name.size() + 3);
    }
  }
  return value;
}

// Java's stores are covered where they are. Naming one in JAVA_TOOL_OPTIONS would make every JVM print a line about it.
void cover_java_stores(const std::vector<std::string>& ca, const Variables& before, SandboxTrust& trust) {
  const std::string own_store = java_property(before, "javax.net.ssl.trustStore");
  std::string password = java_property(before, "javax.net.ssl.trustStorePassword");
  if (password.empty()) password = "changeit";
  std::vector<std::string> paths{own_store, "/etc/ssl/certs/java/cacerts", "/etc/pki/java/cacerts"};
  const std::string java = find_program("java");
  for (const std::string& home : {value_in(before, "JAVA_HOME"), java.substr(0, java.rfind("/bin/"))}) {
    if (home.empty()) continue;
    for (const char* store : {"/lib/security/cacerts", "/lib/security/jssecacerts", "/jre/lib/security/cacerts"}) {
      paths.push_back(home + store);
    }
  }
  for (const std::string& path : paths) {
    const std::string real = real_path(path);
    if (real.empty() || trust.files.contains(real)) continue;
    const std::string store = read_if_there(real);
    std::string extended = store.empty() ? "" : extend_java_store(store, password, ca);
    if (!extended.empty()) trust.files[real] = std::move(extended);
  }
  trust.files["/run/namegate/ca.jks"] = extend_java_store("", password, ca);
}

}  // namespace

std::string read_system_roots() {
  for (const char* path : kSystemBundles) {
    if (std::string roots = read_if_there(path); !roots.empty()) return roots + "\n";
  }
  return "";
}

SandboxTrust::SandboxTrust(const std::string& ca_pem, const Variables& before) {
  const std::string system = read_system_roots();
  std::map<std::string, std::string> extended;  // the real path of a bundle, to its copy with our CA
  const std::string bundle = "/run/namegate/ca-bundle.pem";
  files[bundle] = system + ca_pem;
  files[variables["NODE_EXTRA_CA_CERTS"] = "/run/namegate/ca.pem"] = ca_pem;
  for (const char* path : kSystemBundles) {
    const std::string real = real_path(path);
    if (real.empty() || files.contains(real)) continue;
    files[real] = read_if_there(real) + "\n" + ca_pem;
    if (files[real] == files[bundle]) extended[real] = bundle;
  }

  const auto extend = [&](const char* name, const char* source) {
    const std::string real = real_path(value_in(before, source));
    if (real.empty()) return false;
    const bool adds_to_system = name != source && std::string_view(source) == "NODE_EXTRA_CA_CERTS";
    std::string& copy = extended[adds_to_system && extended[real] != bundle ? "+" + real : real];
    if (copy.empty()) {
      copy = fmt::format("/run/namegate/{}.pem", name);
      files[copy] = (adds_to_system ? system : "") + read_if_there(real) + "\n" + ca_pem;
    }
    variables[name] = copy;
    return true;
  };
  for (const auto& [name, instead] : kBundleVariables) {
    if (!extend(name, name) && !extend(name, instead[0]) && !extend(name, instead[1])) variables[name] = bundle;
  }
  for (const char* name : kExtendedIfSet) extend(name, name);
  cover_java_stores(certificates_in(ca_pem), before, *this);
}

}  // namespace ng
