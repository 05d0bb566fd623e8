# Sources that the build generates. The linters need them without a whole build.
add_custom_target(generated)

# kiln_folder(NAME [SOURCES glob...] [USES folder...] [LIBRARIES target...])
#
# Makes the static library kiln_NAME from a top-level folder. The project's root is on no include
# path: a folder is reached through a link that only those who use it are given, so an include
# against the direction of the design does not compile.
function(kiln_folder name)
  cmake_parse_arguments(arg "" "" "SOURCES;USES;LIBRARIES" ${ARGN})
  if(NOT arg_SOURCES)
    set(arg_SOURCES *.c)
  endif()
  file(GLOB sources CONFIGURE_DEPENDS ${arg_SOURCES})
  add_library(kiln_${name} STATIC ${sources})

  set(view ${PROJECT_BINARY_DIR}/include/${name})
  file(MAKE_DIRECTORY ${view})
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/${name} ${view}/${name} SYMBOLIC)
  target_include_directories(kiln_${name} PUBLIC ${view})

  list(TRANSFORM arg_USES PREPEND kiln_)
  target_link_libraries(kiln_${name} PUBLIC ${arg_USES} ${arg_LIBRARIES})
  set_property(GLOBAL APPEND PROPERTY KILN_FOLDERS kiln_${name})
endfunction()
