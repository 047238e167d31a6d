#include "review/sbom.h"

#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <fmt/format.h>

#include <algorithm>
#include <span>

#include "common/text.h"
#include "formats/package_url.h"
#include "formats/spelling.h"

namespace ng {
namespace {

using Download = Summary::Download;

constexpr std::string_view kSbomScope =
    "The packages that had a file cross the gate under --lock. Not those from a cache, the disk or git, nor from a "
    "host that no lock file covers.";

std::string sbom_property(std::string_view name, std::string_view value) {
  return fmt::format(R"({{"name": "namegate:{}", "value": {}}})", name, json_string(value));
}

// "sha512:HEX", which the log's reader has checked.
std::string sbom_hashes(std::string_view digest) {
  const size_t colon = digest.find(':');
  return fmt::format(R"(, "hashes": [{{"alg": "SHA-{}", "content": "{}"}}])", digest.substr(3, colon - 3),
                     digest.substr(colon + 1));
}

std::string url_escaped(std::string_view text, std::string_view kept) {
  std::string out;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    const bool escape =
        c == '%' && i + 2 < text.size() && absl::ascii_isxdigit(text[i + 1]) && absl::ascii_isxdigit(text[i + 2]);
    const bool stays = escape || absl::ascii_isalnum(c) || kept.find(c) != kept.npos;
    out += stays ? std::string(1, c) : fmt::format("%{:02X}", static_cast<uint8_t>(c));
  }
  return out;
}

// The log has no scheme, so on a port that implies none the URL has none either (RFC 3986, 4.2).
std::string url_of(const Download& file) {
  const uint16_t port = file.from.port.value_or(Port{443}).number;
  const std::string host = url_escaped(file.from.host, ".-_");
  const std::string origin = port == 443  ? "https://" + host
                             : port == 80 ? "http://" + host
                                          : fmt::format("//{}:{}", host, port);
  return origin + (file.path.starts_with('/') ? "" : "/") + url_escaped(file.path, "/.-_~!$&'()*+,;=:@");
}

std::string sbom_component(const Summary& summary, std::span<const Download* const> files, size_t number) {
  const std::string& purl = files[0]->package;
  std::string out = fmt::format(R"({{"type": "library", "bom-ref": "package-{}")", number);
  if (const auto package = PackageUrl::parse(purl)) {
    const size_t slash = package->type == "npm" ? package->name.find('/') : std::string::npos;
    if (slash != std::string::npos) out += R"(, "group": )" + json_string(package->name.substr(0, slash));
    out += R"(, "name": )" + json_string(package->name.substr(slash + 1));
    if (!package->version.empty()) out += R"(, "version": )" + json_string(package->version);
    out += R"(, "purl": )" + json_string(purl);
  } else {
    out += R"(, "name": )" + json_string(purl.empty() ? url_of(*files[0]) : purl);
  }

  std::set<Summary::Check> checks;
  std::set<std::string> digests;
  std::vector<std::string> references;
  for (const Download* file : files) {
    const Summary::Check check = summary.check_of(*file);
    checks.insert(check);
    if (!file->digest.empty()) digests.insert(file->digest);
    references.push_back(fmt::format(R"({{"type": "distribution", "url": "{}", "comment": "{}"{}}})", url_of(*file),
                                     text_of(check), file->digest.empty() ? "" : sbom_hashes(file->digest)));
  }
  // One hash stands for the package only if nothing else arrived under its name.
  if (digests.size() == 1 && !checks.contains(Summary::Check::kMismatch) &&
      !checks.contains(Summary::Check::kUnverified)) {
    out += sbom_hashes(*digests.begin());
  }
  return out + fmt::format(",\n     \"externalReferences\": [{}],\n     \"properties\": [{}]}}", join(references),
                           sbom_property("check", text_of(*checks.begin())));
}

std::vector<std::string> sbom_components(const Summary& summary) {
  std::vector<std::vector<const Download*>> packages;
  for (const auto& [file, amount] : summary.downloads) {
    if (packages.empty() || file.package.empty() || packages.back()[0]->package != file.package)
      packages.emplace_back();
    packages.back().push_back(&file);
  }
  std::vector<std::string> components;
  for (const auto& files : packages) components.push_back(sbom_component(summary, files, components.size() + 1));
  return components;
}

std::vector<std::string> sbom_properties(const Summary& summary) {
  std::vector<std::string> properties{sbom_property("scope", kSbomScope)};
  for (const std::string& gap : sbom_gaps(summary)) properties.push_back(sbom_property("gap", gap));
  for (const std::string& package : summary.mismatched) properties.push_back(sbom_property("hash_mismatch", package));
  std::set<Summary::Destination> locked;
  for (const auto& [file, amount] : summary.downloads) locked.insert(file.from);
  for (const auto& [host, use] : summary.uses) {
    if (host.port && use.received && !locked.contains(host))
      properties.push_back(sbom_property("other_host", host.text()));
  }
  return properties;
}

std::string sbom_list(const std::vector<std::string>& items) {
  return items.empty() ? "[]" : "[\n    " + join(items, ",\n    ") + "\n  ]";
}

// RFC 9562, 5.4.
std::string random_uuid(std::string bytes) {
  bytes.at(6) = static_cast<char>((bytes.at(6) & 0x0f) | 0x40);
  bytes.at(8) = static_cast<char>((bytes.at(8) & 0x3f) | 0x80);
  std::string text = absl::BytesToHexString(bytes);
  for (const size_t at : {8, 13, 18, 23}) text.insert(at, "-");
  return text;
}

}  // namespace

std::vector<std::string> sbom_gaps(const Summary& summary) {
  std::vector<std::string> gaps;
  if (!summary.is_locked) gaps.emplace_back("The log has no record of --lock, without which no package is logged.");
  if (summary.lost) gaps.push_back(fmt::format("Records lost by the log's writer: {}.", summary.lost));
  if (summary.left_out) gaps.push_back(fmt::format("Records past this report's size: {}.", summary.left_out));
  if (summary.unreadable) gaps.push_back(fmt::format("Unreadable lines in the log: {}.", summary.unreadable));
  return gaps;
}

std::string sbom_of(const Summary& summary, const SbomOrigin& origin) {
  // Never "complete": the gate cannot know what else the build had.
  return fmt::format(R"({{
  "bomFormat": "CycloneDX",
  "specVersion": "1.6",
  "serialNumber": "urn:uuid:{}",
  "version": 1,
  "metadata": {{"timestamp": {}, "lifecycles": [{{"phase": "build"}}],
    "tools": {{"components": [{{"type": "application", "name": "namegate", "version": {}}}]}},
    "properties": {}}},
  "compositions": [{{"aggregate": "{}"}}],
  "components": {}
}}
)",
                     random_uuid(origin.random), json_string(origin.time), json_string(origin.version),
                     sbom_list(sbom_properties(summary)), sbom_gaps(summary).empty() ? "unknown" : "incomplete",
                     sbom_list(sbom_components(summary)));
}

}  // namespace ng
