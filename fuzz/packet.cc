// A packet that the kernel refused, and a worker's receipt: the two binary formats that come from less trusted sides.

#include "common/cursor.h"
#include "firewall/reject_log.h"
#include "fuzz/fuzz.h"
#include "gate/orders.h"

namespace ng {

void fuzz(std::string_view input) {
  input = input.substr(0, 4096);
  if (const auto packet = read_rejected(input)) {
    expect(
        input.substr(packet->destination.family() == Family::kV4 ? 16 : 24).starts_with(packet->destination.bytes()));
  }

  std::string frame;
  put_number(frame, input.size(), Frame::kHeaderBytes);
  frame += input;
  if (auto receipt = unpack<Receipt>({frame})) expect(pack(*std::move(receipt)).bytes == frame);
}

}  // namespace ng
