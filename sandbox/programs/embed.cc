// Runs while building. Usage: sandbox_embed INIT ANCHOR OUTPUT; writes the definitions for sandbox/embedded.h.

#include <cstdio>
#include <stdexcept>

#include "sandbox/programs/filters.h"

namespace ng {
namespace {

struct Closer {
  void operator()(FILE* file) const { std::fclose(file); }
};
using Stream = std::unique_ptr<FILE, Closer>;

Stream compiled(const Filter& filter, const std::vector<sock_filter>& prelude = {}) {
  Stream bytes(std::tmpfile());
  if (!bytes) return nullptr;
  for (const sock_filter& instruction : prelude) std::fwrite(&instruction, sizeof instruction, 1, bytes.get());
  if (std::fflush(bytes.get()) != 0 || (filter && seccomp_export_bpf(filter.get(), fileno(bytes.get())) != 0))
    return nullptr;
  return bytes;
}

void define(FILE* out, const char* name, const Stream& bytes) {
  if (!bytes || std::fseek(bytes.get(), 0, SEEK_SET) != 0) throw std::runtime_error(name);
  std::fprintf(out, "constinit const std::string_view ng::embedded::%s{\"", name);
  size_t size = 0;
  for (int byte = 0; (byte = std::fgetc(bytes.get())) != EOF;) {
    std::fprintf(out, "\\%o%s", byte, ++size % 32 == 0 ? "\"\n\"" : "");
  }
  std::fprintf(out, "\", %zu};\n", size);
}

}  // namespace
}  // namespace ng

int main(int argc, char** argv) try {
  const ng::Stream out(argc == 4 ? std::fopen(argv[3], "we") : nullptr);
  if (!out) throw std::runtime_error("the output file");
  // Otherwise libseccomp asks the build machine whether it has SCMP_ACT_KILL_PROCESS, and an emulator says no.
  if (seccomp_api_set(3) != 0) throw std::runtime_error("libseccomp's API level");
  std::fputs("// NOLINTBEGIN\n#include \"sandbox/embedded.h\"\n", out.get());
  ng::define(out.get(), "kInit", ng::Stream(std::fopen(argv[1], "re")));
  ng::define(out.get(), "kAnchor", ng::Stream(std::fopen(argv[2], "re")));
  ng::define(out.get(), "kWorkerFilter", ng::compiled(ng::worker_filter()));
  ng::define(out.get(), "kCommandFilter", ng::compiled(ng::command_filter(), ng::command_prelude()));
  ng::define(out.get(), "kMountPrelude", ng::compiled(nullptr, ng::mount_prelude()));
  ng::define(out.get(), "kIsolationFilter", ng::compiled(ng::isolation_filter()));
  std::fputs("// NOLINTEND\n", out.get());
  return std::fflush(out.get()) == 0 ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "sandbox_embed failed at: %s\n", error.what());
  return 1;
}
