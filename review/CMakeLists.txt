find_library(psl NAMES libpsl.a psl REQUIRED) # as an archive it costs `run` nothing at start-up
namegate_library(review
  SOURCES
    diff.cc
    explain.cc
    known_hosts.cc
    learn.cc
    lint.cc
    preset_risks.cc
    regions.cc
    summary.cc
    ways_out.cc
  LINKS ${psl} formats ${unistring} PkgConfig::idn2)
