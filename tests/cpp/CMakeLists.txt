find_package(GTest)
if(NOT GTest_FOUND)
  message(FATAL_ERROR " the C++ tests need GoogleTest: install libgtest-dev, or gtest from conda-forge")
endif()

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
# The engine, with emulated_gpu.cpp in place of CUDA.
add_executable(khop_tests ${sources} ${khop_objects_without_runtime})
target_include_directories(khop_tests PRIVATE ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/include)
target_compile_options(khop_tests PRIVATE ${khop_warnings} -O1)
target_link_libraries(khop_tests PRIVATE ${khop_libraries} GTest::gtest_main)
add_test(NAME khop_tests COMMAND khop_tests)

# For scripts/fuzz: only the sources that the targets reach, with one SIMD level standing for all.
if(KHOP_SANITIZE MATCHES "fuzzer")
  set(reached base/*.cpp base/cpu/*.cpp base/cuda/absent.cpp cluster/*.cpp features/gather.cpp features/cpu/*.cpp
    features/cuda/gather.cu graph/*.cpp pipeline/find_edges.cpp queue/*.cpp sample/*.cpp sample/cpu/*.cpp
    sample/cuda/lists.cu)
  list(TRANSFORM reached PREPEND ${PROJECT_SOURCE_DIR}/src/)
  file(GLOB reached CONFIGURE_DEPENDS ${reached})
  set_source_files_properties(${reached} PROPERTIES LANGUAGE CXX)
  add_executable(khop_fuzz fuzz_test.cpp cases.cpp ${reached})
  target_include_directories(khop_fuzz PRIVATE ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/include)
  target_compile_definitions(khop_fuzz PRIVATE KHOP_NO_CUDA_REASON="" KHOP_VECTOR_BYTES=16
    KHOP_KERNELS=portable_kernels avx2_kernels=portable_kernels avx512_kernels=portable_kernels)
  set_source_files_properties(${PROJECT_SOURCE_DIR}/src/base/cpu/kernels.cpp PROPERTIES COMPILE_OPTIONS -Wno-psabi)
  target_link_libraries(khop_fuzz PRIVATE Threads::Threads GTest::gtest)
endif()
