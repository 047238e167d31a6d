#pragma once

#include <set>
#include <string>

#include "common/limits.h"

namespace ng {

// What the user is told of an isolated command's work, once it has ended. Every name is the command's to choose.
struct Findings {
  class Names {
   public:
    void add(const std::string& name);
    std::string line(std::string_view title) const;  // empty if there are none

   private:
    std::set<std::pair<size_t, std::string>> first_;  // the shortest, so that a flood of long ones hides none of them
    size_t more_ = 0;
  };

  explicit Findings(std::string directory) : directory_(std::move(directory)) {}
  std::string shown(const std::string& path) const;  // from the working directory, if it is in there

  Names kept_out;      // of a mirrored git folder
  Names set_aside;     // in any other
  Names urls;          // new in git's configuration
  Names runs_unasked;  // changed files of the project's
  Names conflicts;     // files that hold the other of two versions
  Names failures;

 private:
  std::string directory_;
};

void tell(const Findings& findings, bool quiet);

}  // namespace ng
