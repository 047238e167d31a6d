#include "policies/link.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <boost/url/grammar/lut_chars.hpp>
#include <boost/url/parse.hpp>

#include "common/address.h"
#include "common/limits.h"
#include "common/text.h"
#include "policies/request.h"

namespace ng {
namespace {

// RFC 3986, 5.2.4. Boost's resolve() would also decode escapes, which a signed link cannot bear.
std::string without_dot_segments(std::string_view path) {
  std::vector<std::string_view> kept;
  const std::vector<std::string_view> segments = split(path.substr(std::min<size_t>(1, path.size())), '/');
  for (const std::string_view& segment : segments) {
    const bool is_dots = segment == "." || segment == "..";
    if (segment == ".." && !kept.empty()) kept.pop_back();
    if (!is_dots || &segment == &segments.back()) kept.push_back(is_dots ? "" : segment);
  }
  return fmt::format("/{}", fmt::join(kept, "/"));
}

// As clients send what is no URL strictly.
std::string with_escapes(std::string_view text) {
  constexpr boost::urls::grammar::lut_chars kOdd = " \"%<>[]^`{|}";
  std::string out;
  out.reserve(text.size());
  for (size_t at = 0; at < text.size(); ++at) {
    const auto byte = static_cast<uint8_t>(text[at]);
    const bool odd = (kOdd(text[at]) || byte > 0x7f) && (byte != '%' || !percent_decode(text.substr(at, 3)));
    odd ? out += fmt::format("%{:02X}", byte) : out += text[at];
  }
  return out;
}

}  // namespace

std::optional<Link> Link::parse(std::string_view text, const Link* base) {
  text = text.substr(0, text.find('#'));
  if (text.size() > bound::kLinkBytes) return std::nullopt;
  const std::string escaped = with_escapes(text);
  text = escaped;
  const auto url = boost::urls::parse_uri_reference(text);
  if (!url || (url->has_scheme() ? !url->has_authority() : !base)) return std::nullopt;
  Link link = base ? *base : Link();
  if (url->has_scheme()) {
    link.tls = url->scheme_id() == boost::urls::scheme::https;
    if (!link.tls && url->scheme_id() != boost::urls::scheme::http) return std::nullopt;
  }
  std::string path(url->encoded_path());
  if (url->has_authority()) {
    const uint16_t usual = link.tls ? 443 : 80;
    link.host = Name::parse(std::string(url->encoded_host())).value_or(Name());
    link.port = {url->has_port() ? url->port_number() : usual};
    if (link.host.empty() || Address::parse(link.host.text()) || link.port.number == 0) return std::nullopt;
  } else if (!path.starts_with('/')) {
    if (text.empty()) return link;
    const std::string_view old = std::string_view(link.target).substr(0, link.target.find('?'));
    path.insert(0, path.empty() ? old : old.substr(0, old.rfind('/') + 1));
  }
  link.target = without_dot_segments(path).append(text.substr(std::min(text.find('?'), text.size())));
  return link.target.size() > bound::kLinkBytes ? std::nullopt : std::optional(std::move(link));
}

std::string Link::authority() const { return port.number == (tls ? 443 : 80) ? host.text() : place(); }

}  // namespace ng
