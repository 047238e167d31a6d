#include "proxy/lock/fetch.h"

#include <absl/strings/escaping.h>
#include <absl/strings/str_replace.h>
#include <fmt/format.h>

#include <algorithm>

#include "common/text.h"
#include "policies/package.h"
#include "proxy/tls/handles.h"

namespace ng {
namespace {

constexpr std::string_view kSha256 = "sha256:";

void set_field(Head& response, std::string name, std::string value) {
  remove_field(response.fields, lower(name));
  response.fields.push_back({std::move(name), std::move(value)});
}

// The digests that a linked file may have. None if it is not a file of this version.
std::optional<std::vector<std::string>> digests_at(const LockEntry::Linked& version, std::string_view path,
                                                   std::string_view sha256) {
  const auto is_sha256 = [](const std::string& digest) { return digest.starts_with(kSha256); };
  if (!sha256.empty() && std::ranges::any_of(version.digests, is_sha256)) {
    const auto given = std::ranges::find_if(version.digests, [&](const std::string& digest) {
      return is_sha256(digest) && sha256.find(std::string_view(digest).substr(kSha256.size())) != sha256.npos;
    });
    return given == version.digests.end() ? std::nullopt : std::optional(std::vector{*given});
  }
  const auto is_there = [&](const std::string& mark) { return path.find(mark) != path.npos; };
  return std::ranges::any_of(version.marks, is_there) ? std::optional(version.digests) : std::nullopt;
}

// `dl` of a Cargo registry's config.json, for an entry whose target is /NAME/VERSION/download.
std::string filled_in(std::string_view url, const LockEntry& file) {
  if (url.find('{') == std::string_view::npos) return std::string(url) + file.target;
  const std::vector<std::string_view> parts = split(file.target, '/');
  const std::string name(parts.at(1));
  const std::string prefix = name.size() < 3    ? std::to_string(name.size())
                             : name.size() == 3 ? "3/" + name.substr(0, 1)
                                                : name.substr(0, 2) + '/' + name.substr(2, 2);
  return absl::StrReplaceAll(
      std::string(url), {{"{crate}", name},
                         {"{version}", std::string(parts.at(2))},
                         {"{prefix}", prefix},
                         {"{lowerprefix}", lower(prefix)},
                         {"{sha256-checksum}", file.digests.empty() ? "" : file.digests[0].substr(kSha256.size())}});
}

}  // namespace

LockedFetch::LockedFetch(Flow& flow, LockState& state, Link link, LockEntry entry, bool head_request)
    : flow_(flow), state_(state), link_(std::move(link)), entry_(std::move(entry)), head_request_(head_request) {
  link_.target = entry_.target;
}

std::string_view LockedFetch::ecosystem() const {
  return entry_.package.empty() ? std::string_view(entry_.place) : ecosystem_of(entry_.package);
}

void LockedFetch::head(Head& response) {
  if (response.status / 100 == 3 && find_field(response.fields, "location")) return redirect(response);
  if (response.status / 100 != 2) return;
  remove_field(response.fields, "accept-ranges");  // no range is passed on, since it could not be hashed
  if (head_request_) return;
  download_ = {.metadata = entry_.kind != LockEntry::Kind::kFile};
  if (entry_.kind == LockEntry::Kind::kTemplate || !entry_.linked.empty()) {
    links_.emplace(ecosystem() == "npm"     ? "tarball"
                   : ecosystem() == "cargo" ? "dl"
                                            : "url",
                   std::bind_front(&LockedFetch::on_link, this));
    if (const std::string* coding = find_field(response.fields, "content-encoding")) {
      if (list_contains(*coding, "gzip")) inflater_.emplace();
    }
    set_field(response, "Cache-Control", "no-cache");  // the next run's gate must see these links too
  }
  if (entry_.digests.empty()) return;
  const std::string& strongest = *std::ranges::max_element(entry_.digests);
  algorithm_ = strongest.substr(0, strongest.find(':'));
  start_openssl();
  hash_.reset(ng::checked(EVP_MD_CTX_new()));
  ng::checked(EVP_DigestInit_ex(hash_.get(), EVP_get_digestbyname(algorithm_.c_str()), nullptr));
  if (!response.has_body || response.length == 0) end();  // its head would be all of it
}

// A link that the policy does not allow is learned like any other, and leads nowhere.
void LockedFetch::redirect(Head& response) {
  const std::string location = *find_field(response.fields, "location");
  set_field(response, "Location", location);
  set_field(response, "Cache-Control", "no-store");
  const auto link = Link::parse(location, &link_);
  const Verdict there = link ? flow_.matcher().judge(link->host, link->port) : Verdict();
  const bool readable = link && learn(*link, entry_) && (!there.allowed() || there.verify != Verify::kAddress);
  if (readable || entry_.digests.empty()) return;
  refusal_ = {
      Reason::kBadResponse,
      "it is redirected to where its hash cannot be checked: " + printable(link ? link->origin() : "not a name"),
      entry_.package};
}

bool LockedFetch::learn(const Link& link, LockEntry entry) {
  const Matcher& matcher = flow_.matcher();
  const bool is_new = !state_.leads_to(link, Time::max());
  if (!state_.learn(matcher.lock(), link, std::move(entry), flow_.loop().now())) return false;
  if (!is_new || !matcher.lock().registries_at(link.host, link.port).empty()) return true;
  const Verdict verdict = matcher.judge(link.host, link.port);
  if (verdict.allowed() && verdict.limits_requests()) return true;
  flow_.record({.layer = Layer::kHttp,
                .reason = Reason::kNote,
                .detail = fmt::format("it sends locked downloads to {}, which {}; to allow just those: --preset {}={}",
                                      link.authority(), verdict.allowed() ? "is open to any request" : "no rule allows",
                                      ecosystem(), link.origin())});
  return true;
}

void LockedFetch::on_link(std::string_view url, std::string_view sha256) {
  if (entry_.kind == LockEntry::Kind::kTemplate) return on_template(url);
  const std::string path = lower(lock_key("", url.substr(0, url.find_first_of("?#"))));
  for (const LockEntry::Linked& version : entry_.linked) {
    auto digests = digests_at(version, path, sha256);
    const auto link = digests ? Link::parse(url, &link_) : std::nullopt;
    if (!link) continue;
    // The table's own entry has the better claim.
    if (!flow_.matcher().lock().find(*link)) learn(*link, {.package = version.package, .digests = *std::move(digests)});
    return;
  }
}

void LockedFetch::on_template(std::string_view url) {
  if (state_.templates.size() == bound::kLockedRegistries || !state_.templates.emplace(url).second) return;
  const LockIndex& lock = flow_.matcher().lock();
  for (const LockEntry& file : lock.table().entries) {
    if (file.place != "cargo" || file.kind != LockEntry::Kind::kFile) continue;
    const auto link = Link::parse(filled_in(url, file));
    if (!link || lock.find(*link)) return;  // and so it is with all the rest
    learn(*link, file);
  }
}

// Returns how many of the bytes it has dealt with, which are few if they inflate to much.
size_t LockedFetch::read_links(std::string_view bytes) {
  if (!inflater_) {
    links_->read(bytes);
    return bytes.size();
  }
  const Inflater::Position start = inflater_->position();
  for (;;) {
    const Inflater::Position before = inflater_->position();
    const size_t taken = before.in - start.in;
    if (taken > 0 && taken < bytes.size() && before.out - start.out >= bound::kProxyStepBytes) return taken;
    links_->read(inflater_->step(bytes.substr(taken)));
    if (inflater_->position() == before) return bytes.size();
  }
}

bool LockedFetch::body(Message& from) {
  if (!checked_.empty() || ended_ || (from.body.empty() && !from.ended)) return false;
  std::string_view bytes = from.body.view();
  if (links_) bytes = bytes.substr(0, read_links(bytes));
  const size_t size = bytes.size();
  if (download_) download_->bytes += size;
  if (hash_ && size > 0) {
    ng::checked(EVP_DigestUpdate(hash_.get(), bytes.data(), size));
    checked_ << std::exchange(last_byte_, bytes.substr(size - 1));
    bytes.remove_suffix(1);
  }
  checked_ << bytes;
  from.body.drop(size);
  if (from.ended && from.body.empty()) end();
  return true;
}

void LockedFetch::end() {
  ended_ = true;
  if (hash_) {
    std::array<uint8_t, EVP_MAX_MD_SIZE> bytes{};
    unsigned size = 0;
    ng::checked(EVP_DigestFinal_ex(hash_.get(), bytes.data(), &size));
    const std::string digest = algorithm_ + ':' + absl::BytesToHexString({reinterpret_cast<char*>(bytes.data()), size});
    if (std::ranges::count(entry_.digests, digest) == 0) {
      state_.mismatched.insert(entry_.package);
      refusal_ = {Reason::kHashMismatch, "they have " + digest, entry_.package};
      return checked_.clear();
    }
    checked_ << last_byte_;
    if (download_) download_->digest = digest;
  }
  if (download_) download_->whole = true;
}

size_t LockedFetch::shrink() {
  return checked_.shrink() + (inflater_ ? inflater_->memory_used() : 0) + (links_ ? 4 * bound::kLinkBytes : 0);
}

}  // namespace ng
