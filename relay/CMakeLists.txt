namegate_library(relay
  SOURCES
    client_hello.cc
    greeting.cc
    passage.cc
    relay.cc
    splice.cc
    udp.cc
  LINKS policies)
