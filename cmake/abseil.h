// Comes first in builds with AddressSanitizer. Newer versions of Abseil share the work on a hash table between their
// headers and their library, which the system compiled without it. The headers would lay tables out differently, and
// poison slots that the library then fills.
#pragma once

#include <absl/base/config.h>

#if ABSL_LTS_RELEASE_VERSION >= 20230000
#undef ABSL_HAVE_ADDRESS_SANITIZER
#endif
