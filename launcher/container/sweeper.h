#pragma once

#include <string>

#include "launcher/container/engine.h"

namespace ng {

// A process that removes a run's containers and its private folder once the launcher is done or dead. It also removes
// what an earlier one has left by being killed itself.
class Sweeper {
 public:
  // The process must have one thread, and the engine must outlive this. Throws Error.
  Sweeper(Engine& engine, const std::string& id);
  Sweeper(const Sweeper&) = delete;
  ~Sweeper();  // returns when all is gone

  // Keeps the anchor running until its turn. podman leaves volumes behind if it goes while the container is being made.
  void hold(int anchor) const;

  // These mark the containers.
  static std::string label(const std::string& id) { return "namegate.run=" + id; }
  static std::string anchor_label(const std::string& id) { return "namegate.anchor=" + id; }
  static std::string parent_folder();
  const std::string& folder() const { return folder_; }

 private:
  Engine& engine_;
  std::string folder_;
  Channel channel_;
  pid_t pid_ = 0;
};

}  // namespace ng
