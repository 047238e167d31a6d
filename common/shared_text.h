#pragma once

#include <memory>
#include <string>
#include <string_view>

namespace ng {

// Bytes that never change, and that its copies share.
class SharedText {
 public:
  SharedText() = default;
  explicit SharedText(std::string text, size_t start = 0)
      : text_(std::make_shared<std::string>(std::move(text))), start_(start) {}

  std::string_view view() const { return text_ ? std::string_view(*text_).substr(start_) : ""; }

 private:
  std::shared_ptr<const std::string> text_;
  size_t start_ = 0;
};

}  // namespace ng
