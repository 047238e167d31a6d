namegate_library(policies
  SOURCES
    admission.cc
    matcher.cc
    remedy.cc
    request.cc
    target.cc
  LINKS common Boost::url)
