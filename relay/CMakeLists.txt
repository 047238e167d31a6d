namegate_library(relay
  SOURCES
    client_hello.cc
    first_bytes.cc
    relay.cc
    splice.cc
    tcp.cc
    tracked_flow.cc
    udp.cc
  LINKS policies)
