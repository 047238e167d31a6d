#pragma once

#include <string_view>

// Made while building, from programs/.
namespace ng::embedded {

extern const std::string_view kInit;             // an executable
extern const std::string_view kAnchor;           // an executable
extern const std::string_view kWorkerFilter;     // BPF
extern const std::string_view kCommandFilter;    // BPF
extern const std::string_view kMountPrelude;     // BPF
extern const std::string_view kIsolationFilter;  // BPF

}  // namespace ng::embedded
