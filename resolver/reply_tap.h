#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace ng {

// Keeps upstream's replies as they came, and leaves c-ares only their ids and questions to read. What c-ares does with
// the rest depends on its version: from 1.22 it parses the records and writes them out again, which repairs some
// malformed ones and refuses others, and from 1.32 quick answers cut its timeout to 250 ms.
class ReplyTap {
 public:
  // False if it cannot be a reply to any query of ours.
  bool pass_datagram(std::span<char> datagram);
  // The next bytes of a TCP connection.
  void pass_stream(std::span<char> bytes);
  void restart_stream() { frame_.clear(); }

  // The first reply that has the id and the question of this one; empty if none has.
  std::string original(std::string_view blanked) const;
  size_t replies() const { return replies_.size(); }
  void forget_replies() { replies_.clear(); }

 private:
  std::string frame_;  // so far, with its length
  std::vector<std::string> replies_;
};

}  // namespace ng
