# What `cmake --install` and the .deb hold. Nothing records the prefix, so it can be moved.
include(CMakePackageConfigHelpers)
set(here ${CMAKE_CURRENT_LIST_DIR})

# So that libraries off the loader's path, such as a cluster's MPI, are still found.
set_target_properties(espalier shared PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS espalier)
install(TARGETS shared EXPORT espalier INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/espalier TYPE INCLUDE)
install(DIRECTORY recipes DESTINATION ${CMAKE_INSTALL_DATADIR}/espalier)
install(DIRECTORY docs examples TYPE DOC PATTERN __pycache__ EXCLUDE)
install(FILES README.md LICENSE ${here}/copyright TYPE DOC)
install(FILES ${here}/bash/espalier DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)

set(cmake_folder ${CMAKE_INSTALL_LIBDIR}/cmake/espalier)
install(EXPORT espalier NAMESPACE espalier:: FILE espalierConfig.cmake DESTINATION ${cmake_folder})
write_basic_package_version_file(espalierConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/espalierConfigVersion.cmake DESTINATION ${cmake_folder})

file(RELATIVE_PATH include_from_lib ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(${here}/espalier.pc.in espalier.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/espalier.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

set(CPACK_GENERATOR DEB)
set(CPACK_STRIP_FILES ON)
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_PACKAGE_CONTACT "The Espalier maintainers <espalier@example.invalid>" CACHE STRING
    "The maintainer that the .deb names")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_DESCRIPTION
    "The program, its recipes and manual, and the C library with its header.")
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON) # the libraries' packages, from what the binaries link
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS_POLICY ">=")
set(CPACK_DEBIAN_PACKAGE_DEPENDS ca-certificates)
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS python3)
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "bash-completion, bubblewrap, openmpi-bin, python3-venv")
include(CPack)
