#include "formats/lock/advisories.h"

#include <fts.h>

#include <array>

#include "common/error.h"
#include "common/fd.h"
#include "common/limits.h"
#include "common/text.h"
#include "formats/lock/osv.h"
#include "io/file.h"

namespace ng {
namespace {

// Links to files are read. Links to folders are not followed, so there are no loops.
void read_advisory_folder(const std::string& folder, lockfile::MaliciousSearch& search) {
  std::string root = folder;
  const std::array<char*, 2> roots{root.data(), nullptr};
  const auto by_name = [](const FTSENT** left, const FTSENT** right) {
    return strcmp((*left)->fts_name, (*right)->fts_name);
  };
  const Owned<FTS, fts_close> walk(
      fts_open(roots.data(), FTS_PHYSICAL | FTS_COMFOLLOW | FTS_NOCHDIR | FTS_NOSTAT, by_name));
  must(walk ? 0 : -1, "read " + folder);
  size_t count = 0;
  while (FTSENT* entry = fts_read(walk.get())) {
    const std::string path = entry->fts_path;
    if (entry->fts_info == FTS_DNR || entry->fts_info == FTS_ERR || entry->fts_info == FTS_NS) {
      throw Error("cannot read {}: {}", printable(path), std::strerror(entry->fts_errno));
    }
    if (++count > bound::kAdvisoryFiles) {
      throw Error("{} holds more than {} files; name only the folder of advisories", folder, bound::kAdvisoryFiles);
    }
    if (entry->fts_level > 0 && path.ends_with("/.git")) fts_set(walk.get(), entry, FTS_SKIP);
    if (path.ends_with(".json") && is_regular_file(path)) search.read(read_file(path, bound::kAdvisoryBytes), path);
  }
  must(errno == 0 ? 0 : -1, "read " + folder);
}

}  // namespace

void refuse_malicious(std::span<const LockFile> locks, const std::string& advisories) {
  lockfile::MaliciousSearch search(locks);
  if (real_path(advisories + "/").empty()) {
    search.read(read_file(advisories, bound::kAdvisoryBytes), advisories);
  } else {
    read_advisory_folder(advisories, search);
  }
  if (search.records() == 0) {
    throw Error("{} holds no OSV record; name a .json file of them or a folder of such files, and unpack a zip first",
                advisories);
  }
  const std::vector<std::string> findings = search.findings();
  if (findings.empty()) return;
  std::string lines;
  for (const std::string& finding : findings) lines += "\n  " + finding;
  throw Error("the advisories list {} as malicious; remove {}, or lock another version:{}",
              findings.size() == 1 ? "a locked package" : fmt::format("{} locked packages", findings.size()),
              findings.size() == 1 ? "it" : "them", lines);
}

}  // namespace ng
