set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG -U_FORTIFY_SOURCE -D_FORTIFY_SOURCE=3")

# Designated initialisers leave fields at their defaults on purpose. Warnings take a tenth of the time of CI's sanitizer
# build, and its release build has them from the same compiler.
if(NOT (NAMEGATE_ONCE AND NAMEGATE_SANITIZE))
  add_compile_options(-Wall -Wextra -Wshadow -Wformat=2 -Wimplicit-fallthrough -Wno-missing-field-initializers)
endif()

if(NOT NAMEGATE_LINK STREQUAL static) # its -pie would cancel -static-pie
  include(CheckPIESupported)
  check_pie_supported()
endif()
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
add_compile_definitions(_GLIBCXX_ASSERTIONS)
add_compile_options(-fstack-protector-strong -fstack-clash-protection -ffunction-sections -fdata-sections
                    -fvisibility=hidden)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  add_compile_options(-fcf-protection)
elseif(CMAKE_SYSTEM_PROCESSOR STREQUAL aarch64)
  add_compile_options(-mbranch-protection=standard)
endif()
add_compile_options(-fsigned-char) # as on x86-64, where the parsers are fuzzed
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
add_link_options(LINKER:-z,relro,-z,now,-z,noexecstack,--as-needed,--gc-sections)

if(CMAKE_CXX_COMPILER_ID STREQUAL Clang AND CMAKE_CXX_COMPILER_VERSION VERSION_GREATER_EQUAL 18)
  add_compile_options(-fclang-abi-compat=17) # the symbol names of an Abseil that g++ built
  add_compile_options(-Wno-deprecated-declarations) # libstdc++ 12's stable_sort warns of itself; g++ still checks
endif()
# Where memory is plenty, g++ saves a sixth of its time by collecting no garbage until it has 1.5 GiB.
cmake_host_system_information(RESULT machine QUERY TOTAL_PHYSICAL_MEMORY NUMBER_OF_LOGICAL_CORES)
list(JOIN machine / megabytes_per_core)
math(EXPR megabytes_per_core ${megabytes_per_core})
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND megabytes_per_core GREATER 6000)
  add_compile_options(--param=ggc-min-heapsize=1572864 -gno-record-gcc-switches)
endif()
if(NAMEGATE_SANITIZE OR NAMEGATE_FUZZ)
  add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=address,undefined)
endif()
if(NAMEGATE_FUZZ)
  add_compile_options(-fsanitize=fuzzer-no-link)
  if(NAMEGATE_ONCE) # these guide a long search, and only slow the replay of a corpus
    add_compile_options(-fno-sanitize-coverage=trace-cmp,indirect-calls,stack-depth)
  endif()
elseif(NAMEGATE_SANITIZE)
  # UBSan's checks of every pointer take a third of the compile time, and a bad access still meets AddressSanitizer.
  # The fuzzers keep them.
  add_compile_options(-fno-sanitize=null,alignment,pointer-overflow,object-size,vptr)
endif()
