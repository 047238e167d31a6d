#pragma once

#include <array>
#include <string_view>

#include "formats/sources.h"

namespace ng {

// What namegate knows of package managers. Lists are separated by spaces.

struct Tool {
  std::string_view name;       // that of its preset, but for "yarn", which is Yarn 2 and later
  std::string_view manifests;  // a project that has one of these files uses the tool
  std::string_view holding;    // if the file's text matches this
  std::string_view unless;     // and it does not use this tool

  std::string_view preset() const { return name == "yarn" ? "npm" : name; }
};

inline constexpr auto kTools = std::to_array<Tool>({
    {"npm", "package-lock.json npm-shrinkwrap.json pnpm-lock.yaml bun.lock bun.lockb"},
    {"yarn", ".yarnrc.yml"},
    {"yarn", "yarn.lock", "*__metadata:*"},
    {"yarn", "package.json", R"(*"yarn@[2-9].*)"},
    {"npm", "package.json yarn.lock", "", "yarn"},
    {"pypi",
     "requirements*.txt pyproject.toml setup.py setup.cfg Pipfile Pipfile.lock poetry.lock uv.lock pylock*.toml"},
    {"pypi", "environment.y*ml pixi.toml", "*pip:* *pypi-dependencies*"},
    {"cargo", "Cargo.toml Cargo.lock"},
    {"rustup", "rust-toolchain rust-toolchain.toml"},
    {"go", "go.mod go.work go.sum"},
    {"maven", "pom.xml"},
    {"gradle", "build.gradle build.gradle.kts settings.gradle settings.gradle.kts"},
    {"gradle-wrapper", "gradlew"},
    {"rubygems", "Gemfile Gemfile.lock *.gemspec"},
    {"nuget", "*.csproj *.fsproj *.sln packages.lock.json"},
    {"conda", "environment.yml environment.yaml conda-lock.yml pixi.toml pixi.lock"},
    {"apt", "Aptfile apt.txt apt-packages.txt"},
    {"alpine", "APKBUILD"},
});

// These name sources too, for tools that have no preset.
inline constexpr std::string_view kOtherManifests =
    ".gitmodules composer.json pubspec.yaml mix.exs Package.swift deno.json deno.jsonc build.sbt MODULE.bazel "
    "flake.nix vcpkg.json conanfile.*";

// A place where a tool is told of sources.
struct Setting {
  std::string_view tools;
  bool is_main;  // it stands for the tool's built-in registry, and the first one that is set wins
  Source::Kind kind;
  // "$VARIABLE" (in any case, if written in lower), "$VARIABLE/" for the file that one names, "~/file", "/file",
  // "<npmrc>" for npm's user, global and built-in files, or a file of the project
  std::string_view places;
  std::string_view keys;                            // in a file: as for values_under()
  std::vector<Source> (*reader)(std::string_view);  // of each value; with no keys, of the whole file
};

inline constexpr std::string_view kPipFiles =
    "$PIP_CONFIG_FILE/ ~/.config/pip/pip.conf ~/.pip/pip.conf /etc/pip.conf /etc/xdg/pip/pip.conf";
inline constexpr std::string_view kPythonFiles = "pyproject.toml uv.toml Pipfile pixi.toml ~/.config/uv/uv.toml";
inline constexpr std::string_view kCondaFiles =
    "$CONDARC/ ~/.condarc ~/.config/conda/.condarc ~/.conda/.condarc ~/.mambarc /etc/conda/.condarc .condarc";

inline constexpr auto kSettings = [] {
  using enum Source::Kind;
  constexpr bool kMain = true;
  constexpr bool kMore = false;
  return std::to_array<Setting>({
      {"npm", kMain, kRegistry, "$npm_config_registry .npmrc <npmrc>", "registry"},
      {"npm", kMore, kRegistry, "$npm_config_@*:registry .npmrc <npmrc>", "@*"},
      {"npm", kMore, kRegistry, "$yarn_registry .yarnrc ~/.yarnrc ~/.config/pnpm/rc", "registry @*"},
      {"npm", kMore, kRegistry, "pnpm-workspace.yaml bunfig.toml ~/.bunfig.toml",
       "registry registries.* install.registry install.registry.url install.scopes.*"},
      {"yarn", kMain, kRegistry, "$yarn_npm_registry_server .yarnrc.yml ~/.yarnrc.yml", "npmregistryserver"},
      {"yarn", kMore, kRegistry, ".yarnrc.yml ~/.yarnrc.yml", "npmscopes.*.npmregistryserver"},
      {"npm yarn", kMore, kFile, "package.json", "*dependencies.* overrides.* resolutions.*", npm_dependency_sources},
      {"npm", kMore, kHost, "package-lock.json npm-shrinkwrap.json yarn.lock", "resolved"},
      {"pypi", kMain, kRegistry, "requirements*.txt", "-i --index-url"},
      {"pypi", kMain, kRegistry, "$PIP_INDEX_URL $UV_DEFAULT_INDEX $UV_INDEX_URL"},
      {"pypi", kMain, kRegistry, kPipFiles, "index[-_]url"},
      {"pypi", kMore, kRegistry, "$PIP_EXTRA_INDEX_URL $UV_EXTRA_INDEX_URL $UV_INDEX"},
      {"pypi", kMore, kRegistry, kPipFiles, "extra[-_]index[-_]url"},
      {"pypi", kMore, kRegistry, "requirements*.txt", "--extra-index-url"},
      {"pypi", kMore, kRegistry, kPythonFiles, "*index-url *index-urls index.url tool.uv.index.url *source.url"},
      {"pypi", kMore, kRegistry, "uv.lock poetry.lock", "package.source.registry package.source.url"},
      {"pypi", kMore, kHost, "requirements*.txt", "-f --find-links"},
      {"pypi", kMore, kHost, kPythonFiles, "*find-links"},
      {"pypi", kMore, kHost, "Pipfile.lock", "url"},
      {"pypi", kMore, kGit, kPythonFiles, "*.git"},
      {"pypi", kMore, kGit, "Pipfile.lock", "git"},
      {"pypi", kMore, kFile, "requirements*.txt", "[!-]* -[erc] --editable --requirement --constraint"},
      {"pypi", kMore, kFile, kPythonFiles,
       "*dependencies *dependencies.* dependency-groups.* build-system.requires tool.uv.sources.*.url *packages.*"},
      {"pypi", kMore, kFile, "environment.y*ml", "dependencies.pip"},
      {"cargo", kMore, kHost, ".cargo/config.toml ~/.cargo/config.toml", "source.*.registry registries.*.index"},
      {"cargo", kMore, kHost, "$CARGO_REGISTRIES_*_INDEX Cargo.lock", "package.source"},
      {"cargo", kMore, kGit, "Cargo.toml", "*.git"},
      {"rustup", kMain, kRegistry, "$RUSTUP_DIST_SERVER"},
      {"go", kMain, kRegistry, "$GOPROXY ~/.config/go/env", "goproxy"},
      {"maven", kMore, kRegistry, "~/.m2/settings.xml pom.xml", "", maven_sources},
      {"maven", kMore, kFile, "maven-wrapper.properties", "distributionurl wrapperurl"},
      {"gradle", kMore, kRegistry, "~/.gradle/init.gradle ~/.gradle/init.gradle.kts *.gradle *.gradle.kts", "",
       gradle_sources},
      {"gradle-wrapper", kMore, kFile, "gradle-wrapper.properties", "distributionurl"},
      {"rubygems", kMore, kRegistry, "Gemfile Gemfile.lock", "", bundler_sources},
      {"rubygems", kMore, kHost, "~/.bundle/config", "bundle_mirror*"},
      {"nuget", kMore, kRegistry, "[Nn]u[Gg]et.[Cc]onfig ~/.nuget/NuGet/NuGet.Config", "add"},
      {"conda", kMore, kHost, "$CONDA_CHANNEL_ALIAS"},
      {"conda", kMore, kHost, kCondaFiles, "channel_alias default_channels custom_*channels.* mirrored_channels.*"},
      {"conda", kMore, kChannel, "$CONDA_CHANNELS"},
      {"conda", kMore, kChannel, kCondaFiles, "channels"},
      {"conda", kMore, kChannel, "environment.y*ml pixi.toml", "channels *.channels *.channels.channel"},
      {"conda", kMore, kChannel, "environment.y*ml", "dependencies", conda_dependency_sources},
      {"conda", kMore, kHost, "conda-lock.yml", "package.url"},
      {"conda", kMore, kHost, "pixi.lock", "url conda"},
      {"apt", kMore, kHost, "/etc/apt/sources.list /etc/apt/sources.list.d/*.list /etc/apt/sources.list.d/*.sources",
       "deb deb-src uris"},
      {"apt", kMore, kHost, "/etc/apt/mirrors/*.list", "http*"},
      {"alpine", kMore, kHost, "/etc/apk/repositories", "*"},
  });
}();

// Where an installed tool holds a default: the first URL from a marker on, in a file of its own.
struct BuiltInSetting {
  std::string_view name;
  std::string_view programs;  // on PATH
  std::string_view files;     // patterns, from the folder above that of the program
  std::string_view marker;
};

inline constexpr std::string_view kCondaConstants = "/lib/python3*/site-packages/conda/base/constants.py";
inline constexpr std::string_view kYarnMarker = "npmRegistryServer:{description:";

inline constexpr auto kBuiltInSettings = std::to_array<BuiltInSetting>({
    {"npm", "npm", "/node_modules/@npmcli/config/lib/definitions/definitions.js /lib/utils/config/definitions.js",
     "('registry', {"},
    {"yarn", "yarn yarnpkg", "/bin/yarn.js", kYarnMarker},
    {"yarn", "yarn yarnpkg", "/lib/cli.js", "YARN_REGISTRY = "},
    {"channel_alias", "conda mamba", kCondaConstants, "DEFAULT_CHANNEL_ALIAS"},
    {"default_channels", "conda mamba", kCondaConstants, "DEFAULT_CHANNELS_UNIX"},
    {"channel_alias", "micromamba mamba", "/bin/micromamba /lib/libmamba.so", "https://conda."},
    {"default_channels", "micromamba mamba", "/bin/micromamba /lib/libmamba.so", "https://repo."},
});

}  // namespace ng
