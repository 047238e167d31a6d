cmake_minimum_required(VERSION 3.25)
project(namegate VERSION 0.1.0 DESCRIPTION "A DNS-gated egress firewall for sandboxes" LANGUAGES CXX)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
option(NAMEGATE_TESTS "Build the unit tests" OFF)
option(NAMEGATE_FUZZ "Build the libFuzzer targets (needs clang)" OFF)
option(NAMEGATE_SANITIZE "Build with AddressSanitizer and UBSan" OFF)

include(cmake/flags.cmake)
include(cmake/libraries.cmake)
include(cmake/precompiled.cmake)

# The SOURCES of one directory are one translation unit: the standard headers cost more to compile and lint than our
# code does. Names in anonymous namespaces must therefore differ within a directory. A HEAVY source includes a large
# header-only library, and is compiled by itself.
function(namegate_sources target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;HEAVY")
  target_sources(${target} PRIVATE ${arg_SOURCES} ${arg_HEAVY})
  namegate_precompiled(${target})
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  foreach(source IN LISTS arg_SOURCES)
    cmake_path(GET source PARENT_PATH directory)
    string(MAKE_C_IDENTIFIER "${target}_${directory}" group)
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
  endforeach()
endfunction()

function(namegate_library folder)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" LINKS)
  add_library(${folder} STATIC)
  namegate_sources(${folder} ${arg_UNPARSED_ARGUMENTS})
  target_include_directories(${folder} PUBLIC ${PROJECT_SOURCE_DIR})
  target_link_libraries(${folder} PUBLIC ${arg_LINKS})
endfunction()

set(worker_folders common policies firewall resolver relay proxy gate)
set(launcher_folders io sandbox launcher daemon)
set(tool_folders formats review cli)
set(folders ${worker_folders} ${launcher_folders} ${tool_folders})
foreach(folder IN LISTS folders)
  add_subdirectory(${folder})
endforeach()

# No traffic passes through these two, and the kernel maps most of the file into a run's memory whether it is used or not.
foreach(folder daemon cli)
  target_compile_options(${folder} PRIVATE $<$<CONFIG:Release>:-Os>)
endforeach()

include(cmake/install.cmake)

# For programs with tests/unit/model/testbed.cc in them, which can stop std::chrono::steady_clock.
set(wrap_clock LINKER:--wrap=_ZNSt6chrono3_V212steady_clock3nowEv)
if(NAMEGATE_TESTS)
  enable_testing()
  add_subdirectory(tests/unit)
  add_executable(dns_codec bench/dns_codec.cc)
  target_link_libraries(dns_codec PRIVATE resolver)
endif()
if(NAMEGATE_FUZZ)
  add_subdirectory(fuzz)
endif()
