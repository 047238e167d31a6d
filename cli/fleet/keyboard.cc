#include "cli/fleet/keyboard.h"

#include <poll.h>
#include <termios.h>
#include <unistd.h>

#include <array>
#include <csignal>

#include "common/error.h"

namespace ng {
namespace {

termios usual_mode;

void leave_key_mode() { tcsetattr(STDIN_FILENO, TCSAFLUSH, &usual_mode); }

void enter_key_mode(int /*signal*/) {
  termios mode = usual_mode;
  mode.c_lflag &= ~(ICANON | ECHO);
  mode.c_cc[VMIN] = 1;
  mode.c_cc[VTIME] = 0;
  tcsetattr(STDIN_FILENO, TCSAFLUSH, &mode);
}

void leave_by_signal(int signal) {
  leave_key_mode();
  _exit(128 + signal);
}

void handle_with(void (*handler)(int), std::initializer_list<int> signals) {
  struct sigaction action{};
  action.sa_handler = handler;
  action.sa_flags = SA_RESTART;
  for (const int signal : signals) sigaction(signal, &action, nullptr);
}

}  // namespace

bool Keyboard::is_there() { return isatty(STDIN_FILENO) != 0 && isatty(STDOUT_FILENO) != 0; }

Keyboard::Keyboard() {
  must(tcgetattr(STDIN_FILENO, &usual_mode), "read the terminal's mode");
  handle_with(leave_by_signal, {SIGINT, SIGTERM, SIGHUP, SIGQUIT});
  handle_with(enter_key_mode, {SIGCONT});  // the shell has had the terminal meanwhile
  enter_key_mode(0);
}

Keyboard::~Keyboard() { leave_key_mode(); }

std::optional<std::string> Keyboard::read(Duration patience) const {
  pollfd typed{.fd = STDIN_FILENO, .events = POLLIN};
  if (poll(&typed, 1, static_cast<int>(patience / 1ms)) < 1) return "";
  std::array<char, 4096> keys;
  const ssize_t size = ::read(STDIN_FILENO, keys.data(), keys.size());
  return size > 0 ? std::optional(std::string(keys.data(), size)) : std::nullopt;
}

}  // namespace ng
