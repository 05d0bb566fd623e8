# Run while installing: copies libraries out of a conda environment, each with its licence. Those of
# conda-forge find one another through $ORIGIN, so they need no editing.
cmake_policy(VERSION 3.25)

# Installs the licence of the package that `record`, a file of conda-meta, describes.
function(kiln_bundle_licence record prefix)
  foreach(field name version build license extracted_package_dir)
    string(JSON ${field} ERROR_VARIABLE missing GET "${record}" ${field})
  endforeach()
  file(GLOB texts "${extracted_package_dir}/info/licenses/*")
  string(REGEX MATCHALL "\"share/licenses/[^\"]+" installed "${record}")
  list(TRANSFORM installed REPLACE "^\"" "${prefix}/")
  list(APPEND texts ${installed})
  list(REMOVE_DUPLICATES texts)
  if(NOT texts)
    message(FATAL_ERROR "The licence of ${name} is not in conda's package cache, at "
                        "${extracted_package_dir}. Delete ${prefix}, and run make to restore both.")
  endif()

  set(folder "${CMAKE_INSTALL_PREFIX}/share/doc/kiln/licenses/${name}")
  file(INSTALL ${texts} DESTINATION "${folder}" MESSAGE_NEVER)
  file(WRITE "$ENV{DESTDIR}${folder}/PACKAGE"
       "${name} ${version}, as conda-forge built it (${build})\nLicence: ${license}\n")
  list(APPEND CMAKE_INSTALL_MANIFEST_FILES "${folder}/PACKAGE")
  return(PROPAGATE CMAKE_INSTALL_MANIFEST_FILES)
endfunction()

# Installs all that `binary` loads from `lib_dir`, and itself if it lies there, unless that is the system's own.
function(kiln_bundle binary lib_dir)
  cmake_path(GET lib_dir PARENT_PATH prefix)
  file(GLOB records "${prefix}/conda-meta/*.json")
  if(NOT records)
    return()
  endif()

  set(wanted "")
  execute_process(COMMAND ${CMAKE_COMMAND} -E env --unset=LD_LIBRARY_PATH ldd "${binary}"
                  OUTPUT_VARIABLE listing COMMAND_ERROR_IS_FATAL ANY)
  string(REGEX MATCHALL "=> /[^\n]+ \\(" libraries "${listing}")
  list(TRANSFORM libraries REPLACE "^=> (.+) \\($" "\\1")
  foreach(library IN LISTS binary libraries)
    cmake_path(IS_PREFIX lib_dir "${library}" NORMALIZE is_ours)
    if(is_ours)
      cmake_path(GET library FILENAME name)
      file(REAL_PATH "${library}" real)
      file(INSTALL DESTINATION "${CMAKE_INSTALL_PREFIX}/lib/kiln" TYPE FILE RENAME ${name}
           MESSAGE_NEVER FILES "${real}")
      cmake_path(GET real FILENAME name)
      string(REGEX REPLACE "[.+]" "\\\\\\0" name ${name})
      list(APPEND wanted ${name})
    endif()
  endforeach()

  list(JOIN wanted "|" pattern)
  foreach(path IN LISTS records)
    file(READ "${path}" record)
    if(record MATCHES "\"lib/(${pattern})\"")
      kiln_bundle_licence("${record}" "${prefix}")
    endif()
  endforeach()
  return(PROPAGATE CMAKE_INSTALL_MANIFEST_FILES)
endfunction()
