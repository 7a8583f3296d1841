# rattler-build build --recipe packaging/conda --channel conda-forge --output-dir ../snug-packages
package:
  name: snug
  version: 0.1.0

source:
  path: ../..

build:
  number: 0
  script:
    - cmake -S . -B build-conda -G Ninja -DSNUG_TESTS=OFF -DSNUG_CHECK_LLAMA=OFF
      -DCMAKE_PREFIX_PATH="$PREFIX" -DCMAKE_INSTALL_PREFIX="$PREFIX"
    - cmake --build build-conda -j "$CPU_COUNT"
    - cmake --install build-conda

requirements:
  build:
    - ${{ compiler('c') }}
    - ${{ compiler('cxx') }}
    - if: x86_64
      then: sysroot_linux-64 2.28.*
      else: sysroot_linux-aarch64 2.28.*
    - cmake >=3.25
    - ninja
  host:
    - llama.cpp 9222.*
    - onednn 3.13.4.* omp*
    - jansson
    - libcurl
    - openssl
    - pcre2
    - zlib
    - mpich
  run:
    # libllama's interface changes from build to build.
    - llama.cpp 9222.*
    - onednn 3.13.4.* omp*

tests:
  - script:
      - snug --version
      - snug fit --help
      - mpiexec -n 2 snug --version
  - package_contents:
      bin: [snug]
      lib: [snug]
      include: [snug.h]
      files: [lib/pkgconfig/snug.pc, share/man/man1/snug.1]

about:
  summary: The most faithful GGUF of a language model that fits a given machine, and the proof of it
  license: MIT
  license_file: LICENSE
