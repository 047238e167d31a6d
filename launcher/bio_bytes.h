#pragma once

#include <string>

#include "proxy/tls/handles.h"

namespace ng {

// What a call of OpenSSL writes to a BIO. The call returns zero when it fails.
std::string written_by(const auto& write) {
  const Bio bio(checked(BIO_new(BIO_s_mem())));
  checked(write(bio.get()));
  char* bytes = nullptr;
  const size_t size = BIO_get_mem_data(bio.get(), &bytes);
  return {bytes, size};
}

}  // namespace ng
