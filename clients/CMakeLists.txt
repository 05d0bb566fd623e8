kiln_folder(clients USES protocol)

# The command is the one place where every folder is put together.
file(GLOB command_sources CONFIGURE_DEPENDS cli/*.c)
add_executable(kiln ${command_sources})
get_property(folders GLOBAL PROPERTY KILN_FOLDERS)
target_link_libraries(kiln PRIVATE ${folders})
