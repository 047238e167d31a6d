#pragma once

#include <compare>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>

namespace ng {

// A host name: labels of 1 to 63 lower-case letters, digits, `-` and `_`, joined by dots, 253 bytes at most.
// No label can hold a dot, so comparing the text is comparing the labels. The default value is empty: no name.
class Name {
 public:
  Name() = default;

  // From a name on the wire (SNI, Host) or in a log: any case, an optional final dot, nothing else forgiven.
  static std::optional<Name> parse(std::string_view text);
  // From DNS wire format, uncompressed and ending in the root label.
  static std::optional<Name> from_labels(std::string_view wire);

  const std::string& text() const { return text_; }
  bool empty() const { return text_.empty(); }
  std::string labels() const;  // DNS wire format
  bool is_below(const Name& ancestor) const;

  auto fields() { return std::tie(text_); }  // for packing
  auto operator<=>(const Name&) const = default;
  template <typename Hash>
  friend Hash AbslHashValue(Hash hash, const Name& name) {
    return Hash::combine(std::move(hash), name.text_);
  }

 private:
  bool append(std::string_view label);

  std::string text_;
};

}  // namespace ng
