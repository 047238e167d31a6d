find_package(PkgConfig REQUIRED)

# Finds a system library as the target PkgConfig::NAME.
macro(namegate_find name)
  pkg_check_modules(${name} REQUIRED QUIET IMPORTED_TARGET GLOBAL ${ARGN})
endmacro()

find_package(absl REQUIRED CONFIG)
set(abseil absl::flat_hash_map absl::flat_hash_set absl::inlined_vector absl::node_hash_map absl::strings)

# Abseil is many small libraries, and every run would load each of them and the C++ library that they need. Debian ships
# archives too, but describes only the shared ones, so the targets are pointed at the archives where there are any.
get_directory_property(imported IMPORTED_TARGETS)
list(FILTER imported INCLUDE REGEX "^absl::")
foreach(target IN LISTS imported)
  get_target_property(shared ${target} IMPORTED_LOCATION_NONE)
  string(REGEX REPLACE "\\.so[.0-9]*$" ".a" archive "${shared}")
  if(EXISTS "${archive}")
    set_target_properties(${target} PROPERTIES IMPORTED_LOCATION_NONE "${archive}")
  endif()
endforeach()

# Debian 12's archive of Boost.URL is one object that the linker cannot trim. Built from its header, it is 240 KB less.
find_package(Boost 1.81 REQUIRED CONFIG)
if(Boost_VERSION VERSION_LESS 1.82)
  file(CONFIGURE OUTPUT boost_url.cc CONTENT "#include <boost/url/src.hpp>\n")
  add_library(boost_url STATIC ${PROJECT_BINARY_DIR}/boost_url.cc)
  target_link_libraries(boost_url PUBLIC Boost::headers)
  add_library(Boost::url ALIAS boost_url)
else()
  set(Boost_USE_STATIC_LIBS ON)
  find_package(Boost REQUIRED CONFIG COMPONENTS url)
endif()
