namegate_library(io
  SOURCES
    file.cc
  LINKS common)
