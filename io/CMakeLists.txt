namegate_library(io
  SOURCES
    file.cc folder.cc
    path.cc
    screen.cc
  LINKS common)
