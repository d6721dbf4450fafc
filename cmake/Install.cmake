# The engine as a CMake package: find_package(khop), then link khop::khop.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME engine)
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/khop)
install(TARGETS khop EXPORT khopTargets)
install(DIRECTORY include/khop TYPE INCLUDE)
install(EXPORT khopTargets NAMESPACE khop:: DESTINATION ${package_dir})
configure_package_config_file(cmake/khopConfig.cmake.in khopConfig.cmake INSTALL_DESTINATION ${package_dir})
write_basic_package_version_file(khopConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/khopConfig.cmake ${PROJECT_BINARY_DIR}/khopConfigVersion.cmake
        DESTINATION ${package_dir})
