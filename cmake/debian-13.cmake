# A toolchain file for clang on Debian 12, with the headers and libraries that `scripts/debian-root libraries` unpacks.
# The programs run where they are built, with Debian 13's loader and libraries.
cmake_path(SET CMAKE_SYSROOT NORMALIZE ${CMAKE_CURRENT_LIST_DIR}/../build-roots/libraries-13)
set(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM NEVER)
foreach(kind INCLUDE LIBRARY PACKAGE)
  set(CMAKE_FIND_ROOT_PATH_MODE_${kind} ONLY)
endforeach()

block()
  set(lib ${CMAKE_SYSROOT}/usr/lib/x86_64-linux-gnu)
  set(ENV{PKG_CONFIG_SYSROOT_DIR} ${CMAKE_SYSROOT})
  set(ENV{PKG_CONFIG_LIBDIR} ${lib}/pkgconfig:${CMAKE_SYSROOT}/usr/share/pkgconfig)
  # Unlike the newer tag, DT_RPATH also finds the libraries of libraries.
  set(CMAKE_EXE_LINKER_FLAGS_INIT
      "-fuse-ld=lld -Wl,--dynamic-linker=${lib}/ld-linux-x86-64.so.2,--disable-new-dtags,-rpath=${lib}" PARENT_SCOPE)
endblock()
