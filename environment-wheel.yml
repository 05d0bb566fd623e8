# The compilers for `make wheel`. What they build runs on glibc 2.28 and later.
name: kiln-wheel
channels:
  - conda-forge
  - nodefaults
dependencies:
  - gcc=14
  - gxx=14
  - sysroot_linux-64=2.28
