kiln_folder(kernels SOURCES *.c ops/*.c quantise/*.c reference/*.c USES common)

# The providers.
foreach(folder provider cpu cuda)
  if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/${folder}/CMakeLists.txt)
    add_subdirectory(${folder})
  endif()
endforeach()
