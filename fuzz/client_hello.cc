// A client's first bytes: a verdict, once reached, is the same however many more bytes have come.
// The same bytes as a proxy's answer to CONNECT, of which none after its head may be taken.

#include "relay/client_hello.h"

#include <sys/socket.h>

#include <algorithm>

#include "fuzz/fuzz.h"
#include "relay/first_bytes.h"
#include "relay/tunnel.h"

namespace ng {
namespace {

void proxys_answer(std::string_view input) {
  std::array<int, 2> ends{};
  expect(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends.data()) == 0);
  Connection gate{Fd(ends[0])};
  Connection proxy{Fd(ends[1])};
  TunnelRequest request("CONNECT");
  const std::string_view first = input.substr(0, input.size() / 2);
  proxy.send(first);
  const bool early = request.advance(gate);
  proxy.send(input.substr(first.size()));
  proxy.end();
  expect((early || request.advance(gate)) && (request.status() >= 200) == request.failure().empty());
  std::string rest(input.size(), '\0');
  input.remove_suffix(std::max<ssize_t>(0, gate.receive(rest.data(), rest.size())));
  expect(request.status() == 0 || input.ends_with("\n\r\n") || input.ends_with("\n\n"));
}

}  // namespace

void fuzz(std::string_view input) {
  proxys_answer(input);
  expect(!is_plain_request(input, "a.test") || input.find('\n') == input.npos || input.find(" /") != input.npos);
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
