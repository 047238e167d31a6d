namegate_library(policies
  SOURCES
    admission.cc
    link.cc
    lock.cc
    matcher.cc
    package.cc
    remedy.cc
    request.cc
    route.cc
    target.cc
    web_proxy.cc
  LINKS common Boost::url)
