namegate_library(io
  SOURCES
    file.cc folder.cc
    path.cc
  LINKS common)
