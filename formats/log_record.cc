#include "formats/log_record.h"

#include <fcntl.h>

#include <ctime>
#include <nlohmann/json.hpp>

#include "common/error.h"
#include "common/fd.h"
#include "common/limits.h"
#include "common/text.h"

namespace ng {
namespace {

constexpr size_t kShownBytes = 1024;
constexpr uint64_t kLargestNumber = uint64_t{1} << 53;

// namegate has escaped its strings already, so a backslash stays as it is.
std::string log_text(const nlohmann::json& object, const char* key, size_t most = kShownBytes) {
  const auto found = object.find(key);
  if (found == object.end() || !found->is_string()) return "";
  std::string out;
  for (const char c : found->get_ref<const std::string&>().substr(0, most)) {
    out += c >= ' ' && c <= '~' ? std::string(1, c) : printable({&c, 1});
  }
  return out;
}

std::optional<uint64_t> log_number(const nlohmann::json& object, const char* key) {
  const auto found = object.find(key);
  if (found == object.end() || !found->is_number_unsigned()) return std::nullopt;
  return std::min(found->get<uint64_t>(), kLargestNumber);
}

// Whole if the gate wrote it, and otherwise marked as cut, so that no rule or flag is made from a part.
std::string log_text_or_cut(const nlohmann::json& object, const char* key, size_t most, const char* mark) {
  std::string text = log_text(object, key, bound::kLogLineBytes);
  if (text.size() > most) text.replace(most, std::string::npos, mark);
  return text;
}

bool log_flag(const nlohmann::json& object, const char* key) { return object.contains(key) && object[key] == true; }

bool is_log_digest(std::string_view text) {
  for (const auto& [prefix, digits] :
       {std::pair<std::string_view, size_t>("sha1:", 40), {"sha256:", 64}, {"sha384:", 96}, {"sha512:", 128}}) {
    if (text.starts_with(prefix) && text.size() == prefix.size() + digits)
      return text.find_first_not_of("0123456789abcdef", prefix.size()) == std::string_view::npos;
  }
  return false;
}

Event::Download log_download(const nlohmann::json& object) {
  const bool whole = log_flag(object, "whole");
  const std::string digest = log_text(object, "digest");
  return {.metadata = log_text(object, "content") == "metadata",
          .whole = whole,
          .digest = whole && log_flag(object, "verified") && is_log_digest(digest) ? digest : "",
          .bytes = log_number(object, "size").value_or(0)};
}

// RFC 3339. namegate writes UTC, and a log shipper may have rewritten it.
std::optional<int64_t> log_time(const std::string& text) {
  tm parts{};
  const char* rest = strptime(text.c_str(), "%Y-%m-%d", &parts);
  rest = rest && (*rest == 'T' || *rest == ' ') ? strptime(rest + 1, "%H:%M:%S", &parts) : nullptr;
  if (!rest) return std::nullopt;
  tm zone{};
  if (!strptime(rest + std::strspn(rest, ".0123456789"), "%z", &zone)) return std::nullopt;
  const int64_t time = timegm(&parts) - zone.tm_gmtoff;
  return time < 0 ? std::nullopt : std::optional(time);
}

}  // namespace

std::optional<LogRecord> LogRecord::parse(std::string_view line) {
  if (line.size() > bound::kLogLineBytes) return std::nullopt;
  const auto object = nlohmann::json::parse(line, nullptr, false);
  if (!object.is_object() || log_number(object, "v") != 1) return std::nullopt;
  LogRecord record;
  for (const auto& [key, into] : {std::pair("sandbox", &record.sandbox),
                                  {"layer", &record.layer},
                                  {"reason", &record.reason},
                                  {"name", &record.name},
                                  {"rule", &record.rule},
                                  {"detail", &record.detail},
                                  {"method", &record.method},
                                  {"program", &record.program},
                                  {"secret", &record.secret}}) {
    *into = log_text(object, key);
  }
  record.path = log_text_or_cut(object, "path", 4 * bound::kShownPathBytes, "...");
  record.package = log_text_or_cut(object, "package", 8 * bound::kPackageNameBytes, " ...");
  record.entry = log_text_or_cut(object, "entry", 8 * bound::kGitNameBytes, "\\...");
  record.quiet = log_flag(object, "quiet");
  record.web_proxy = log_flag(object, "web_proxy");
  const std::string verdict = log_text(object, "verdict");
  if (verdict != "allow" && verdict != "deny" && !record.is_gap()) return std::nullopt;
  record.allowed = verdict == "allow";
  const auto time = log_time(log_text(object, "time"));
  const auto misread = [&](const char* key) { return object.contains(key) && !log_number(object, key); };
  if (!time || misread("port") || misread("count") || misread("bytes_sent") || misread("bytes_received"))
    return std::nullopt;
  record.time = *time;
  record.address = Address::parse(log_text(object, "address"));
  if (const uint64_t port = log_number(object, "port").value_or(0); port >= 1 && port <= UINT16_MAX) {
    record.port = {static_cast<uint16_t>(port),
                   log_text(object, "protocol") == "udp" ? Protocol::kUdp : Protocol::kTcp};
  }
  record.count = log_number(object, "count").value_or(1);
  record.ends_flow = object.contains("bytes_sent");
  record.sent = log_number(object, "bytes_sent").value_or(0);
  record.received = log_number(object, "bytes_received").value_or(0);
  if (record.allowed && record.reason == "fetched") record.download = log_download(object);
  return record;
}

std::optional<Event> LogRecord::event() const {
  Event event{.name = name,
              .address = address,
              .port = port,
              .rule = rule,
              .detail = detail,
              .method = method,
              .path = path,
              .web_proxy = web_proxy,
              .entry = entry,
              .package = package};
  for (const Layer each : {Layer::kDns, Layer::kTls, Layer::kHttp}) {
    if (text_of(each) == layer) event.layer = each;
  }
  if (event.layer == Layer::kDns) event.port.reset();
  for (int number = 0; number <= static_cast<int>(Reason::kRecordsLost); ++number) {
    event.reason = static_cast<Reason>(number);
    if (text_of(event.reason) == reason) return event;
  }
  return std::nullopt;
}

uint64_t read_log(const std::string& path, const std::function<void(const LogRecord&)>& visit) {
  const std::string action = "read " + path;
  const Fd file(must(path == "-" ? dup(STDIN_FILENO) : open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NOCTTY), action));
  uint64_t unreadable = 0;
  std::string line;
  const auto end_line = [&] {
    const auto record = LogRecord::parse(line);
    if (record) visit(*record);
    if (!record && !trim(line).empty()) ++unreadable;
    line.clear();
  };
  std::array<char, 65536> chunk;
  for (bool first = true; const ssize_t count = must(read(file.get(), chunk.data(), chunk.size()), action);
       first = false) {
    const std::string_view bytes(chunk.data(), count);
    if (first && bytes.substr(0, 64).find('\0') != std::string_view::npos) {
      throw Error("{} is compressed, UTF-16 or not text; give the log as namegate wrote it, or pipe it in as -", path);
    }
    for (const char c : bytes) {
      if (c == '\n' || c == '\r') {
        end_line();
      } else if (line.size() <= bound::kLogLineBytes) {
        line += c;
      }
    }
  }
  end_line();
  return unreadable;
}

}  // namespace ng
