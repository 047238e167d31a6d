namegate_library(cli
  SOURCES
    commands.cc
    doctor/checks.cc
    doctor/doctor.cc
    doctor/trial.cc
    fleet/clients.cc
    fleet/serve.cc
    fleet/text.cc
    manual/completion.cc
    manual/generate.cc
    manual/help.cc
    manual/pages.cc
    policy/check.cc
    policy/diff.cc
    policy/explain.cc
    policy/import.cc
    policy/init.cc
    policy/learn.cc
    policy/output.cc
    policy/presets.cc
    policy/report.cc
    policy/report_page.cc
    policy/table.cc
    run.cc
    run_command.cc
  LINKS daemon review)

add_executable(namegate main.cc)
target_compile_definitions(namegate PRIVATE NAMEGATE_VERSION="${PROJECT_VERSION}")
target_link_libraries(namegate PRIVATE cli)

# Every run would spend a tenth of its start binding the C++ library's symbols. Debian has fmt only as a shared library,
# which would load that one too, so its few compiled functions are built from its header. The libraries that speak a
# protocol to a sandbox stay shared, for security updates.
if(CMAKE_BUILD_TYPE STREQUAL Release AND NOT NAMEGATE_SANITIZE AND fmt_VERSION MATCHES "^9")
  file(GENERATE OUTPUT fmt.cc CONTENT [[
    #include <fmt/format-inl.h>
    namespace fmt::detail {
    template thousands_sep_result<char> thousands_sep_impl<char>(locale_ref);
    template char decimal_point_impl<char>(locale_ref);
    }
  ]])
  target_sources(namegate PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/fmt.cc)
  target_link_options(namegate PRIVATE -static-libstdc++ -static-libgcc)
endif()
