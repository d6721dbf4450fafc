cmake_minimum_required(VERSION 3.24)
project(khop_example CXX)

find_package(khop REQUIRED)
add_executable(sample_example sample.cpp)
target_link_libraries(sample_example PRIVATE khop::khop)
