#pragma once

#include <string>

#include "cli/policy/report_tables.h"

namespace ng {

// One HTML page that runs no script and loads nothing.
std::string report_page(const Report& report, const Summary& summary);

}  // namespace ng
