#pragma once

#include <string>
#include <vector>

#include "launcher/container/files.h"

// What a container's bind mounts may show of the host. Their sources have no links. All of these throw Error.
namespace ng {

// As real_path(), also for a path that is yet to be made, or that only the engine may enter.
std::string without_links(const std::string& path);

// Refuses a mount that shows the kernel's files, one of the `engines`' sockets, or a socket that is not `exposed`.
void check_for_side_doors(const std::vector<ContainerMount>& binds, const std::vector<std::string>& engines,
                          const std::vector<std::string>& exposed);

// Refuses one that shows any of these paths, or could change where one leads. `what` they are, and the `fix`.
void check_not_mounted(const std::vector<ContainerMount>& binds, const std::vector<std::string>& paths,
                       std::string_view what, std::string_view fix);

// Where one of the `mounts` shows a real path of the host, for another mount to go over. Empty if it does not show it.
std::string target_of(const std::string& path, const ContainerMount& bind, const std::vector<ContainerMount>& mounts,
                      const ContainerFiles& files);

// Further mounts, with which the container can neither change these paths nor move a folder on the way to them.
std::vector<ContainerMount> mounts_to_protect(const std::vector<std::string>& paths,
                                              const std::vector<ContainerMount>& mounts, const ContainerFiles& files);

}  // namespace ng
