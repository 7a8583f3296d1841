# Other people's libraries, gathered in the target `dependencies`.

find_package(OpenMP REQUIRED COMPONENTS C)
add_library(dependencies INTERFACE)
# By flag, not by path, so that snug shares the OpenMP runtime that oneDNN and ggml load.
target_compile_options(dependencies INTERFACE ${OpenMP_C_FLAGS})
target_link_options(dependencies INTERFACE ${OpenMP_C_FLAGS})
# Before 2.34, glibc kept dlopen and threads in libraries of their own.
target_link_libraries(dependencies INTERFACE m ${CMAKE_DL_LIBS} -pthread)

# The names after the header are alternatives.
function(depend_on target header)
  find_path(${ARGV2}_INCLUDE ${header} REQUIRED)
  find_library(${ARGV2}_LIBRARY NAMES ${ARGN} REQUIRED)
  target_include_directories(${target} SYSTEM INTERFACE ${${ARGV2}_INCLUDE})
  target_link_libraries(${target} INTERFACE ${${ARGV2}_LIBRARY})
endfunction()

depend_on(dependencies llama.h llama)
depend_on(dependencies ggml.h ggml)
depend_on(dependencies ggml.h ggml-base)
depend_on(dependencies ggml-cpu.h ggml-cpu)
depend_on(dependencies dnnl.h dnnl)
depend_on(dependencies jansson.h jansson)
depend_on(dependencies curl/curl.h curl)
depend_on(dependencies openssl/evp.h crypto)
depend_on(dependencies pcre2.h pcre2-8)

# conda-forge's build calls itself number 1; its package record knows better.
get_filename_component(LLAMA_PREFIX ${llama_INCLUDE} DIRECTORY)
file(GLOB llama_record ${LLAMA_PREFIX}/conda-meta/llama.cpp-*.json)
if(llama_record MATCHES "llama\\.cpp-([0-9]+)-")
  set(LLAMA_BUILD ${CMAKE_MATCH_1})
else()
  file(GLOB llama_config ${LLAMA_PREFIX}/lib*/cmake/llama/llama-config.cmake)
  file(STRINGS ${llama_config} llama_line REGEX "LLAMA_BUILD_NUMBER")
  string(REGEX MATCH "[0-9]+" LLAMA_BUILD "${llama_line}")
endif()

# The C++ runtime that llama.cpp came with goes first, since the compiler's own may be too old for it.
if(EXISTS ${LLAMA_PREFIX}/lib/libstdc++.so.6)
  target_link_libraries(dependencies INTERFACE ${LLAMA_PREFIX}/lib/libstdc++.so.6)
endif()

# UBSan's runtime would load the system's libstdc++ first, which may be too old for oneDNN and llama.cpp.
if(SNUG_SANITIZE AND EXISTS ${LLAMA_PREFIX}/lib/libstdc++.so.6)
  link_libraries(-Wl,--push-state,--no-as-needed ${LLAMA_PREFIX}/lib/libstdc++.so.6 -Wl,--pop-state)
endif()
