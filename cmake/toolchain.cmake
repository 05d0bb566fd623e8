# Language standards, warnings and where the build puts its results.

set(CMAKE_C_STANDARD 17)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

add_compile_definitions(_GNU_SOURCE KILN_VERSION="${PROJECT_VERSION}")
add_link_options(LINKER:--as-needed)

# Contraction is off so that a recipe gives the same bytes with and without FMA hardware.
set(host_flags -Wall -Wextra -Werror -Wshadow -ffp-contract=off -fno-math-errno)
if(KILN_SANITIZE)
  list(APPEND host_flags -O1 -g1 -fsanitize=${KILN_SANITIZE} -fno-sanitize-recover=all
       -fno-omit-frame-pointer)
  string(REPLACE "," "$<COMMA>" sanitizers ${KILN_SANITIZE})
  add_link_options($<HOST_LINK:-fsanitize=${sanitizers}>)
elseif(NOT CMAKE_BUILD_TYPE)
  # Assertions stay on: a crashed job is retried or failed, but a wrong model would be shipped.
  list(APPEND host_flags -O2 -g1)
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:C,CXX>:${host_flags}>")
