find_package(GTest)
if(NOT GTest_FOUND)
  message(FATAL_ERROR " the C++ tests need GoogleTest: install libgtest-dev, or gtest from conda-forge")
endif()

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
# The engine, with emulated_gpu.cpp in place of CUDA.
add_executable(khop_tests ${sources} ${khop_objects_without_runtime})
target_include_directories(khop_tests PRIVATE ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/include)
target_compile_options(khop_tests PRIVATE ${khop_warnings} -O1)
target_link_libraries(khop_tests PRIVATE Threads::Threads GTest::gtest_main)
add_test(NAME khop_tests COMMAND khop_tests)
