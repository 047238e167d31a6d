namegate_library(policies
  SOURCES
    admission.cc
    matcher.cc
    request.cc
    target.cc
  LINKS common Boost::url)
