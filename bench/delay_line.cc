// Makes two TUN devices, and passes each packet from one to the other after a fixed time. It ends no connection, so TCP
// sees the whole round trip, and it limits no rate: packets stay as large as the sender's segmentation offload made
// them.
//
//   delay_line MILLISECONDS DEVICE DEVICE
//     Prints "ready" once the devices exist. The time is that of one direction.

#include <err.h>
#include <fcntl.h>
#include <linux/if_tun.h>
#include <net/if.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <deque>
#include <string>

namespace {

using Clock = std::chrono::steady_clock;
constexpr size_t kHeldBytes = 512 << 20;
constexpr int kPacketsPerTurn = 64;

struct Packet {
  Clock::time_point due;
  int to;
  std::string bytes;
};

int make_device(const std::string& name) {
  ifreq request{};
  name.copy(request.ifr_name, IFNAMSIZ - 1);
  request.ifr_flags = IFF_TUN | IFF_NO_PI | IFF_VNET_HDR;
  const int fd = open("/dev/net/tun", O_RDWR | O_NONBLOCK);
  if (fd < 0 || ioctl(fd, TUNSETIFF, &request) != 0) err(1, "cannot make %s", name.c_str());
  if (ioctl(fd, TUNSETOFFLOAD, TUN_F_CSUM | TUN_F_TSO4 | TUN_F_TSO6) != 0) err(1, "cannot turn on offloads");
  return fd;
}

timespec until(Clock::time_point due) {
  const int64_t left = std::max(std::chrono::nanoseconds(due - Clock::now()).count(), int64_t{0});
  return {.tv_sec = left / 1'000'000'000, .tv_nsec = left % 1'000'000'000};
}

}  // namespace

int main(int count, char** arguments) {
  if (count != 4) errx(2, "usage: delay_line MILLISECONDS DEVICE DEVICE");
  const std::chrono::milliseconds delay(std::stoi(arguments[1]));
  std::array<pollfd, 2> ends{{{make_device(arguments[2]), POLLIN, 0}, {make_device(arguments[3]), POLLIN, 0}}};
  puts("ready");
  fflush(stdout);

  std::deque<Packet> line;
  size_t held = 0;
  std::array<char, 128 << 10> buffer;
  while (true) {
    const timespec wait = line.empty() ? timespec{} : until(line.front().due);
    if (ppoll(ends.data(), ends.size(), line.empty() ? nullptr : &wait, nullptr) < 0) err(1, "ppoll");
    for (size_t from = 0; from < ends.size(); ++from) {
      if (ends[from].revents & POLLERR) errx(1, "a device is gone");
      for (int taken = 0; ends[from].revents != 0 && taken < kPacketsPerTurn; ++taken) {
        const ssize_t size = read(ends[from].fd, buffer.data(), buffer.size());
        if (size <= 0) break;
        held += size;
        if (held > kHeldBytes) errx(1, "too much is in flight");
        line.push_back({Clock::now() + delay, ends[1 - from].fd, std::string(buffer.data(), size)});
      }
    }
    for (const auto now = Clock::now(); !line.empty() && line.front().due <= now; line.pop_front()) {
      const Packet& packet = line.front();
      // EIO means that the other device is not up yet.
      if (write(packet.to, packet.bytes.data(), packet.bytes.size()) < 0 && errno != EIO) err(1, "write");
      held -= packet.bytes.size();
    }
  }
}
