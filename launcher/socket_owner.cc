#include "launcher/socket_owner.h"

#include <dirent.h>
#include <fcntl.h>

#include <climits>
#include <cstring>
#include <set>

#include "common/error.h"
#include "common/limits.h"
#include "common/text.h"
#include "io/file.h"
#include "io/folder.h"

namespace ng {
namespace {

// Visits the path of each process in /proc, or of each descriptor of one. Throws Error once it is too late.
void for_each_number(const std::string& folder, Time deadline, const auto& visit) {
  const Owned<DIR, closedir> listing(opendir(folder.c_str()));
  while (const dirent* entry = listing ? readdir(listing.get()) : nullptr) {
    if (Clock::now() > deadline) throw Error("too much to look through");
    if (parse_number(entry->d_name)) visit(folder + "/" + entry->d_name);
  }
}

// As /proc/net prints an address: words in the machine's byte order.
std::string kernel_text(std::string_view bytes) {
  std::string text;
  for (uint32_t word = 0; !bytes.empty(); bytes.remove_prefix(sizeof word)) {
    std::memcpy(&word, bytes.data(), sizeof word);
    text += fmt::format("{:08X}", word);
  }
  return text;
}

// The sockets that fit, as descriptors link to them.
std::set<std::string> fitting_sockets(const std::string& process, const ProgramQuestion& socket) {
  const std::string client = fmt::format(":{:04X}", socket.client.number);
  const std::string port = fmt::format(":{:04X}", socket.peer.port);
  const std::string peer = kernel_text(socket.peer.address.bytes()) + port;
  const std::string mapped = kernel_text({"\0\0\0\0\0\0\0\0\0\0\xff\xff", 12}) + peer;
  const bool is_exact = socket.peer.address != Address();
  const auto is_peer = [&](std::string_view remote) {
    if (is_exact) return remote == peer || remote == mapped;
    return remote.ends_with(port) || (socket.client.protocol == Protocol::kUdp && remote.ends_with(":0000"));
  };
  std::set<std::string> sockets;
  for (const char* family : {"", "6"}) {
    const std::string path = fmt::format("{}/net/{}{}", process, text_of(socket.client.protocol), family);
    // A table of TCP takes milliseconds, since the kernel walks one hash for all namespaces.
    const bool is_needless = is_exact && (*family ? !sockets.empty() : socket.peer.address.family() == Family::kV6);
    if (is_needless || access(path.c_str(), F_OK) != 0) continue;
    const std::string table = read_file(path, bound::kSocketTableBytes);
    for (const std::string_view line : split(table, '\n')) {
      if (line.find(client) == std::string_view::npos) continue;
      std::vector<std::string_view> columns = split(line, ' ');
      std::erase(columns, "");
      if (columns.size() < 10 || !columns[1].ends_with(client) || !is_peer(columns[2]) || columns[9] == "0") continue;
      sockets.insert(fmt::format("socket:[{}]", columns[9]));
    }
  }
  return sockets;
}

// As ps shows it, which for a script is the script's name. The kernel keeps 15 bytes of that, and some runtimes put the
// name of a thread there: then the program's file says more.
std::string name_of_process(const std::string& process) {
  std::string name = read_file(process + "/comm", bound::kProgramNameBytes);
  if (!name.empty()) name.pop_back();
  std::string file = link_at(AT_FDCWD, process + "/exe");
  file.erase(0, file.rfind('/') + 1);
  return (name.size() == 15 && file.starts_with(name)) || name.ends_with("MainThread") ? file : name;
}

}  // namespace

std::string socket_owner(uint64_t network, const ProgramQuestion& socket, Time deadline) try {
  const std::string wanted = fmt::format("net:[{}]", network);
  std::vector<std::string> processes;
  for_each_number("/proc", deadline, [&](const std::string& process) {
    if (link_at(AT_FDCWD, process + "/ns/net") == wanted) processes.push_back(process);
  });
  if (processes.empty()) return "";
  const std::set<std::string> sockets = fitting_sockets(processes.front(), socket);
  if (sockets.empty()) return "";

  std::set<std::string> held;
  std::set<std::string> names;
  for (const std::string& process : processes) {
    for_each_number(process + "/fd", deadline, [&](const std::string& descriptor) {
      const auto found = sockets.find(link_at(AT_FDCWD, descriptor));
      if (found == sockets.end()) return;
      held.insert(*found);
      names.insert(name_of_process(process));
    });
  }
  return held == sockets && names.size() == 1 ? *names.begin() : "";
} catch (const Error&) {  // a process has gone meanwhile, or there is too much to look through
  return "";
}

}  // namespace ng
