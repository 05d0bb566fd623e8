kiln_folder(clients SOURCES jobs.c parcel.c USES protocol)

# libkiln, which shows only what include/kiln.h declares.
add_library(kiln_library SHARED library.c)
target_link_libraries(kiln_library PRIVATE kiln_clients)
target_include_directories(kiln_library INTERFACE
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)
set_target_properties(kiln_library PROPERTIES OUTPUT_NAME kiln EXPORT_NAME client
  VERSION ${PROJECT_VERSION} SOVERSION 0 PUBLIC_HEADER include/kiln.h
  INSTALL_RPATH "$ORIGIN" INSTALL_RPATH_USE_LINK_PATH ON)

configure_file(kiln.pc.in kiln.pc @ONLY)
install(TARGETS kiln_library EXPORT kiln LIBRARY DESTINATION lib COMPONENT client
  PUBLIC_HEADER DESTINATION include COMPONENT client)
install(EXPORT kiln FILE kiln-config.cmake NAMESPACE kiln:: DESTINATION lib/cmake/kiln COMPONENT client)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/kiln.pc DESTINATION lib/pkgconfig COMPONENT client)
install(FILES examples/convert.c DESTINATION share/doc/kiln/examples COMPONENT client)

# The command is the one place where every folder is put together.
file(GLOB command_sources CONFIGURE_DEPENDS cli/*.c)
list(FILTER command_sources EXCLUDE REGEX "/main\\.c$")
add_library(kiln_commands STATIC ${command_sources})
get_property(folders GLOBAL PROPERTY KILN_FOLDERS)
target_link_libraries(kiln_commands PUBLIC ${folders} dep::curl)
add_executable(kiln cli/main.c)
target_link_libraries(kiln PRIVATE kiln_commands)
