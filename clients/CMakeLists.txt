kiln_folder(clients SOURCES folder_output.c jobs.c output_rule.c outputs.c parcel.c receipts.c recipe_terms.c
  USES protocol report)

# libkiln, which shows only what include/kiln.h declares.
add_library(kiln_library SHARED library.c)
target_link_libraries(kiln_library PRIVATE kiln_clients)
target_include_directories(kiln_library INTERFACE
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)
set_target_properties(kiln_library PROPERTIES OUTPUT_NAME kiln EXPORT_NAME client
  VERSION ${PROJECT_VERSION} SOVERSION 0)

# The command is the one place where every folder is put together.
file(GLOB command_sources CONFIGURE_DEPENDS cli/*.c)
list(FILTER command_sources EXCLUDE REGEX "/main\\.c$")
add_library(kiln_commands STATIC ${command_sources})
get_property(folders GLOBAL PROPERTY KILN_FOLDERS)
target_link_libraries(kiln_commands PUBLIC ${folders})
add_executable(kiln cli/main.c)
target_link_libraries(kiln PRIVATE kiln_commands)

# The front end, where the command looks for it, and a Python that can run it.
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/share/kiln ${PROJECT_BINARY_DIR}/libexec)
file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/python/front_end.py
     ${PROJECT_BINARY_DIR}/share/kiln/front_end.py SYMBOLIC)
file(CREATE_LINK ${KILN_PYTHON} ${PROJECT_BINARY_DIR}/libexec/kiln-python SYMBOLIC)

# The man page and the completion scripts, from the command's own tables.
set(formats man bash zsh fish)
set(files man/man1/kiln.1 bash-completion/completions/kiln zsh/site-functions/_kiln
    fish/vendor_completions.d/kiln.fish)
list(TRANSFORM files PREPEND ${PROJECT_BINARY_DIR}/share/)
foreach(format file IN ZIP_LISTS formats files)
  cmake_path(GET file PARENT_PATH folder)
  add_custom_command(OUTPUT ${file} DEPENDS kiln
    COMMAND ${CMAKE_COMMAND} -E make_directory ${folder}
    COMMAND kiln describe ${format} > ${file})
endforeach()
if(NOT KILN_SANITIZE)
  add_custom_target(manuals ALL DEPENDS ${files})
endif()
