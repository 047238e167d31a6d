#include "io/file.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <climits>

#include "common/error.h"
#include "common/fd.h"
#include "common/text.h"
#include "io/screen.h"

namespace ng {

std::string read_file(const std::string& path, size_t most) {
  const std::string action = "read " + printable(path, PATH_MAX);
  const Fd file(must(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NOCTTY), action));
  std::string bytes;
  struct stat status{};
  if (fstat(file.get(), &status) == 0) bytes.reserve(std::min<size_t>(status.st_size, most));
  std::array<char, 16384> chunk;
  while (const ssize_t count = must(read(file.get(), chunk.data(), chunk.size()), action)) {
    bytes.append(chunk.data(), count);
    if (bytes.size() > most)
      throw Error("{} is larger than {}; is it the right file?", printable(path, PATH_MAX), size_text(most));
  }
  return bytes;
}

bool is_regular_file(const std::string& path) {
  struct stat status{};
  return stat(path.c_str(), &status) == 0 && S_ISREG(status.st_mode);
}

std::string real_path(const std::string& path) {
  const Owned<char, free> real(realpath(path.c_str(), nullptr));
  return real ? real.get() : "";
}

bool write_all(int fd, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = write(fd, bytes.data(), bytes.size());
    if (count >= 0) {
      bytes.remove_prefix(count);
    } else if (errno == EAGAIN) {  // a terminal or pipe that the command made non-blocking
      pollfd writable{.fd = fd, .events = POLLOUT};
      poll(&writable, 1, -1);
    } else if (errno != EINTR) {
      return false;
    }
  }
  return true;
}

std::string own_variable(const std::string& name) {
  const char* value = getenv(name.c_str());
  return value ? value : "";
}

void say(std::string_view line) {
  const std::string text = fmt::format("namegate: {}\n", line);
  if (!keep_off_screen(text)) write_all(STDERR_FILENO, text);
}

}  // namespace ng
