# Everything snug builds against. `make` installs it into build/env, with llama.cpp in the variant that LLAMA_VARIANT names.
name: snug
channels:
  - conda-forge
dependencies:
  - llama.cpp=9222=cpu*
  - onednn=3.13.4=omp*
  - jansson
  - libcurl
  - openssl
  - pcre2
  - zlib
  - mpich
  - cmocka
  - cmake
  - ninja
  - pkg-config
