#pragma once

#include <array>

namespace ng {

// What the launcher asks of an anchor. The answer is an int, the system call's result or minus an errno value, and with
// it the descriptor if one was opened.
struct AnchorCall {
  enum Kind : int {
    kOpen,    // the path in `bytes`, to read. The anchor keeps it open too
    kSocket,  // with these `arguments`
    kSend,    // the first `arguments[0]` of `bytes`, to the kernel, on the netlink socket that comes with the call
  };
  Kind kind;
  std::array<int, 3> arguments;
  std::array<char, 512> bytes;
};

inline constexpr std::array<char, 7> kAnchorSocket{"socket"};  // in its working directory

}  // namespace ng
