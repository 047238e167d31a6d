#pragma once

#include <array>
#include <string_view>

namespace ng {

// What `init` knows of package managers. Lists are separated by spaces.

struct Tool {
  std::string_view preset;
  std::string_view manifests;  // a project that has one of these files uses the tool
};

inline constexpr std::array<Tool, 13> kTools{{
    {"npm", "package.json package-lock.json npm-shrinkwrap.json yarn.lock pnpm-lock.yaml bun.lock"},
    {"pypi", "requirements*.txt pyproject.toml setup.py setup.cfg Pipfile Pipfile.lock poetry.lock uv.lock"},
    {"cargo", "Cargo.toml Cargo.lock"},
    {"rustup", "rust-toolchain rust-toolchain.toml"},
    {"go", "go.mod go.work"},
    {"maven", "pom.xml"},
    {"gradle", "build.gradle build.gradle.kts settings.gradle settings.gradle.kts"},
    {"gradle-wrapper", "gradlew"},
    {"rubygems", "Gemfile Gemfile.lock *.gemspec"},
    {"nuget", "*.csproj *.fsproj *.sln packages.lock.json"},
    {"conda", "environment.yml environment.yaml conda-lock.yml pixi.toml"},
    {"apt", "Aptfile apt.txt apt-packages.txt"},
    {"alpine", "APKBUILD"},
}};

// A place where a tool is told its registry.
struct Setting {
  enum class Role : uint8_t {
    kMain,   // stands for the built-in registry; the first one that is set wins
    kExtra,  // is used beside it
    kHosts,  // likewise, and its paths are single files or differ from what is fetched, so only the hosts are taken
  };

  std::string_view preset;
  Role role;
  // "$VARIABLE", "$VARIABLE/" for the file that one names, "~/file", "/file", or a file beside a manifest
  std::string_view places;
  std::string_view keys;  // in a file: patterns for the first word of a line, or of the line above a list
};

inline constexpr std::string_view kNpmFiles =
    ".npmrc $NPM_CONFIG_USERCONFIG/ $npm_config_userconfig/ ~/.npmrc $NPM_CONFIG_GLOBALCONFIG/ "
    "$npm_config_globalconfig/ /usr/local/etc/npmrc "
    "/usr/etc/npmrc /etc/npmrc";
inline constexpr std::string_view kPipFiles =
    "$PIP_CONFIG_FILE/ ~/.config/pip/pip.conf ~/.pip/pip.conf /etc/pip.conf /etc/xdg/pip/pip.conf";

inline constexpr auto kSettings = [] {
  using enum Setting::Role;
  return std::to_array<Setting>({
      {"npm", kMain, "$npm_config_registry $NPM_CONFIG_REGISTRY", ""},
      {"npm", kMain, kNpmFiles, "registry"},
      {"npm", kMain, ".yarnrc.yml .yarnrc ~/.yarnrc.yml ~/.yarnrc", "npmregistryserver registry"},
      {"npm", kExtra, kNpmFiles, "@*"},
      {"npm", kHosts, "package-lock.json npm-shrinkwrap.json yarn.lock", "resolved"},
      {"pypi", kMain, "requirements*.txt", "-i --index-url"},
      {"pypi", kMain, "$PIP_INDEX_URL $UV_DEFAULT_INDEX $UV_INDEX_URL", ""},
      {"pypi", kMain, kPipFiles, "index[-_]url"},
      {"pypi", kExtra, "$PIP_EXTRA_INDEX_URL $UV_EXTRA_INDEX_URL $UV_INDEX", ""},
      {"pypi", kExtra, kPipFiles, "extra[-_]index[-_]url"},
      {"pypi", kExtra, "requirements*.txt pyproject.toml ~/.config/uv/uv.toml", "--extra-index-url index-url"},
      {"pypi", kHosts, "requirements*.txt", "*"},
      {"pypi", kHosts, "Pipfile Pipfile.lock poetry.lock uv.lock ~/.config/uv/uv.toml", "url source"},
      {"cargo", kHosts, ".cargo/config.toml ~/.cargo/config.toml", "registry index"},
      {"cargo", kHosts, "Cargo.lock", "source"},
      {"rustup", kMain, "$RUSTUP_DIST_SERVER", ""},
      {"go", kMain, "$GOPROXY", ""},
      {"go", kMain, "~/.config/go/env", "goproxy"},
      {"maven", kExtra, "~/.m2/settings.xml", "url"},
      {"rubygems", kExtra, "Gemfile", "source"},
      {"rubygems", kHosts, "Gemfile.lock ~/.bundle/config", "remote bundle_mirror*"},
      {"nuget", kExtra, "nuget.config NuGet.Config ~/.nuget/NuGet/NuGet.Config", "add"},
      {"conda", kHosts, "$CONDA_CHANNEL_ALIAS $CONDA_CHANNELS", ""},
      {"conda", kHosts, "$CONDARC/ ~/.condarc ~/.mambarc /etc/conda/.condarc environment.y*ml",
       "channel_alias *channels"},
      {"conda", kHosts, "conda-lock.yml pixi.lock", "url conda"},
      {"apt", kHosts, "/etc/apt/sources.list /etc/apt/sources.list.d/*.list /etc/apt/sources.list.d/*.sources",
       "deb deb-src uris"},
      {"apt", kHosts, "/etc/apt/mirrors/*.list", "http*"},
      {"alpine", kHosts, "/etc/apk/repositories", "*"},
  });
}();

}  // namespace ng
