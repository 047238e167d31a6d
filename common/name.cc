#include "common/name.h"

#include <algorithm>
#include <span>

#include "common/cursor.h"
#include "common/text.h"

namespace ng {

bool Name::append(std::string_view label) {
  if (label.empty() || label.size() > 63) return false;
  if (!text_.empty()) text_ += '.';
  text_ += label;
  for (char& c : std::span(text_).last(label.size())) {
    if (c >= 'A' && c <= 'Z') c += 'a' - 'A';
    if (!((c >= 'a' && c <= 'z') || (c >= '0' && c <= '9') || c == '-' || c == '_')) return false;
  }
  return text_.size() <= 253;
}

std::optional<Name> Name::parse(std::string_view text) {
  if (text.ends_with('.')) text.remove_suffix(1);
  if (text.size() > 253) return std::nullopt;
  Name name;
  for (const std::string_view label : split(text, '.')) {
    if (!name.append(label)) return std::nullopt;
  }
  return name;
}

std::optional<Name> Name::from_labels(std::string_view wire) {
  Name name;
  name.text_.reserve(wire.size());
  Cursor in(wire);
  for (std::string_view label = in.counted(1); !label.empty(); label = in.counted(1)) {
    if (!name.append(label)) return std::nullopt;
  }
  if (!in.ok() || !in.empty() || name.empty()) return std::nullopt;
  return name;
}

std::string Name::labels() const {
  std::string wire;
  wire.reserve(text_.size() + 2);
  for (size_t at = 0, end = 0; at <= text_.size(); at = end + 1) {
    end = std::min(text_.find('.', at), text_.size());
    wire += static_cast<char>(end - at);
    wire.append(text_, at, end - at);
  }
  wire += '\0';
  return wire;
}

bool Name::is_below(const Name& ancestor) const {
  return text_.size() > ancestor.text_.size() && text_.ends_with(ancestor.text_) &&
         text_[text_.size() - ancestor.text_.size() - 1] == '.';
}

}  // namespace ng
