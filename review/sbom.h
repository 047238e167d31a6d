#pragma once

#include <string>
#include <vector>

#include "review/summary.h"

namespace ng {

struct SbomOrigin {
  std::string version;  // namegate's
  std::string time;     // RFC 3339
  std::string random;   // 16 bytes, for the serial number
};

// CycloneDX 1.6 JSON of the packages that had a file cross the gate, whole or not.
std::string sbom_of(const Summary& summary, const SbomOrigin& origin);

// Why that may lack packages that did cross, in sentences.
std::vector<std::string> sbom_gaps(const Summary& summary);

}  // namespace ng
