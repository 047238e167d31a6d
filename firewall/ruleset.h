#pragma once

#include <map>
#include <string>
#include <vector>

#include "firewall/batch.h"
#include "firewall/pin_table.h"

namespace ng {

// The addresses that a policy names outright, by port list.
struct AddressRules {
  using Ranges = std::map<Ports, std::vector<Prefix>>;
  Ranges allow;
  Ranges deny;
  Ranges invented;  // no `deny` range is about these: the relay judges the real address

  bool operator==(const AddressRules&) const = default;
};

// Keeps a gate's nftables table equal to its address rules and its pin table.
// Both calls return 0 once the kernel has acknowledged all of it, or else an errno.
class Ruleset {
 public:
  explicit Ruleset(Fd socket);

  // Puts other address rules and another pin table in force. Packets meet the old state or the new, never a mix.
  int install(AddressRules rules, PinTable& pin_table, Time now);
  // Sends the pin table's changes. After a failure of either call, it builds the table again from nothing.
  int commit(PinTable& pin_table, Time now);

 private:
  void write_skeleton(Batch& batch) const;
  std::string add_set(Batch& batch, std::string name, Family family, Batch::SetKind kind);
  void write_ranges(Batch& batch, const AddressRules::Ranges& ranges, bool allow);
  void write_changes(Batch& batch, const PinTable& pin_table, std::vector<PinTable::Change> changes, Time now);
  int finish(Batch& batch);

  Fd socket_;
  AddressRules rules_;
  bool intact_ = false;
  std::vector<std::string> sets_;   // those in force
  std::vector<NftRule> new_rules_;  // for the sets that the current batch makes
  size_t first_number_ = 0;         // set names are numbered, and numbers are not used twice
  size_t next_number_ = 0;
};

}  // namespace ng
