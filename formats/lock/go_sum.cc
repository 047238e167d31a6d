#include <absl/strings/escaping.h>

#include "common/text.h"
#include "formats/lock/entries.h"

namespace ng::lockfile {

// Lines of "MODULE VERSION h1:HASH" for a zip, and of "MODULE VERSION/go.mod h1:HASH". Neither hash is of the bytes
// on the wire.
void read_go_sum(std::string_view text, Packages& out) {
  struct Module {
    uint32_t line;
    std::string_view name;
    std::string_view version;
    bool has_zip;
  };
  std::vector<Module> modules;
  Names zips;  // "MODULE VERSION"
  for (uint32_t number = 1; !text.empty(); ++number, text = after(text, "\n")) {
    const std::string_view line = trim(before(text, "\n"));
    if (line.empty()) continue;
    const std::string_view name = before(line, " ");
    const std::string_view rest = trim(after(line, " "));
    std::string_view version = before(rest, " ");
    const std::string_view hash = trim(after(rest, " "));
    std::string bytes;
    if (!version.starts_with('v') || !hash.starts_with("h1:") || hash.size() != 47 ||
        !absl::Base64Unescape({hash.data() + 3, 44}, &bytes) || bytes.size() != 32) {
      throw Fault(number, "this line is not MODULE VERSION h1:HASH, so it is cut short or damaged");
    }
    const bool has_zip = !version.ends_with("/go.mod");
    if (!has_zip) version.remove_suffix(7);
    if (has_zip) zips.insert(std::string_view(name.begin(), version.end()));
    modules.push_back({number, name, version, has_zip});
  }
  for (const auto& [line, name, version, has_zip] : modules) {
    if (!has_zip && zips.contains(std::string_view(name.begin(), version.end()))) continue;
    out.add(line, {std::string(name), std::string(version), Source::kRegistry, false,
                   std::vector<LockedFile>(has_zip ? 1 : 0)});
  }
}

}  // namespace ng::lockfile
