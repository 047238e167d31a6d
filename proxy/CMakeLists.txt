namegate_find(openssl libssl>=3 libcrypto>=3)
namegate_find(nghttp2 libnghttp2)
namegate_find(zlib zlib)
namegate_library(proxy
  SOURCES
    exchange.cc
    forwarding.cc
    git/commands.cc
    git/judge.cc
    graphql/document.cc
    graphql/judge.cc
    graphql/lexer.cc
    http/http1.cc
    http/http2.cc
    http/message.cc
    lock/fetch.cc
    lock/link_reader.cc
    lock/request.cc
    lock/state.cc
    origins.cc
    proxy.cc
    request_filter.cc
    secrets/compressed.cc
    secrets/encoding.cc
    secrets/escapes.cc
    secrets/form.cc
    secrets/held.cc
    secrets/inflater.cc
    secrets/issuance.cc
    secrets/issued.cc
    secrets/parameters.cc
    secrets/refresh.cc
    secrets/request.cc
    secrets/response.cc
    secrets/scrubber.cc
    secrets/search.cc
    secrets/swap.cc
    secrets/unswapped.cc
    session.cc
    tls/authority.cc
    tls/handles.cc
    tls/origin_trust.cc
    tls/terminator.cc
    transport.cc
  HEAVY
    http/reader.cc
    json_body.cc
  LINKS policies Boost::headers Boost::url PkgConfig::openssl PkgConfig::nghttp2 PkgConfig::zlib)
