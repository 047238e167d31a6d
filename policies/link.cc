#include "policies/link.h"

#include <boost/url/parse.hpp>
#include <boost/url/url.hpp>

#include "common/address.h"
#include "common/limits.h"

namespace ng {
namespace {

std::optional<Link> link_of(const boost::urls::url_view_base& url) {
  const bool tls = url.scheme_id() == boost::urls::scheme::https;
  const auto host = Name::parse(std::string(url.encoded_host()));
  if (!tls && url.scheme_id() != boost::urls::scheme::http) return std::nullopt;
  if (!host || Address::parse(host->text()) || (url.has_port() && url.port_number() == 0)) return std::nullopt;
  const uint16_t usual = tls ? 443 : 80;
  Link link{tls, *host, {url.has_port() ? url.port_number() : usual}, std::string(url.encoded_target())};
  if (!link.target.starts_with('/')) link.target.insert(0, "/");
  return link;
}

}  // namespace

std::optional<Link> Link::parse(std::string_view text, const Link* base) {
  text = text.substr(0, text.find('#'));
  if (text.size() > bound::kLinkBytes) return std::nullopt;
  const auto reference = boost::urls::parse_uri_reference(text);
  if (!reference) return std::nullopt;
  if (!base) return link_of(*reference);
  const std::string base_text = base->origin() + base->target;
  const auto parsed_base = boost::urls::parse_uri(base_text);
  boost::urls::url whole;
  if (!parsed_base || !boost::urls::resolve(*parsed_base, *reference, whole)) return std::nullopt;
  return whole.size() > bound::kLinkBytes ? std::nullopt : link_of(whole);
}

std::string Link::authority() const { return port.number == (tls ? 443 : 80) ? host.text() : place(); }

}  // namespace ng
