#include "launcher/isolation/toolchains.h"

#include <sys/stat.h>

#include "common/text.h"
#include "io/path.h"

namespace ng {
namespace {

// Lists are separated by spaces. A path may start with ~, with % for the folder of settings, or with $VARIABLE.

constexpr std::string_view kInstallations =
    "$NVM_DIR ~/.nvm %/nvm $VOLTA_HOME ~/.volta $FNM_DIR ~/.local/share/fnm "
    "$PYENV_ROOT ~/.pyenv $VIRTUAL_ENV ~/.local/share/uv/python ~/.local/share/uv/tools ~/.local/share/pipx/venvs "
    "~/.local/pipx/venvs $RUSTUP_HOME ~/.rustup $GOROOT ~/sdk $JAVA_HOME $SDKMAN_DIR ~/.sdkman "
    "$CONDA_PREFIX $MAMBA_ROOT_PREFIX ~/miniconda3 ~/anaconda3 ~/miniforge3 ~/mambaforge ~/micromamba ~/.conda/envs "
    "$ASDF_DATA_DIR ~/.asdf ~/.local/share/mise/installs $RBENV_ROOT ~/.rbenv $DOTNET_ROOT /home/linuxbrew/.linuxbrew";
constexpr std::string_view kOtherPrograms =
    "~/.cargo/bin ~/.cargo/env $CARGO_HOME/bin $CARGO_HOME/env ~/go/bin ~/.local/lib ~/.bun/install/global "
    "~/.tool-versions "
    "$PLAYWRIGHT_BROWSERS_PATH ~/.cache/ms-playwright ~/.cache/puppeteer %/git/ignore %/git/attributes";
constexpr std::string_view kScratch = "$CARGO_HOME $GOPATH $XDG_CONFIG_HOME";

// One of these beside a folder of the PATH shows that the programs there need what is around them.
constexpr std::array kSignsOfAnInstallation{"/pyvenv.cfg", "/conda-meta", "/pkg/tool", "/lib/jvm.cfg", "/include/node"};

// In an installation. pyenv's hook would fail `pip install`, as it cannot write to the shims.
constexpr std::array kHiddenInInstallation{"/pkgs", "/conda-meta/state", "/envs/*/conda-meta/state",
                                           "/pyenv.d/exec/pip-rehash.bash"};

using enum SettingsFormat;
constexpr auto kSettingsInInstallation = std::to_array<std::pair<SettingsFormat, std::string_view>>({
    {kNpm, "/.npmrc /etc/npmrc /versions/node/*/etc/npmrc"},
    {kPip, "/pip.conf /versions/*/pip.conf /envs/*/pip.conf"},
    {kConda, "/.condarc /condarc /.mambarc /condarc.d/* /envs/*/.condarc"},
    {kMaven, "/candidates/maven/*/conf/settings.xml"},
});
constexpr auto kSettingsFiles = std::to_array<std::pair<SettingsFormat, std::string_view>>({
    {kGit, "~/.gitconfig %/git/config $GIT_CONFIG_GLOBAL /etc/gitconfig"},
    {kNpm,
     "~/.npmrc $NPM_CONFIG_USERCONFIG $npm_config_userconfig $NPM_CONFIG_GLOBALCONFIG $npm_config_globalconfig "
     "%/pnpm/rc /etc/npmrc /usr/etc/npmrc /usr/local/etc/npmrc"},
    {kYarn, "~/.yarnrc"},
    {kYarnBerry, "~/.yarnrc.yml"},
    {kPip, "~/.pip/pip.conf %/pip/pip.conf $PIP_CONFIG_FILE /etc/pip.conf /etc/xdg/pip/pip.conf"},
    {kUv, "%/uv/uv.toml /etc/uv/uv.toml"},
    {kCargo, "~/.cargo/config.toml ~/.cargo/config $CARGO_HOME/config.toml $CARGO_HOME/config"},
    {kGo, "%/go/env $GOENV"},
    {kConda, "~/.condarc ~/.mambarc ~/.conda/.condarc %/conda/.condarc $CONDARC /etc/conda/.condarc"},
    {kMaven, "~/.m2/settings.xml"},
});

// Those that come to an absolute path.
std::vector<std::string> expanded(std::string_view list, const Variables& variables, const std::string& home) {
  const auto value_of = [&](std::string_view name) {
    const auto found = variables.find(std::string(name));
    return found == variables.end() || !found->second.starts_with('/')
               ? ""
               : found->second.substr(0, found->second.find(':'));
  };
  std::vector<std::string> paths;
  for (const std::string_view entry : split(list, ' ')) {
    const std::string_view first = entry.substr(0, entry.find('/'));
    std::string start = first.starts_with('$') ? value_of(first.substr(1))
                        : first == "%"         ? value_of("XDG_CONFIG_HOME")
                                               : "";
    if (first == "~" || (first == "%" && start.empty())) start = first == "~" ? home : home + "/.config";
    if (first.empty() || !start.empty()) paths.push_back(start.append(entry.substr(first.size())));
  }
  return paths;
}

}  // namespace

bool is_installation(const std::string& folder) {
  return std::ranges::any_of(kSignsOfAnInstallation, [&](const char* sign) { return type_of(folder + sign) != 0; });
}

Toolchains::Toolchains(const Variables& variables, const std::string& home)
    : programs(expanded(kOtherPrograms, variables, home)), scratch(expanded(kScratch, variables, home)) {
  for (const std::string& root : expanded(kInstallations, variables, home)) add_installation(root);
  const auto path = variables.find("PATH");
  for (std::string_view entry : path == variables.end() ? std::vector<std::string_view>{} : split(path->second, ':')) {
    while (entry.ends_with('/')) entry.remove_suffix(1);
    if (!entry.starts_with('/') ||
        is_one_of("/bin /sbin /usr/bin /usr/sbin /usr/local/bin /usr/local/sbin", std::string(entry)))
      continue;
    const std::string root = parent_of(programs.emplace_back(entry));
    if (!root.ends_with("/.local") && is_installation(root)) add_installation(root);
    programs.push_back(root + "/lib/node_modules");  // of `npm install --global`
  }
  for (const auto& [format, list] : kSettingsFiles) {
    for (std::string& file : expanded(list, variables, home)) settings.emplace_back(std::move(file), format);
  }
}

void Toolchains::add_installation(const std::string& root) {
  if (std::ranges::count(programs, root) != 0 || type_of(root) != S_IFDIR) return;
  programs.push_back(root);
  for (const char* pattern : kHiddenInInstallation)
    std::ranges::move(matches(root, pattern), std::back_inserter(hidden));
  for (const auto& [format, patterns] : kSettingsInInstallation) {
    for (const std::string_view pattern : split(patterns, ' ')) {
      for (std::string& file : matches(root, std::string(pattern))) settings.emplace_back(std::move(file), format);
    }
  }
}

}  // namespace ng
