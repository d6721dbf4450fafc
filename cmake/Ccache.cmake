# Compiles through ccache where it is installed, unless the caller chose a launcher or an empty one.
find_program(KHOP_CCACHE ccache)
if(KHOP_CCACHE AND PROJECT_IS_TOP_LEVEL)
  foreach(language CXX CUDA)
    if(NOT DEFINED CMAKE_${language}_COMPILER_LAUNCHER)
      # Relative paths let clones share their results. Depend mode hashes the headers themselves: it
      # saves a preprocessor run, and nvcc's would show only the device's side of the code.
      set(CMAKE_${language}_COMPILER_LAUNCHER
        env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} CCACHE_NOHASHDIR=1 CCACHE_DEPEND=1 ${KHOP_CCACHE})
    endif()
  endforeach()
endif()
