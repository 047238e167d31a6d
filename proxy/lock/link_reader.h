#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace ng {

// Finds the links in an index as it streams past, in constant memory: each `href` of HTML, or one member of JSON.
// A flaw in either can only lose a link, which then stays refused.
class LinkReader {
 public:
  // `sha256` holds the hashes in hex that the index gives beside the link, if any.
  using Found = std::function<void(std::string_view url, std::string_view sha256)>;

  // `member` is the keys that lead to a link in JSON, whatever arrays lie between, with * for any.
  LinkReader(std::vector<std::string_view> member, Found found)
      : member_(std::move(member)), found_(std::move(found)) {}
  void read(std::string_view bytes);

 private:
  enum class Syntax : uint8_t { kUnknown, kJson, kHtml };

  size_t read_string(std::string_view bytes);
  void read_json(char c);
  void read_html(char c);
  bool is_next_key() const;
  void take_string();
  void end_item();

  std::vector<std::string_view> member_;
  Found found_;
  Syntax syntax_ = Syntax::kUnknown;
  std::string name_;  // of the member or attribute that the next string is the value of
  std::string text_;
  std::string url_;
  std::string sha256_;
  size_t depth_ = 0;
  size_t matched_ = 0;  // how many of the open objects lie on the way to `member_`
  char quote_ = 0;      // that ends the string being read
  bool escaped_ = false;
  bool is_value_ = false;
  bool name_ended_ = false;
};

}  // namespace ng
