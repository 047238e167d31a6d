#pragma once

#include <map>
#include <string>
#include <vector>

#include "sandbox/sandbox.h"

namespace ng {

// The file system of an isolated sandbox: an empty root that shows the spec's places and nothing else.
//
// A read-only bind mount would still let the command connect to a socket in it, or write to a named pipe. So each
// read-only folder is an overlayfs mount. That has inodes of its own, on which nobody listens.
struct Root {
  Root() = default;
  explicit Root(const std::vector<Place>& wanted);  // looks at the host's files, and changes none

  std::vector<Place> places;                 // without symbolic links, and a folder before what it holds
  std::map<std::string, std::string> links;  // that are on the way to them: where, and to what
  bool protects_kernel = false;              // see programs/kernel_settings.h

  const Place* place_of(const std::string& path) const;  // the innermost that holds a real path, if any
  bool shows(const std::string& path) const;             // whether the host's file is what the sandbox has there
  bool is_writable(const std::string& path) const;       // and with no mount in the way of writing to it
};

// Where the root is put together. It is a folder that every system has, and in which no place lies.
inline constexpr const char* kStage = "/sys";

// Mounts the root at kStage, in the caller's own, fresh mount namespace. Returns the places of kind kMirror, without
// what is mounted inside them. Throws Error.
std::vector<Fd> stage_root(const Root& root);
// Makes that the root of every process in the namespace, and lets go of the host's. Meanwhile none of them can make a
// user namespace. Throws Error.
void enter_root();

}  // namespace ng
