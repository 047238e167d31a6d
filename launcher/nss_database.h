#pragma once

#include <string>
#include <vector>

namespace ng {

// An NSS cert9.db, to be opened read-only, that trusts these CAs (DER) for servers. Empty if they are over 60 KiB.
std::string make_nss_database(const std::vector<std::string>& authorities);

}  // namespace ng
