file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/src/base/cpu/kernels\\.cpp$")

add_library(khop STATIC ${sources})
add_library(khop::khop ALIAS khop)
target_compile_features(khop PUBLIC cxx_std_20)
target_compile_options(khop PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:${khop_warnings}>")
target_include_directories(khop
  PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>
  PRIVATE .)
target_link_libraries(khop PUBLIC Threads::Threads)
set_target_properties(khop PROPERTIES CXX_VISIBILITY_PRESET hidden)

# One build of the SIMD kernels, for vectors of `bytes` bytes and the instruction flags that follow.
function(add_simd_level name bytes)
  add_library(khop_${name} OBJECT base/cpu/kernels.cpp)
  target_include_directories(khop_${name} PRIVATE . ${PROJECT_SOURCE_DIR}/include)
  target_compile_definitions(khop_${name} PRIVATE KHOP_KERNELS=${name}_kernels KHOP_VECTOR_BYTES=${bytes})
  target_compile_options(khop_${name} PRIVATE ${khop_warnings} -Wno-psabi -ffp-contract=fast ${ARGN})
  target_sources(khop PRIVATE $<TARGET_OBJECTS:khop_${name}>)
endfunction()

add_simd_level(portable 16)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_simd_level(avx2 32 -mavx2 -mfma)
  add_simd_level(avx512 64 -mavx512f -mavx512bw -mavx512dq -mavx512vl -mfma)
  if(KHOP_TESTS)
    add_simd_level(avx2_wide 64 -mavx2 -mfma)
    set_source_files_properties(base/cpu/simd.cpp PROPERTIES COMPILE_DEFINITIONS KHOP_TEST_WIDE_AVX2)
  endif()
endif()
