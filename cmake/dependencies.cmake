# Other people's libraries, gathered in the target `dependencies`.

find_package(OpenMP REQUIRED COMPONENTS C)
add_library(dependencies INTERFACE)
if(APPLE)
  # Apple's compiler brings no OpenMP runtime, so this is the one beside oneDNN.
  target_link_libraries(dependencies INTERFACE OpenMP::OpenMP_C c++)
else()
  # By flag, not by path, so that snug shares the OpenMP runtime that oneDNN and ggml load.
  target_compile_options(dependencies INTERFACE ${OpenMP_C_FLAGS})
  target_link_options(dependencies INTERFACE ${OpenMP_C_FLAGS})
endif()
# Before 2.34, glibc kept dlopen and threads in libraries of their own.
target_link_libraries(dependencies INTERFACE m ${CMAKE_DL_LIBS} -pthread)

# The names after the header are alternatives.
function(depend_on target header)
  find_path(${ARGV2}_INCLUDE ${header} REQUIRED)
  find_library(${ARGV2}_LIBRARY NAMES ${ARGN} REQUIRED)
  target_include_directories(${target} SYSTEM INTERFACE ${${ARGV2}_INCLUDE})
  target_link_libraries(${target} INTERFACE ${${ARGV2}_LIBRARY})
endfunction()

# First, so that its headers come before those of any other llama.cpp.
include(cmake/llama.cmake)
depend_on(dependencies dnnl.h dnnl)
depend_on(dependencies jansson.h jansson)
depend_on(dependencies curl/curl.h curl)
depend_on(dependencies openssl/evp.h crypto)
depend_on(dependencies pcre2.h pcre2-8)
depend_on(dependencies zlib.h z)

get_filename_component(DEPS_PREFIX ${dnnl_INCLUDE} DIRECTORY)

# The C++ runtime that the libraries came with goes first, since the compiler's own may be too old for them.
find_file(cxx_runtime libstdc++.so.6 PATHS ${DEPS_PREFIX}/lib ${LLAMA_LIBRARIES} NO_DEFAULT_PATH NO_CACHE)
# Even for a program that calls none of it: UBSan's runtime, or a llama.cpp of the user's own, would load the system's first.
if(cxx_runtime)
  set(cxx_runtime_first -Wl,--push-state,--no-as-needed,${cxx_runtime},--pop-state)
  target_link_libraries(dependencies INTERFACE ${cxx_runtime})
  target_link_options(dependencies INTERFACE ${cxx_runtime_first})
  if(SNUG_SANITIZE)
    # The plain path is what gives the program its run path.
    link_libraries(${cxx_runtime_first} ${cxx_runtime})
  endif()
endif()
