#pragma once

#include <string>
#include <vector>

#include "proxy/secrets/issued.h"
#include "proxy/secrets/search.h"
#include "proxy/setup.h"

namespace ng {

// A secret as the worker holds it.
class HeldSecret {
 public:
  explicit HeldSecret(SecretValue secret);
  void renew(std::string value);

  const std::string& name() const { return secret_.name; }
  const std::string& placeholder() const { return secret_.placeholder; }
  const std::string& value() const { return secret_.value; }
  const Search& search() const { return search_; }  // for this value and the last few before it
  bool appears_in(std::string_view text) const;

  // What its hosts have given the sandbox in return for it. That outlasts a renewal, as it does at the host.
  Issued& issued() { return issued_; }
  size_t& lent_bytes() { return lent_bytes_; }  // of bound::kSpareCompressedBytes

 private:
  SecretValue secret_;
  std::vector<std::string> values_;
  Search search_;
  Issued issued_;
  size_t lent_bytes_ = 0;
};

// Whether a login with this password has its token in place of the user name.
bool is_filler_password(std::string_view password);
// Whether the text begins as the tokens of a well-known service do, and with what.
std::string_view public_prefix(std::string_view token);

}  // namespace ng
