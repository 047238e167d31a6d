namegate_library(io
  SOURCES
    file.cc
    path.cc
  LINKS common)
