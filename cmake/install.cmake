# What `cmake --install` and the archive hold. The tree refers to itself by relative paths alone, so
# it can be moved. docs/install.md lists it.

# kiln_install_bundle(TARGET RUN_PATH COMPONENT)
#
# Installs the libraries that TARGET takes from the dependency prefix into lib/kiln, where they hide
# none of the system's.
function(kiln_install_bundle target run_path component)
  set_property(TARGET ${target} APPEND PROPERTY INSTALL_RPATH ${run_path})
  install(CODE "include(\"${CMAKE_CURRENT_FUNCTION_LIST_DIR}/bundle.cmake\")
    kiln_bundle(\"$<TARGET_FILE:${target}>\" \"${KILN_DEPENDENCY_LIB_DIR}\")" COMPONENT ${component})
endfunction()

install(TARGETS kiln DESTINATION bin COMPONENT command)
kiln_install_bundle(kiln "$ORIGIN/../lib/kiln" command)
install(CODE "kiln_bundle(\"${KILN_DEPENDENCY_LIB_DIR}/libopenblas.so.0\" \"${KILN_DEPENDENCY_LIB_DIR}\")"
  COMPONENT command) # It is opened at run time.
# An RPATH, unlike a RUNPATH, comes before LD_LIBRARY_PATH, which may hold another ONNX Runtime.
target_link_options(kiln PRIVATE LINKER:--disable-new-dtags)
install(DIRECTORY ${PROJECT_BINARY_DIR}/share/ DESTINATION share COMPONENT command
  PATTERN front_end.py EXCLUDE)
install(FILES clients/python/front_end.py DESTINATION share/kiln COMPONENT command)
install(DIRECTORY clients/python/kiln_hf DESTINATION share/kiln COMPONENT command
  PATTERN __pycache__ EXCLUDE)
install(FILES README.md LICENSE DESTINATION share/doc/kiln COMPONENT command)
install(DIRECTORY docs deploy DESTINATION share/doc/kiln COMPONENT command)

install(TARGETS kiln_cpu DESTINATION lib COMPONENT providers)
if(TARGET kiln_cuda)
  # The CUDA toolkit is the machine's own.
  install(TARGETS kiln_cuda DESTINATION lib COMPONENT providers)
  kiln_install_bundle(kiln_cuda "$ORIGIN/kiln" providers)
  set_property(TARGET kiln_cuda APPEND PROPERTY INSTALL_RPATH /usr/local/cuda/lib64)
endif()

install(TARGETS kiln_library EXPORT kiln DESTINATION lib COMPONENT client)
install(FILES clients/include/kiln.h DESTINATION include COMPONENT client)
kiln_install_bundle(kiln_library "$ORIGIN/kiln" client)
install(FILES clients/examples/convert.c DESTINATION share/doc/kiln/examples COMPONENT client)

include(CMakePackageConfigHelpers)
write_basic_package_version_file(kiln-config-version.cmake COMPATIBILITY SameMinorVersion)
configure_file(clients/kiln.pc.in kiln.pc @ONLY)
install(EXPORT kiln FILE kiln-config.cmake NAMESPACE kiln:: DESTINATION lib/cmake/kiln COMPONENT client)
install(FILES ${PROJECT_BINARY_DIR}/kiln-config-version.cmake DESTINATION lib/cmake/kiln COMPONENT client)
install(FILES ${PROJECT_BINARY_DIR}/kiln.pc DESTINATION lib/pkgconfig COMPONENT client)

set(CPACK_GENERATOR TGZ)
set(CPACK_PACKAGE_FILE_NAME kiln-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_ARCHIVE_UID 0)
set(CPACK_ARCHIVE_GID 0)
include(CPack)
