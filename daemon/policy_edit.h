#pragma once

#include "formats/policy_file.h"

namespace ng {

// The bytes to put at the end of the source's text, in its encoding and with its line ends, so that it also allows the
// target in the source's phase and means nothing else anew. Empty if it has that rule already. Throws Error.
std::string rule_to_append(PolicySource source, const Target& target);

// Adds those to the file at a real path, whole or not at all. `source` has the flags that go with it. Throws Error.
//
// It is one write to the same inode. Renaming a new file into place would drop the read-only mount on it in every
// running sandbox, this run's or another's, and leave the policy theirs to write.
void append_to_policy(const std::string& path, PolicySource source, const Target& target);

}  // namespace ng
