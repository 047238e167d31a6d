#include "relay/tunnel.h"

#include <fmt/format.h>

#include <cstring>

#include "common/limits.h"
#include "common/socket.h"
#include "common/text.h"

namespace ng {
namespace {

constexpr std::string_view kVersionStart = "HTTP/1.";

// With its empty line. Zero if that has not come.
size_t head_size(std::string_view bytes) {
  const size_t end = std::min(bytes.find("\n\r\n"), bytes.find("\n\n"));
  return end == std::string_view::npos ? 0 : bytes.find('\n', end + 1) + 1;
}

int status_in(std::string_view head) {
  const auto words = split(trim(head.substr(0, head.find('\n'))), ' ');
  const bool fits = words.size() > 1 && words[0].starts_with(kVersionStart) && words[1].size() == 3;
  return fits ? static_cast<int>(parse_number(words[1]).value_or(0)) : 0;
}

}  // namespace

bool TunnelRequest::advance(Connection& proxy) {
  if (proxy.shake_hands() < 0) return !would_block() && fail(proxy, -1);
  if (!asks_) return true;
  while (!unsent_.empty()) {
    const ssize_t size = proxy.send(unsent_);
    if (size < 0) return !would_block() && fail(proxy, size);
    unsent_.erase(0, size);
  }
  std::array<char, 2048> chunk;
  while (heard_ < bound::kProxyAnswerBytes && kVersionStart.starts_with(head_.substr(0, kVersionStart.size()))) {
    const ssize_t size = proxy.receive(chunk.data(), chunk.size(), MSG_PEEK);
    if (size <= 0) return (size == 0 || !would_block()) && fail(proxy, size);
    const size_t before = head_.size();
    const size_t whole = head_size(head_.append(chunk.data(), size));
    if (whole > 0) head_.resize(whole);
    proxy.receive(chunk.data(), head_.size() - before);
    heard_ += head_.size() - before;
    if (whole == 0) continue;
    const int status = status_in(head_);
    if (status < 100) break;
    if (status >= 200) return status_ = status, true;
    head_.clear();
  }
  failure_ = "its answer is not a web proxy's; check the URL's port and scheme";
  return true;
}

bool TunnelRequest::fail(const Connection& proxy, ssize_t result) {
  if (const char* flaw = proxy.certificate_flaw()) {
    failure_ = fmt::format("its certificate could not be verified ({}); for a private CA, use --upstream-ca", flaw);
  } else if (result < 0 && errno == EPROTO) {
    failure_ = "TLS failed; if it speaks none, write its URL with http://";
  } else {
    failure_ = result == 0 ? "it closed the connection without an answer" : std::strerror(errno);
  }
  return true;
}

std::string TunnelRequest::field(std::string_view lower_case) const {
  std::string values;
  const std::string head = lower(head_);
  for (const std::string_view line : split(head, '\n')) {
    const size_t colon = line.find(':');
    if (colon != line.npos && line.substr(0, colon) == lower_case) values.append(trim(line.substr(colon + 1))) += ',';
  }
  return values;
}

}  // namespace ng
