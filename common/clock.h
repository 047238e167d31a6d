#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>

namespace ng {

// Every expiry is monotonic, like the kernel's set timeouts: a step of the wall clock moves none.
using Clock = std::chrono::steady_clock;
using Time = Clock::time_point;
using Duration = Clock::duration;
using std::chrono::milliseconds;
using std::chrono::seconds;
using namespace std::chrono_literals;

// A token bucket that starts full.
class TokenBucket {
 public:
  TokenBucket(uint64_t burst, uint64_t per_second)
      : burst_(static_cast<double>(burst)), per_second_(static_cast<double>(per_second)) {}

  bool take(Time now, double amount = 1) {
    used_ = std::max(0.0, used_ - (std::chrono::duration<double>(now - last_).count() * per_second_));
    last_ = now;
    if (used_ + amount > burst_) return false;
    used_ += amount;
    return true;
  }

 private:
  double burst_;
  double per_second_;
  double used_ = 0;
  Time last_;
};

}  // namespace ng
