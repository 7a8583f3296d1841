# Everything snug builds against. `make` installs it into build/env.
name: snug
channels:
  - conda-forge
dependencies:
  - llama.cpp=9222
  - onednn=3.13.4=omp*
  - jansson
  - libcurl
  - openssl
  - pcre2
  - mpich
  - cmocka
  - cmake
  - ninja
  - pkg-config
