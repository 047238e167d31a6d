namegate_library(launcher
  SOURCES
    background_tasks.cc
    credentials.cc
    drain.cc
    host_names.cc
    host_options.cc
    java_store.cc
    log_writer.cc
    program.cc
    provision.cc
    secret_source.cc
    trust.cc
    worker_pool.cc
    worker_process.cc
  LINKS gate sandbox formats)
