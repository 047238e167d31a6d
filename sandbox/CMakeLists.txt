namegate_find(mnl libmnl)
namegate_find(seccomp libseccomp)
namegate_library(sandbox
  SOURCES
    anchor.cc
    builder.cc
    channel.cc
    confine.cc
    doors.cc
    gate_sockets.cc
    host_network.cc
    job.cc
    lasting_gate.cc
    links.cc
    mounts.cc
    name_files.cc
    namespaces.cc
    netlink.cc
    owned_files.cc
    path_locks.cc
    root.cc
    sandbox.cc
    side_doors.cc
    tree.cc
    view.cc
  LINKS io PkgConfig::mnl)

# programs/ is no part of the library. What they come to is: the bytes of the sandbox's first process and of a
# container's anchor, and the seccomp filters, compiled here so that no run has to load libseccomp or wait for it.
add_executable(sandbox_init programs/init.cc programs/notified_calls.cc programs/proc_mount.cc programs/socketcall.cc)
set_target_properties(sandbox_init PROPERTIES UNITY_BUILD ON)
target_compile_options(sandbox_init PRIVATE -fno-sanitize=all -fno-exceptions -Os -U_GLIBCXX_ASSERTIONS)
target_link_options(sandbox_init PRIVATE -fno-sanitize=all -s)
add_executable(sandbox_anchor programs/anchor.cc)
target_compile_options(sandbox_anchor PRIVATE -fno-sanitize=all -fno-exceptions -Os -U_GLIBCXX_ASSERTIONS
                                              -fno-stack-protector)
# CMake's -pie cancels -static-pie, and the loader that the program would then name is the image's.
target_link_options(sandbox_anchor PRIVATE -fno-sanitize=all -s -static-pie -nostdlib
                                           LINKER:--no-dynamic-linker,-e,anchor_start)
add_executable(sandbox_embed programs/embed.cc programs/filters.cc)
target_link_libraries(sandbox_embed PRIVATE PkgConfig::seccomp)
foreach(program sandbox_init sandbox_anchor sandbox_embed)
  target_include_directories(${program} PRIVATE ${PROJECT_SOURCE_DIR})
  set_target_properties(${program} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
endforeach()

add_custom_command(OUTPUT embedded.cc
                   COMMAND sandbox_embed $<TARGET_FILE:sandbox_init> $<TARGET_FILE:sandbox_anchor> embedded.cc
                   DEPENDS sandbox_embed sandbox_init sandbox_anchor)
target_sources(sandbox PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/embedded.cc)
