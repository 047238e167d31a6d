#include "review/learn.h"

#include <filesystem>

#include "cli/policy/commands.h"
#include "cli/policy/output.h"
#include "cli/policy/table.h"
#include "cli/run.h"
#include "common/error.h"
#include "common/fd.h"
#include "formats/policy_file.h"
#include "formats/text_file.h"
#include "io/file.h"
#include "policies/remedy.h"
#include "sandbox/confine.h"

namespace ng {
namespace {

// `run` shows its log to the command read-only, so the command cannot write itself into the policy.
class TemporaryLog {
 public:
  TemporaryLog() : path_(std::filesystem::temp_directory_path() / "namegate-learn-XXXXXX") {
    const Fd file(must(mkstemp(path_.data()), "create " + path_));
  }
  TemporaryLog(const TemporaryLog&) = delete;
  ~TemporaryLog() { unlink(path_.c_str()); }

  const std::string& path() const { return path_; }

 private:
  std::string path_;
};

class LearnCommand : public Command {
 public:
  Usage usage() override {
    std::vector<Option> options{
        {"--output", &output_, "FILE", "A new file for the policy"},
        {"--policy", &known_.path, "FILE", "Add to this policy, in place unless --output is given"},
        {"--phase", &known_.phase, "NAME", "Learn for this phase of that policy"},
        {"--no-presets", &no_presets_, "", "Write hosts only; TLS to the hosts of presets is then not terminated"},
        {"COMMAND", &run_.command, "", "A program that you trust, and its arguments"},
    };
    std::ranges::move(run_.host_and_sandbox_options(), std::back_inserter(options));
    return {"learn", "Run a command with every public name allowed, and write the policy that it needs",
            "namegate learn --output namegate.toml -- pip install -r requirements.txt", std::move(options), kRunFailed};
  }

  int run() override {
    if (output_.empty() && known_.path.empty())
      throw Error("the policy has nowhere to go; add --output FILE, or --policy FILE to add to one");
    if (!run_.user.empty()) become_user(std::exchange(run_.user, ""));  // before any file is made
    if (!known_.path.empty()) known_.text = load_policy_file(known_.path).text;
    std::error_code ignored;
    const bool in_place = output_.empty() || std::filesystem::equivalent(output_, known_.path, ignored);
    if (in_place) output_ = std::filesystem::canonical(known_.path);
    check_creatable(in_place ? fmt::format("{}.{}.new", output_, getpid()) : output_);
    const std::string folder = real_folder();
    known_.privates = run_.source.privates;
    known_.private_allows.emplace();
    Learner learner(known_, !no_presets_);

    const TemporaryLog log;
    run_.source = learner.source();
    run_.log = log.path();
    if (!run_.command.empty()) {
      fmt::print(stderr, "namegate: LEARNING, NOT ENFORCING: the command can reach every public name, on every port\n");
    }
    const int status = run_sandbox(run_);
    uint64_t records = 0;
    read_log(log.path(), [&](const LogRecord& record) {
      learner.add(record);
      ++records;
    });
    if (records == 0 && status >= kRunFailed) return status;
    const Learner::Lesson lesson = learner.lesson();
    tell(lesson, status);
    if (!in_place && output_ != "-") check_output_untouched(folder);
    save(lesson, in_place);
    return status;
  }

 private:
  static void tell(const Learner::Lesson& lesson, int status) {
    for (const Item& item : lesson.presets) fmt::print(stderr, "namegate: learned the preset {}\n", item.value);
    for (const Item& item : lesson.allow) {
      fmt::print(stderr, "namegate: learned {}{}\n", item.value, item.comment.empty() ? "" : " (" + item.comment + ")");
    }
    for (const Rule& rule : lesson.rules) {
      fmt::print(stderr, "namegate: learned requests for {}, as this rule:\n{}", rule.targets[0].text(),
                 toml_of(rule, "    "));
    }
    for (const std::string& missed : lesson.missed) fmt::print(stderr, "namegate: not learned: {}\n", missed);
    if (status != 0) {
      fmt::print(stderr, "namegate: the command failed with status {}, so it may need more than this{}\n", status,
                 lesson.rules.empty() ? "" : "; `requests` stay in force while learning, so learn again");
    }
  }

  std::string real_folder() const { return real_path(std::filesystem::path(output_).parent_path() / "."); }

  // A file that is yet to be made cannot be shown read-only. The sandbox has ended, so what holds now stays so.
  void check_output_untouched(const std::string& folder) const {
    std::error_code ignored;
    if (real_folder() != folder) {
      throw Error(
          "the folder of {} was moved during the run, so nothing is written; trust no file at that path, and "
          "add the entries above by hand",
          output_);
    }
    if (std::filesystem::exists(std::filesystem::symlink_status(output_, ignored))) {
      throw Error("{} was made during the run, and not by namegate; remove it, and add the entries above by hand",
                  output_);
    }
  }

  // What was learned is on standard error by now, so a failure here loses nothing.
  void save(const Learner::Lesson& lesson, bool in_place) const {
    if (in_place && lesson.allow.empty() && lesson.presets.empty() && lesson.rules.empty()) {
      fmt::print(stderr, "namegate: nothing to add to {}\n", known_.path);
      return;
    }
    try {
      read_policy({.path = output_, .text = lesson.text});
    } catch (const Error& error) {
      throw Error("{} was not written, as it would not be valid ({}); add the entries above by hand", output_,
                  error.what());
    }
    if (in_place && load_policy_file(output_).text != known_.text) {
      throw Error("{} changed during the run and is left as it is; add the entries above by hand", output_);
    }
    (in_place ? replace_file : create_file)(output_, lesson.text);
    fmt::print(stderr, "namegate: wrote {0}; nothing was enforced, so review it: namegate check {0}\n",
               in_place ? known_.path : output_);
  }

  RunOptions run_;
  PolicySource known_;
  std::string output_;
  bool no_presets_ = false;
};

}  // namespace

std::unique_ptr<Command> learn_command() { return std::make_unique<LearnCommand>(); }

}  // namespace ng
