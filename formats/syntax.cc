#include "formats/syntax.h"

#include <absl/strings/ascii.h>
#include <idn2.h>

#include <algorithm>

#include "common/error.h"
#include "common/fd.h"
#include "common/limits.h"
#include "common/text.h"

namespace ng {
namespace {

constexpr size_t kNotFound = std::string_view::npos;
constexpr size_t kRangesPerTarget = 64;

// "443,8000-8010" or "123/udp"
Ports parse_port_list(std::string_view text) {
  Protocol protocol = Protocol::kTcp;
  if (const size_t slash = text.find('/'); slash != kNotFound) {
    const std::string word = lower(trim(text.substr(slash + 1)));
    if (word != "tcp" && word != "udp") {
      throw Error("\"/{}\" is not a protocol; write /udp, or nothing for TCP", printable(word));
    }
    if (word == "udp") protocol = Protocol::kUdp;
    text = text.substr(0, slash);
  }
  Ports ports;
  for (const std::string_view part : split(text, ',')) {
    const size_t dash = part.find('-');
    const uint16_t first = parse_port(part.substr(0, dash));
    const uint16_t last = dash == kNotFound ? first : parse_port(part.substr(dash + 1));
    if (last < first) throw Error("the port range {}-{} runs backwards; write {}-{}", first, last, last, first);
    ports = ports | Ports(protocol, first, last);
    if (ports.ranges().size() > kRangesPerTarget) {
      throw Error("a target can list {} ports or ranges; write a range such as 8000-8100", kRangesPerTarget);
    }
  }
  return ports;
}

// Leaves the host and port of a URL in `text`, and returns the scheme's port.
std::optional<Port> strip_scheme(std::string_view& text) {
  const size_t mark = text.find("://");
  if (mark == kNotFound) return std::nullopt;
  const std::string scheme = lower(text.substr(0, mark));
  const std::string_view rest = text.substr(mark + 3);
  const size_t end = std::min(rest.find_first_of("/?#"), rest.size());
  const std::string_view authority = rest.substr(0, end);
  if (authority.find('@') != kNotFound) throw Error("a URL with a user name is not a target; write the host alone");
  if (scheme != "http" && scheme != "https") {
    throw Error("\"{}\" is not an http or https URL; write the host and its port, like {}:22", printable(text),
                printable(authority));
  }
  if (end < rest.size() && rest.substr(end) != "/") {
    throw Error("\"{}\" has a path, and a target is a whole host; write {}://{}, and narrow it with `requests`",
                printable(text), scheme, printable(authority));
  }
  text = authority;
  return Port{static_cast<uint16_t>(scheme == "http" ? 80 : 443)};
}

bool ends_in_number(std::string_view host) {
  return host.substr(host.find_last_of('.', host.size() - 2) + 1).find_first_not_of("0123456789./") == kNotFound;
}

void parse_host(std::string_view host, Target& target) {
  if (host == "*" || host == "*.") {
    throw Error("a lone * is not a target; to allow every public name, write a [[rule]] with any_public_name = true");
  }
  const std::string shown = printable(host);
  if (host.find(',') != kNotFound) throw Error("\"{}\" is a list; give each target by itself", shown);
  if (host.starts_with('.') && host.size() > 1) {
    throw Error(
        "\"{0}\" starts with a dot, which tools read differently; write *{0} for the names below it, {1} for "
        "the name itself, or both",
        shown, shown.substr(1));
  }
  if (ends_in_number(host) || host.find(':') != kNotFound) {
    target.kind = Target::Kind::kAddresses;
    target.prefix = Prefix::parse(host);
    return;
  }
  if (const size_t slash = host.find('/'); slash != kNotFound) {
    throw Error(
        "\"{0}\" has a path, and a target is a whole host; write {1} and narrow it with `requests`, or "
        "{1}:PORT/udp for UDP",
        shown, printable(host.substr(0, slash)));
  }
  if (host.starts_with("*.")) {
    target.kind = Target::Kind::kWildcard;
    host.remove_prefix(2);
  }
  if (const size_t star = host.rfind('*'); star != kNotFound) {
    const size_t dot = host.find('.', star);
    throw Error("\"{}\" has a star that is not the whole first label; list the names, or write *{}", shown,
                dot == kNotFound ? ".example.com" : printable(host.substr(dot)));
  }
  target.name = parse_user_name(host);
  // Full-width digits, or an invisible character in an address: the target's own text must read back as the same.
  if (ends_in_number(target.name.text())) {
    const std::string plain = (target.kind == Target::Kind::kWildcard ? "*." : "") + target.name.text();
    parse_host(plain, target = {});
  }
}

// A name that the pattern matches.
std::string example_of(std::string_view pattern) {
  for (const std::string_view segment : split(pattern, '/')) {
    if (segment != "**" && std::ranges::count(segment, '*') > 1) {
      throw Error("\"{}\" has several stars in one segment; write one, or ** as a segment of its own",
                  printable(pattern));
    }
  }
  std::string name(pattern);
  std::ranges::replace(name, '*', 'x');
  return name;
}

}  // namespace

Target parse_target(std::string_view text, const Ports& default_ports) {
  text = trim(text);
  if (text.starts_with("\xef\xbb\xbf")) text = trim(text.substr(3));
  const std::optional<Port> scheme_port = strip_scheme(text);

  std::string_view host = text;
  std::optional<std::string_view> port_list;
  if (text.starts_with('[')) {
    const size_t close = text.find(']');
    if (close == kNotFound || (close + 1 < text.size() && text[close + 1] != ':')) {
      throw Error("\"{}\" is not a target; write an IPv6 range like [2001:db8::/48]:443", printable(text));
    }
    host = text.substr(1, close - 1);
    if (close + 1 < text.size()) port_list = text.substr(close + 2);
  } else if (const size_t colon = text.find(':'); colon != kNotFound && colon == text.rfind(':')) {
    host = text.substr(0, colon);
    port_list = text.substr(colon + 1);
  }
  host = trim(host);
  if (host.empty()) throw Error("a target needs a host; write one like api.example.com");

  Target target;
  parse_host(host, target);
  target.ports_written = port_list || scheme_port;
  target.ports = port_list ? parse_port_list(*port_list) : scheme_port ? Ports(*scheme_port) : default_ports;
  return target;
}

uint16_t parse_port(std::string_view text) {
  const auto number = parse_number(trim(text));
  if (!number || *number < 1 || *number > 65535) {
    throw Error("\"{}\" is not a port; write a number from 1 to 65535", printable(text));
  }
  return static_cast<uint16_t>(*number);
}

Name parse_user_name(std::string_view text) {
  std::string ascii(text);
  const bool unicode = !std::ranges::all_of(text, absl::ascii_isascii);
  if (unicode && text.find('\0') == std::string_view::npos) {
    char* converted = nullptr;
    const int status = idn2_to_ascii_8z(ascii.c_str(), &converted, IDN2_NONTRANSITIONAL | IDN2_NFC_INPUT);
    const Owned<char, idn2_free> owner(converted);
    if (status != IDN2_OK) {
      throw Error("\"{}\" is not a host name ({}); write its xn-- form", printable(text), idn2_strerror(status));
    }
    ascii = converted;
  }
  if (auto name = Name::parse(ascii)) return *std::move(name);
  throw Error("\"{}\" is not a host name; write labels of 1 to 63 letters, digits, - or _, joined by single dots",
              printable(text));
}

Endpoint parse_endpoint(std::string_view text, uint16_t default_port) {
  text = trim(text);
  const auto unbracketed = [](std::string_view host) {
    return Address::parse(host.starts_with('[') && host.ends_with(']') ? host.substr(1, host.size() - 2) : host);
  };
  if (const auto address = unbracketed(text)) return {*address, default_port};
  const size_t colon = text.rfind(':');
  if (const auto address = unbracketed(text.substr(0, colon))) return {*address, parse_port(text.substr(colon + 1))};
  throw Error("\"{}\" is not an address; write one like 192.0.2.1, 192.0.2.1:53 or [2001:db8::1]:53", printable(text));
}

RequestPattern parse_pattern(std::string_view text) {
  text = trim(text);
  const std::string shown = printable(text);
  const size_t space = std::min(text.find_first_of(" \t"), text.size());
  const std::string_view path_text = trim(text.substr(space));
  if (!path_text.starts_with('/')) {
    throw Error(R"("{}" is not a request pattern; write a method and a path, like "GET /simple/**")", shown);
  }
  std::string method;
  for (const char c : text.substr(0, space)) method += c >= 'a' && c <= 'z' ? static_cast<char>(c - 32) : c;
  if (method != "*" && method.find_first_not_of("ABCDEFGHIJKLMNOPQRSTUVWXYZ-") != std::string::npos) {
    throw Error("\"{}\" does not start with one method; write an entry for each method, or * for all", shown);
  }
  if (path_text.find('?') != std::string_view::npos) {
    throw Error("\"{}\" has a query, and patterns see only the path; leave out the ? and what follows", shown);
  }
  const auto path = RequestPath::parse(path_text);
  if (!path || lower(path_text).find("%2a") != std::string::npos) {
    throw Error("\"{}\" cannot be matched; write the path without `..`, spaces, #, \\, %2a or a stray %", shown);
  }
  if (path->segments().size() > bound::kPatternSegments) {
    throw Error("\"{}\" has more than {} segments; write ** for some", shown, bound::kPatternSegments);
  }
  for (const std::string& segment : path->segments()) {
    if (segment != "**" && std::ranges::count(segment, '*') > 1) {
      throw Error("\"{}\" has several stars in one segment; write one, or ** as a segment of its own", shown);
    }
  }
  return {std::move(method), path->segments()};
}

GitPattern parse_repository(std::string_view text) {
  std::string_view name = trim(text);
  if (name.starts_with('/')) name.remove_prefix(1);
  if (name.ends_with('/')) name.remove_suffix(1);
  if (name.ends_with(".git")) name.remove_suffix(4);
  if (!is_repository_name(example_of(name)) || name.ends_with(".git")) {
    throw Error(R"("{}" is not a repository; write its path alone, without the host, a ref or %, like "acme/app")",
                printable(text));
  }
  // The host's API is under some path too, and names files: /api/v1/repos/O/R/contents/git-upload-pack.
  if (name.find("**") != kNotFound && split(name, '/').front().find('*') != kNotFound) {
    throw Error(R"("{}" would match the paths of the host's API too; write "*/*", or name a group, like "acme/**")",
                printable(text));
  }
  return {std::string(name)};
}

PushPattern parse_push(std::string_view text) {
  const size_t colon = text.find(':');
  if (colon == kNotFound || colon != text.rfind(':') || text.find("://") != kNotFound) {
    throw Error(R"("{}" is not a repository and a ref; write both, like "acme/app:refs/heads/agent/**")",
                printable(text));
  }
  GitPattern repository = parse_repository(text.substr(0, colon));
  const std::string_view ref = trim(text.substr(colon + 1));
  // A star there would take in tags, and whatever else a server keeps under refs/.
  if (!ref.starts_with("refs/") || split(ref, '/').at(1).find('*') != kNotFound) {
    throw Error(R"("{}" does not say which kind of ref; start with refs/heads/ for branches, or refs/tags/ for tags)",
                printable(text));
  }
  if (!is_ref_name(example_of(ref))) {
    throw Error(R"("{}" is no name that git gives a ref; write one like refs/heads/agent/**)", printable(ref));
  }
  return {std::move(repository), {std::string(ref)}};
}

std::string parse_mutation(std::string_view text) {
  text = trim(text);
  if (!is_mutation_name(text)) {
    throw Error(R"("{}" is not a mutation; write each field's whole name, like "createPullRequest")", printable(text));
  }
  return std::string(text);
}

}  // namespace ng
