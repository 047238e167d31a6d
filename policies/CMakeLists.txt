namegate_library(policies
  SOURCES
    matcher.cc
    request.cc
    target.cc
  LINKS common)
