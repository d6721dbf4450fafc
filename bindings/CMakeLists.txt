find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
find_package(nanobind CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
# From Python 3.12 on, one build serves every later version.
nanobind_add_module(_C STABLE_ABI NB_STATIC NB_DOMAIN khop NB_SUPPRESS_WARNINGS ${sources})
target_link_libraries(_C PRIVATE khop::khop)
# Keeps the static CUDA runtime apart from torch's own.
target_link_options(_C PRIVATE LINKER:--exclude-libs,ALL)
target_compile_options(_C PRIVATE ${khop_warnings})

# The stub describes the whole interface, so its hash tells whether the Python files match.
set(stub ${PROJECT_SOURCE_DIR}/python/khop/_C.pyi)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${stub})
file(SHA256 ${stub} stub_hash)
set_source_files_properties(module.cpp PROPERTIES COMPILE_DEFINITIONS
  "KHOP_BUILD_ID=\"${PROJECT_VERSION}+${stub_hash}\"")

install(TARGETS _C LIBRARY DESTINATION khop COMPONENT python)
