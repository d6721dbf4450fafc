# The emulated device. Only the target emulated_gpu builds it, and nothing here is installed.
find_package(CUDAToolkit 13 QUIET)
if(NOT CUDAToolkit_FOUND)
  add_custom_target(emulated_gpu
    COMMAND ${CMAKE_COMMAND} -E echo "the emulated device needs the headers of CUDA 13"
    COMMAND ${CMAKE_COMMAND} -E false)
  return()
endif()
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)

# In a first build pip has not installed torch yet, but it is known where it will.
execute_process(
  COMMAND ${Python_EXECUTABLE} -c "from importlib.util import find_spec as f; print(f('torch').submodule_search_locations[0])"
  OUTPUT_VARIABLE torch OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
if(NOT torch)
  set(torch ${Python_SITEARCH}/torch)
endif()

include_directories(SYSTEM ${CUDAToolkit_INCLUDE_DIRS})

# Loaded first, its functions take the place of the runtime's. It has the driver's name, so that
# those who open the driver find it too.
file(GLOB runtime CONFIGURE_DEPENDS runtime/*.cpp)
add_library(emulated_runtime SHARED ${runtime})
set_target_properties(emulated_runtime PROPERTIES OUTPUT_NAME cuda SOVERSION 1)
target_compile_options(emulated_runtime PRIVATE ${khop_warnings} -O1)
target_link_libraries(emulated_runtime PRIVATE Threads::Threads ${CMAKE_DL_LIBS})

add_library(emulated_aten MODULE aten/operators.cpp)
target_include_directories(emulated_aten SYSTEM PRIVATE ${torch}/include)
target_compile_options(emulated_aten PRIVATE ${khop_warnings} -O1)
target_link_directories(emulated_aten PRIVATE ${torch}/lib)
target_link_libraries(emulated_aten PRIVATE emulated_runtime c10 c10_cuda torch_cpu torch_cuda)

# khop's extension again, from the objects that are there already.
file(CONFIGURE OUTPUT runtime.cu.cpp CONTENT "#include \"base/cuda/runtime.cu\"\n")
nanobind_add_module(emulated_extension NB_STATIC NB_DOMAIN khop NB_SUPPRESS_WARNINGS NOSTRIP
  engine.cpp devices.cpp ${CMAKE_CURRENT_BINARY_DIR}/runtime.cu.cpp
  $<TARGET_OBJECTS:_C> ${khop_objects_without_runtime})
set_target_properties(emulated_extension PROPERTIES OUTPUT_NAME _C SUFFIX .so)
target_include_directories(emulated_extension PRIVATE ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/include)
target_compile_definitions(emulated_extension PRIVATE "KHOP_CUDA_ARCHITECTURES=\"an emulated device\"")
target_compile_options(emulated_extension PRIVATE ${khop_warnings})
target_link_libraries(emulated_extension PRIVATE emulated_runtime ${khop_libraries})

add_custom_target(emulated_gpu DEPENDS emulated_aten emulated_extension)
