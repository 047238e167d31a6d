// A packet that the kernel refused, and a worker's receipt: the two binary formats that come from less trusted sides.

#include <sys/socket.h>

#include "common/cursor.h"
#include "firewall/rejects.h"
#include "fuzz/fuzz.h"
#include "gate/orders.h"
#include "io/file.h"

namespace ng {

void fuzz(std::string_view input) {
  input = input.substr(0, 4096);
  if (const auto packet = read_rejected(input)) {
    expect(
        input.substr(packet->destination.family() == Family::kV4 ? 16 : 24).starts_with(packet->destination.bytes()));
  }

  std::array<int, 2> ends{};
  expect(socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()) == 0);
  const Fd launcher(ends[0]);
  const Fd worker(ends[1]);
  std::string frame;
  put_number(frame, input.size(), 4);
  expect(write_all(worker.get(), frame.append(input)));
  auto receipt = receive_receipt(launcher.get());
  if (!receipt) return;
  send_message(worker.get(), *receipt);
  std::string again(frame.size() + 1, '\0');
  again.resize(recv(launcher.get(), again.data(), again.size(), 0));
  expect(again == frame);
}

}  // namespace ng
