# The engine needs C++20 and GNU vector extensions. The leading space keeps CMake from wrapping
# the message.
set(found "${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}")
if(NOT ((CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_GREATER_EQUAL 11)
     OR (CMAKE_CXX_COMPILER_ID STREQUAL "Clang" AND CMAKE_CXX_COMPILER_VERSION VERSION_GREATER_EQUAL 14)))
  message(FATAL_ERROR " khop needs GCC 11+ or Clang 14+, but found ${found} (${CMAKE_CXX_COMPILER}); set CXX to another compiler")
endif()
