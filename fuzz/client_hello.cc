// A client's first bytes: a verdict, once reached, is the same however many more bytes have come.

#include "relay/client_hello.h"

#include <algorithm>

#include "fuzz/fuzz.h"
#include "relay/first_bytes.h"

namespace ng {

void fuzz(std::string_view input) {
  const ClientHello whole = read_client_hello(input);
  expect((whole.reason == Reason::kAllowed) == !whole.name.empty());
  expect(whole.complete || whole.reason != Reason::kAllowed);
  expect(whole.name.empty() || Name::parse(whole.name.text()) == whole.name);
  expect(std::ranges::all_of(whole.shown, [](char c) { return c >= ' ' && c <= '~'; }));
  const FirstBytes first = read_first_bytes(input, /*ended=*/true);
  expect(first.complete && read_datagram(input).complete);
  for (size_t size = 0; size < input.size(); size += 1 + (size / 4)) {
    const ClientHello part = read_client_hello(input.substr(0, size));
    expect(!part.complete || (whole.complete && part.reason == whole.reason && part.name == whole.name));
    const FirstBytes early = read_first_bytes(input.substr(0, size), /*ended=*/false);
    expect(!early.complete || (early.kind == first.kind && early.name == first.name));
  }
}

}  // namespace ng
