namegate_library(cli
  SOURCES
    agent/agent.cc
    commands.cc
    container/container.cc
    doctor/checks.cc
    doctor/doctor.cc
    doctor/proxy_trial.cc
    doctor/trial.cc
    fleet/clients.cc
    fleet/keyboard.cc
    fleet/serve.cc
    fleet/text.cc
    fleet/watch.cc
    manual/completion.cc
    manual/generate.cc
    manual/help.cc
    manual/pages.cc
    policy/check.cc
    policy/diff.cc
    policy/explain.cc
    policy/explain_deed.cc
    policy/import.cc
    policy/init.cc
    policy/learn.cc
    policy/output.cc
    policy/presets.cc
    policy/report.cc
    policy/report_fixes.cc
    policy/report_page.cc
    policy/report_tables.cc
    policy/table.cc
    lock_options.cc
    run.cc
    run_command.cc
  LINKS daemon review)

add_executable(namegate main.cc)
foreach(target cli namegate)
  target_compile_definitions(${target} PRIVATE NAMEGATE_VERSION="${PROJECT_VERSION}")
endforeach()
target_link_libraries(namegate PRIVATE cli)
if(NAMEGATE_LINK STREQUAL static)
  target_compile_definitions(namegate PRIVATE NAMEGATE_STATIC)
  target_link_options(namegate PRIVATE LINKER:-Map=namegate.map) # which scripts/build-portable lists the libraries from
endif()
