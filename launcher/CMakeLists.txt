namegate_library(launcher
  SOURCES
    background_tasks.cc
    credentials.cc
    host_options.cc
    java_store.cc
    log_writer.cc
    program.cc
    program_finder.cc
    provision.cc
    secret_source.cc
    socket_owner.cc
    trust.cc
    worker_pool.cc
    worker_process.cc
  LINKS gate sandbox formats)
