# CI's further builds parse the common headers once. The release build does not, so it notices a missing include.
function(namegate_precompiled target)
  if(TARGET precompiled)
    target_precompile_headers(${target} REUSE_FROM precompiled)
  endif()
endfunction()

if(NAMEGATE_SANITIZE OR NAMEGATE_FUZZ)
  set(CMAKE_CXX_COMPILE_OPTIONS_PIC ${CMAKE_CXX_COMPILE_OPTIONS_PIE}) # libraries and programs must agree to share them
  file(CONFIGURE OUTPUT precompiled.cc CONTENT "")
  add_library(precompiled OBJECT ${PROJECT_BINARY_DIR}/precompiled.cc)
  target_precompile_headers(precompiled PRIVATE ${CMAKE_CURRENT_LIST_DIR}/abseil.h)
  target_precompile_headers(precompiled PRIVATE <algorithm> <array> <chrono> <filesystem> <functional> <list> <map>
                            <memory> <optional> <ranges> <set> <span> <string> <vector>
                            <absl/container/flat_hash_map.h> <fmt/format.h>)
  target_link_libraries(precompiled PRIVATE ${fmt})
endif()
