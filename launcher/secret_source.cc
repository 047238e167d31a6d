#include "launcher/secret_source.h"

#include <sys/signalfd.h>

#include <algorithm>
#include <charconv>
#include <csignal>
#include <list>

#include "common/error.h"
#include "common/limits.h"
#include "common/text.h"
#include "io/file.h"
#include "proxy/secrets/encoding.h"

namespace ng {
namespace {

void warn_about(const std::string& name, std::string_view action, const std::exception& error) {
  say(fmt::format("cannot {} the secret {}: {}", action, name, error.what()));
}

// Readable while a signal to stop is blocked and pending. It is never read, so the signal stays for its owner.
Fd watch_for_interrupt() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int number : {SIGINT, SIGTERM, SIGHUP}) sigaddset(&signals, number);
  return Fd(signalfd(-1, &signals, SFD_CLOEXEC));
}

}  // namespace

SecretSource SecretSource::parse(std::string_view text) {
  const size_t equals = text.find('=');
  const std::string_view rest = equals == std::string_view::npos ? "" : text.substr(equals + 1);
  for (const auto& [prefix, kind] : std::initializer_list<std::pair<std::string_view, Kind>>{
           {"env:", Kind::kVariable}, {"file:", Kind::kFile}, {"exec:", Kind::kProgram}}) {
    if (equals == 0 || !rest.starts_with(prefix) || rest == prefix) continue;
    return {std::string(text.substr(0, equals)), kind, std::string(rest.substr(prefix.size()))};
  }
  throw Error("--secret-from takes NAME=env:VAR, NAME=file:PATH or NAME=exec:PROGRAM, and never the value itself");
}

void check_secret_value(const std::string& name, std::string_view value) {
  if (value.empty()) throw Error("the secret {} is empty; give it a value, or take it out of the policy", name);
  if (value.size() < bound::kShortestSecret) {
    throw Error(
        "the secret {} has fewer than {} bytes, too few to tell it from other text in responses; use a longer one",
        name, bound::kShortestSecret);
  }
  const auto is_control = [](char c) { return static_cast<uint8_t>(c) < ' ' || c == '\x7f'; };
  if (value.size() > bound::kLongestSecret || std::ranges::any_of(value, is_control)) {
    throw Error("the secret {} cannot be sent in a header; give one line of text, of {} at most", name,
                size_text(bound::kLongestSecret));
  }
}

Lease::Lease(SecretSource source, Program::Guard guard) : source_(std::move(source)) {
  try {
    obtain(guard);
  } catch (const Error& error) {
    revoke();
    throw Error("cannot get the secret {}: {}", source_.name, error.what());
  }
}

Lease::~Lease() { revoke(); }

void Lease::obtain(Program::Guard guard) {
  const std::string& where = source_.where;
  if (source_.kind == SecretSource::Kind::kProgram) {
    program_.emplace(where, guard).check_digest(source_.digest);
    files_ = program_->files();
    return take(Invocation(*program_, "mint", "", bound::kMintWait).finish(watch_for_interrupt().get()));
  }
  if (source_.kind == SecretSource::Kind::kFile) {
    value_ = trim(read_file(where, 2 * bound::kLongestSecret));
    if (is_regular_file(where)) files_ = {where};
  } else if (const char* value = getenv(where.c_str())) {
    value_ = trim(value);
  } else {
    throw Error("the variable {} is not set; export it, or name another source with --secret-from {}=file:PATH",
                printable(where), source_.name);
  }
  check_secret_value(source_.name, value_);
}

// Nothing that the program printed goes into a message.
void Lease::take(std::string json) {
  std::optional<std::string> value;
  std::optional<double> lifetime;
  for (const auto& [name, text] : json_members(json).value_or(std::vector<JsonMember>())) {
    if (name == "value") value = json_text(text);
    if (name != "expires_in" || text == "null") continue;
    if (std::from_chars(text.begin(), text.end(), lifetime.emplace(0)).ptr != text.end()) lifetime = 0;
  }
  if (!value) throw Error(R"(`{} mint` must print {{"value": "...", "expires_in": SECONDS}})", program().path());

  const Time now = Clock::now();
  std::erase_if(minted_, [&](const Minted& old) { return old.expiry < now; });
  minted_.push_back({std::move(json)});  // to be revoked even if it is of no use
  if (lifetime && !(*lifetime > 0))
    throw Error("`{} mint` must give expires_in as a number of seconds above 0", program().path());
  check_secret_value(source_.name, trim(*value));
  constexpr double kAsGoodAsNever = 1e9;
  if (lifetime && *lifetime < kAsGoodAsNever) minted_.back().expiry = now + milliseconds(int64_t(*lifetime * 1000));
  expiry_ = minted_.back().expiry;
  value_ = trim(*value);
}

void Lease::keep_fresh(Loop& loop, std::function<void()> on_renewed) {
  loop_ = &loop;
  on_renewed_ = std::move(on_renewed);
  timer_.emplace(loop, [this] { renew(); });
  schedule(250ms);
}

void Lease::leave_loop() {
  watch_.reset();
  timer_.reset();
}

std::vector<std::string> Lease::unrevoked() const {
  std::vector<std::string> all;
  std::ranges::transform(minted_, std::back_inserter(all), &Minted::json);
  return all;
}

void Lease::schedule(Duration least) {
  const Time now = Clock::now();
  if (expiry_ == Time::max()) return timer_->cancel();
  timer_->at(now + std::max(least, (expiry_ - now) / 3 * 2));
}

// Starts a job or, when that has exited or is out of time, finishes it.
void Lease::renew() {
  try {
    if (!minting_) {
      minting_.emplace(*program_, "mint", "", bound::kMintWait);
      watch_.emplace(*loop_, minting_->fd(), EPOLLIN, [this](uint32_t) { renew(); });
      return timer_->at(minting_->deadline());
    }
    watch_.reset();
    take(minting_->finish());
    minting_.reset();
  } catch (const Error& error) {
    minting_.reset();
    warn_about(source_.name, "renew", error);
    // Ever sooner while the value lasts, then ever later.
    return schedule(std::clamp<Duration>(Clock::now() - expiry_, 1s, 60s));
  }
  schedule(250ms);
  on_renewed_();
}

void Lease::revoke() noexcept {
  const auto attempt = [&](std::string_view action, const auto& step) {
    try {
      step();
    } catch (const std::exception& error) {
      warn_about(source_.name, action, error);
    }
  };
  if (minting_) attempt("renew", [&] { take(minting_->finish()); });
  std::list<Invocation> jobs;
  for (const Minted& minted : minted_) {
    attempt("revoke", [&] { jobs.emplace_back(*program_, "revoke", minted.json, bound::kRevokeWait); });
  }
  for (Invocation& job : jobs) attempt("revoke", [&] { job.finish(); });
}

}  // namespace ng
