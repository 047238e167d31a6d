namegate_library(relay
  SOURCES
    client_hello.cc
    dialer.cc
    first_bytes.cc
    relay.cc
    splice.cc
    tcp.cc
    tracked_flow.cc
    udp.cc
  HEAVY
    tcp_socket.cc
  LINKS policies)
