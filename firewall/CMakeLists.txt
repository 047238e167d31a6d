namegate_find(nftnl libnftnl libmnl)
namegate_library(firewall
  SOURCES
    batch.cc
    pin_table.cc
    rejects.cc
    ruleset.cc
    statement.cc
  LINKS policies PkgConfig::nftnl)
