#include "launcher/isolation/environment.h"

#include "common/error.h"
#include "common/text.h"
#include "formats/tool_settings.h"
#include "io/path.h"

namespace ng {
namespace {

constexpr std::string_view kPlainVariables =
    "PATH USER LOGNAME SHELL TERM COLORTERM NO_COLOR FORCE_COLOR TZ CI SOURCE_DATE_EPOCH LANG LANGUAGE LC_ALL "
    "LC_COLLATE LC_CTYPE LC_MESSAGES LC_MONETARY LC_NUMERIC LC_TIME LOCALE_ARCHIVE "
    // Who commits
    "GIT_AUTHOR_NAME GIT_AUTHOR_EMAIL GIT_COMMITTER_NAME GIT_COMMITTER_EMAIL EMAIL "
    // Where toolchains are, and which
    "NVM_DIR NVM_BIN VOLTA_HOME FNM_DIR PNPM_HOME BUN_INSTALL PYENV_ROOT PYENV_VERSION VIRTUAL_ENV RUSTUP_HOME "
    "RUSTUP_TOOLCHAIN CARGO_HOME GOROOT GOPATH GOTOOLCHAIN JAVA_HOME SDKMAN_DIR CONDA_PREFIX CONDA_DEFAULT_ENV "
    "CONDA_EXE "
    "MAMBA_ROOT_PREFIX ASDF_DATA_DIR RBENV_ROOT RBENV_VERSION DOTNET_ROOT PLAYWRIGHT_BROWSERS_PATH "
    // Where their settings are
    "XDG_CONFIG_HOME GIT_CONFIG_GLOBAL GIT_CONFIG_NOSYSTEM NPM_CONFIG_USERCONFIG npm_config_userconfig "
    "NPM_CONFIG_GLOBALCONFIG npm_config_globalconfig PIP_CONFIG_FILE GOENV CONDARC";
constexpr std::string_view kTrustVariables =
    "SSL_CERT_FILE SSL_CERT_DIR CURL_CA_BUNDLE GIT_SSL_CAINFO REQUESTS_CA_BUNDLE PIP_CERT npm_config_cafile "
    "NPM_CONFIG_CAFILE NODE_EXTRA_CA_CERTS CARGO_HTTP_CAINFO AWS_CA_BUNDLE DENO_CERT GRPC_DEFAULT_SSL_ROOTS_FILE_PATH "
    "HTTPLIB2_CA_CERTS NIX_SSL_CERT_FILE CLOUDSDK_CORE_CUSTOM_CA_CERTS_FILE";
// In lower case, since npm takes either. Those that keep code from running are among them.
constexpr std::string_view kRegistryVariables =
    "npm_config_registry npm_config_@*:registry npm_config_ignore_scripts npm_config_update_notifier yarn_registry "
    "yarn_npm_registry_server corepack_npm_registry pip_index_url pip_extra_index_url pip_trusted_host pip_no_index "
    "pip_only_binary pip_require_hashes pip_disable_pip_version_check uv_index uv_default_index uv_index_url "
    "uv_extra_index_url cargo_registries_*_index cargo_registries_*_protocol cargo_registry_default rustup_dist_server "
    "goproxy goprivate gonoproxy gosumdb gonosumdb goinsecure goflags conda_channels conda_channel_alias";

}  // namespace

Variables isolated_variables(const Variables& own, const std::vector<std::string>& named) {
  Variables variables;
  for (const auto& [name, value] : own) {
    if (is_one_of(kPlainVariables, name) || is_one_of(kTrustVariables, name)) variables[name] = value;
    if (is_one_of(kRegistryVariables, lower(name))) variables[name] = without_tokens(value);
  }
  for (const std::string& entry : named) {
    const size_t equals = entry.find('=');
    const std::string name = entry.substr(0, equals);
    if (name.empty() || name.find_first_of(" \t,$*") != std::string::npos) {
      throw Error("--env {} names no variable; give one name for each --env, without a $",
                  printable(name.empty() ? "\"\"" : name));
    }
    if (equals != std::string::npos) {
      variables[name] = entry.substr(equals + 1);
    } else if (const auto found = own.find(name); found != own.end()) {
      variables[name] = found->second;
    }
  }
  return variables;
}

std::vector<std::string> trust_paths(const Variables& variables) {
  std::vector<std::string> paths;
  for (const auto& [name, value] : variables) {
    if (!is_one_of(kTrustVariables, name)) continue;
    for (const std::string_view path : split(value, ':')) {
      if (std::ranges::count(paths, path) == 0) paths.emplace_back(path);
    }
  }
  return paths;
}

}  // namespace ng
