#include "proxy/lock/link_reader.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_replace.h>

#include <algorithm>
#include <utility>

#include "common/limits.h"
#include "proxy/secrets/encoding.h"

namespace ng {

void LinkReader::read(std::string_view bytes) {
  while (!bytes.empty()) {
    if (quote_ != 0) {
      bytes.remove_prefix(read_string(bytes));
      continue;
    }
    const char c = bytes.front();
    if (syntax_ == Syntax::kUnknown && (c == '{' || c == '<')) syntax_ = c == '{' ? Syntax::kJson : Syntax::kHtml;
    if (syntax_ == Syntax::kJson) read_json(c);
    if (syntax_ == Syntax::kHtml) read_html(c);
    if (quote_ != ' ') bytes.remove_prefix(1);
  }
}

// Returns how much it took. A value of HTML that has no quotes ends at a space, or with its tag.
size_t LinkReader::read_string(std::string_view bytes) {
  const auto ends = [&](char c) {
    if (quote_ == ' ') return c == '>' || absl::ascii_isspace(c);
    if (std::exchange(escaped_, false)) return false;
    escaped_ = c == '\\' && syntax_ == Syntax::kJson;
    return c == quote_;
  };
  size_t size = 0;
  while (size < bytes.size() && !ends(bytes[size])) ++size;
  text_ += bytes.substr(0, std::min(size, bound::kLinkBytes + 1 - text_.size()));
  if (size == bytes.size()) return size;
  const bool quoted = std::exchange(quote_, 0) != ' ';
  take_string();
  return quoted ? size + 1 : size;
}

bool LinkReader::is_next_key() const {
  return depth_ > 0 && matched_ == depth_ && (member_[depth_ - 1] == name_ || member_[depth_ - 1] == "*");
}

void LinkReader::read_json(char c) {
  if (c == '"') quote_ = c;
  if (c == ':' || c == ',' || c == '{' || c == '[') is_value_ = c == ':';
  if (c == '{') {
    if (depth_ == 0 || (depth_ < member_.size() && is_next_key())) ++matched_;
    ++depth_;
  }
  if (c != '}' || depth_ == 0) return;
  // The hash of a file is in an object of its own, before or after the link.
  if (depth_ <= member_.size()) end_item();
  matched_ = std::min(matched_, --depth_);
}

void LinkReader::read_html(char c) {
  if (c == '<' || c == '>') {
    end_item();
    depth_ = c == '<' ? 1 : 0;
    is_value_ = false;
    name_.clear();
  } else if (absl::ascii_isspace(c) || depth_ == 0) {
    name_ended_ = true;
  } else if (is_value_) {
    quote_ = c == '"' || c == '\'' ? c : ' ';
  } else if (c == '=') {
    is_value_ = true;
  } else {
    if (std::exchange(name_ended_, false)) name_.clear();
    if (name_.size() < sizeof "href") name_ += absl::ascii_tolower(c);
  }
}

void LinkReader::take_string() {
  constexpr size_t kHexDigits = 64;
  if (!std::exchange(is_value_, false)) {
    name_.swap(text_);
  } else if (text_.size() > bound::kLinkBytes) {
    name_.clear();
  } else if (syntax_ == Syntax::kJson && depth_ == member_.size() && is_next_key()) {
    url_ = json_text('"' + text_ + '"').value_or("");
  } else if (syntax_ == Syntax::kJson && name_ == "sha256") {
    // Its metadata has one too.
    if (sha256_.size() < 3 * kHexDigits) sha256_ += text_.substr(0, kHexDigits) + ' ';
  } else if (syntax_ == Syntax::kHtml && name_ == "href") {
    url_ =
        absl::StrReplaceAll(text_, {{"&amp;", "&"}, {"&#43;", "+"}, {"&#x2B;", "+"}, {"&#x2F;", "/"}, {"&#x3D;", "="}});
    if (const size_t at = url_.find("#sha256="); at != std::string::npos)
      sha256_ = url_.substr(at + sizeof "#sha256", kHexDigits);
  }
  name_ended_ = true;
  text_.clear();
}

void LinkReader::end_item() {
  if (!url_.empty()) found_(url_, absl::AsciiStrToLower(sha256_));
  url_.clear();
  sha256_.clear();
}

}  // namespace ng
