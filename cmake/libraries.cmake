find_package(PkgConfig REQUIRED)

# Finds a system library as the target PkgConfig::NAME. Every run pays for each shared library that it loads, so a mixed
# build takes one that is marked ARCHIVE as an archive, where the system has one. Those that speak a protocol to a
# sandbox are not so marked, and get the system's security updates.
function(namegate_find name)
  cmake_parse_arguments(PARSE_ARGV 1 arg ARCHIVE "" "")
  if(NAMEGATE_LINK STREQUAL static)
    set(CMAKE_FIND_LIBRARY_SUFFIXES .a)
    set(PKG_CONFIG_ARGN --static)
  elseif(NAMEGATE_LINK STREQUAL mixed AND arg_ARCHIVE)
    set(CMAKE_FIND_LIBRARY_SUFFIXES .a .so)
  endif()
  pkg_check_modules(${name} REQUIRED QUIET IMPORTED_TARGET GLOBAL ${arg_UNPARSED_ARGUMENTS})
endfunction()

namegate_find(abseil ARCHIVE absl_flat_hash_map absl_flat_hash_set absl_inlined_vector absl_node_hash_map absl_strings)

# Debian has no archive of fmt, and the shared one loads the shared C++ library, whose symbols take a tenth of a run's
# start to bind.
find_package(fmt 9 REQUIRED CONFIG)
if(NAMEGATE_LINK STREQUAL shared)
  set(fmt fmt::fmt)
elseif(fmt_VERSION VERSION_LESS 10)
  # Header-only, it adds 3 s to every translation unit. What must be instantiated differs between versions.
  add_library(fmt_archive STATIC ${CMAKE_CURRENT_LIST_DIR}/fmt.cc)
  target_include_directories(fmt_archive SYSTEM PUBLIC $<TARGET_PROPERTY:fmt::fmt,INTERFACE_INCLUDE_DIRECTORIES>)
  set(fmt fmt_archive)
else()
  set(fmt fmt::fmt-header-only)
endif()
if(NAMEGATE_LINK STREQUAL mixed)
  add_link_options(-static-libstdc++ -static-libgcc)
endif()

# Debian 12's archive of Boost.URL is one object that the linker cannot trim. Built from its header, it is 240 KB less.
find_package(Boost 1.81 REQUIRED CONFIG)
if(Boost_VERSION VERSION_LESS 1.82)
  file(CONFIGURE OUTPUT boost_url.cc CONTENT "#include <boost/url/src.hpp>\n")
  add_library(boost_url STATIC ${PROJECT_BINARY_DIR}/boost_url.cc)
  target_link_libraries(boost_url PUBLIC Boost::headers)
  add_library(Boost::url ALIAS boost_url)
else()
  find_library(boost_url_archive libboost_url.a HINTS ${Boost_DIR}/../.. NO_DEFAULT_PATH)
  if(boost_url_archive AND NOT NAMEGATE_LINK STREQUAL shared)
    set(Boost_USE_STATIC_LIBS ON)
  endif()
  find_package(Boost REQUIRED CONFIG COMPONENTS url)
endif()

if(NAMEGATE_LINK STREQUAL static)
  set(CMAKE_FIND_LIBRARY_SUFFIXES .a)
  # glibc warns of every function that may load a module. cli/main.cc rules out the ones that we call.
  add_link_options(-static-pie LINKER:--no-warnings)
endif()
