# Finds llama.cpp, and asks it what it has. SNUG_LLAMA may name a built checkout, its build folder, or a prefix. Sets:
#
#   LLAMA_HEADERS    the folders of llama.h and ggml.h       LLAMA_TOOLS    the folder of llama-server and the rest
#   LLAMA_LIBRARIES  the folder of libllama                  LLAMA_COMMON   libllama-common, if it was built
#   LLAMA_SOURCE     the checkout, or nothing for a prefix   LLAMA_VERSION  such as b9222
#   LLAMA_MODULES    the folder of its back ends, if it was built with GGML_BACKEND_DL
#   LLAMA_FILES      what src/os/linked_llama.c knows its libraries by
#
# and adds the libraries to `dependencies`, with a macro for each feature found.

set(SNUG_LLAMA "" CACHE PATH "A llama.cpp of your own: a built checkout, its build folder, or a prefix")
option(SNUG_CHECK_LLAMA "Refuse to run with another libllama. Turn it off where a package manager pins the version." ON)
set(llama_advice "Build it with shared libraries:\n  cmake -B build -DBUILD_SHARED_LIBS=ON && cmake --build build -j\n")

# The one called build, or else the only one.
function(find_llama_build checkout result)
  file(GLOB found ${checkout}/*/bin/libllama.so)
  list(TRANSFORM found REPLACE "/bin/libllama.so$" "")
  list(LENGTH found count)
  if(EXISTS ${checkout}/build/bin/libllama.so)
    set(found ${checkout}/build)
  elseif(count EQUAL 0)
    message(FATAL_ERROR "${checkout} has no build with libllama.so. ${llama_advice}")
  elseif(count GREATER 1)
    list(JOIN found "\n  " found)
    message(FATAL_ERROR "${checkout} has several builds. Give one of these as LLAMA:\n  ${found}\n")
  endif()
  set(${result} ${found} PARENT_SCOPE)
endfunction()

macro(use_llama_build folder)
  if(NOT EXISTS ${folder}/bin/libllama.so)
    message(FATAL_ERROR "${folder} has no bin/libllama.so. ${llama_advice}")
  endif()
  load_cache(${folder} READ_WITH_PREFIX their_ CMAKE_HOME_DIRECTORY)
  # A checkout that has moved since it was built still holds its build.
  cmake_path(SET above NORMALIZE ${folder}/..)
  find_path(LLAMA_SOURCE ggml/include/ggml.h PATHS ${their_CMAKE_HOME_DIRECTORY} ${above} NO_DEFAULT_PATH NO_CACHE)
  if(NOT LLAMA_SOURCE)
    message(FATAL_ERROR "${folder} was built from ${their_CMAKE_HOME_DIRECTORY}, which is gone. snug needs its headers.")
  endif()
  file(REAL_PATH ${LLAMA_SOURCE} LLAMA_SOURCE)
  set(LLAMA_HEADERS ${LLAMA_SOURCE}/include ${LLAMA_SOURCE}/ggml/include)
  set(llama_library ${folder}/bin/libllama.so)
  set(LLAMA_TOOLS ${folder}/bin)
  set(llama_config ${folder}/llama-config.cmake)
endmacro()

# With no prefix given, it looks where CMake looks for everything else.
macro(use_llama_prefix)
  if(${ARGC})
    set(header_places PATHS ${ARGV0}/include NO_DEFAULT_PATH)
    set(library_places PATHS ${ARGV0} PATH_SUFFIXES lib lib64 lib/${CMAKE_LIBRARY_ARCHITECTURE} NO_DEFAULT_PATH)
  endif()
  find_path(LLAMA_HEADERS llama.h ${header_places} NO_CACHE)
  find_library(llama_library libllama.so ${library_places} NO_CACHE)
  if(NOT LLAMA_HEADERS OR NOT llama_library)
    message(FATAL_ERROR "Found no llama.cpp in ${SNUG_LLAMA}. Give LLAMA a built checkout, or a prefix with include/llama.h and "
      "lib/libllama.so. A release's binaries will not do, since they come without headers.")
  endif()
  file(REAL_PATH ${LLAMA_HEADERS} LLAMA_HEADERS)
  cmake_path(GET LLAMA_HEADERS PARENT_PATH llama_prefix)
  set(LLAMA_TOOLS ${llama_prefix}/bin)
  cmake_path(REPLACE_FILENAME llama_library cmake/llama/llama-config.cmake OUTPUT_VARIABLE llama_config)
  file(GLOB llama_record ${llama_prefix}/conda-meta/llama.cpp-*.json)
endmacro()

if(NOT SNUG_LLAMA)
  use_llama_prefix()
elseif(NOT IS_DIRECTORY ${SNUG_LLAMA})
  message(FATAL_ERROR "LLAMA is ${SNUG_LLAMA}, which is not a folder.")
else()
  file(REAL_PATH ${SNUG_LLAMA} llama_given)
  cmake_path(GET llama_given PARENT_PATH llama_above)
  if(EXISTS ${llama_given}/CMakeCache.txt)
    use_llama_build(${llama_given})
  elseif(EXISTS ${llama_given}/libllama.so AND EXISTS ${llama_above}/CMakeCache.txt)
    use_llama_build(${llama_above})
  elseif(EXISTS ${llama_given}/ggml/include/ggml.h)
    find_llama_build(${llama_given} llama_build)
    use_llama_build(${llama_build})
  else()
    use_llama_prefix(${llama_given})
  endif()
endif()

cmake_path(GET llama_library PARENT_PATH LLAMA_LIBRARIES)
set(beside_llama PATHS ${LLAMA_LIBRARIES} NO_DEFAULT_PATH NO_CACHE)
find_library(ggml_library ggml ${beside_llama} REQUIRED)
find_library(ggml_base_library ggml-base ${beside_llama} REQUIRED)
find_library(LLAMA_COMMON llama-common ${beside_llama})
target_include_directories(dependencies SYSTEM INTERFACE ${LLAMA_HEADERS})
target_link_libraries(dependencies INTERFACE ${llama_library} ${ggml_library} ${ggml_base_library})
# Its installed libraries may not know where their siblings lie, and only the older kind of run path is handed down to them.
if(NOT llama_record)
  target_link_options(dependencies INTERFACE -Wl,--disable-new-dtags)
endif()

# So that `make` follows llama.cpp from version to version.
list(GET LLAMA_HEADERS 0 llama_headers)
list(GET LLAMA_HEADERS -1 ggml_headers)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS
  ${llama_library} ${ggml_library} ${ggml_base_library} ${llama_headers}/llama.h)
if(LLAMA_SOURCE)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${ggml_headers}/ggml.h)
  if(NOT (${llama_library} IS_NEWER_THAN ${llama_headers}/llama.h AND ${ggml_base_library} IS_NEWER_THAN ${ggml_headers}/ggml.h))
    message(FATAL_ERROR "The headers in ${LLAMA_SOURCE} are newer than its libraries. Build llama.cpp again first.")
  endif()
endif()
# For the user's PATH, and for the scripts.
file(CREATE_LINK ${LLAMA_TOOLS} ${PROJECT_BINARY_DIR}/llama-tools SYMBOLIC)
file(CREATE_LINK ${ggml_headers} ${PROJECT_BINARY_DIR}/ggml-headers SYMBOLIC)

# libggml names the back ends that it links.
file(STRINGS ${ggml_library} linked_back_end REGEX "^libggml-cpu\\.so")
if(NOT linked_back_end)
  if(EXISTS ${LLAMA_LIBRARIES}/cmake/ggml/ggml-config.cmake)
    file(STRINGS ${LLAMA_LIBRARIES}/cmake/ggml/ggml-config.cmake named_folder REGEX "^set\\(GGML_BACKEND_DIR \"")
    string(REGEX REPLACE ".*\"(.*)\".*" "\\1" named_folder "${named_folder}")
  endif()
  foreach(folder ${named_folder} ${LLAMA_TOOLS} ${LLAMA_LIBRARIES})
    file(GLOB modules ${folder}/libggml-cpu*.so)
    if(modules AND NOT LLAMA_MODULES)
      set(LLAMA_MODULES ${folder})
    endif()
  endforeach()
  if(NOT LLAMA_MODULES)
    message(FATAL_ERROR "This llama.cpp loads its back ends as modules, but ${LLAMA_TOOLS} has no libggml-cpu.")
  endif()
endif()

function(note_llama_file symbol path)
  file(SHA256 ${path} hash)
  file(SIZE ${path} size)
  file(TIMESTAMP ${path} modified %s UTC)
  set(LLAMA_FILES "${LLAMA_FILES}{\"${symbol}\", \"${LLAMA_LIBRARIES}\", \"${hash}\", ${size}, ${modified}}," PARENT_SCOPE)
endfunction()
if(SNUG_CHECK_LLAMA)
  note_llama_file(llama_backend_init ${llama_library})
  note_llama_file(ggml_init ${ggml_base_library})
endif()

# conda-forge's build calls itself number 1, and its package record knows better. A shallow clone or an archive of the source
# has no number to speak of.
file(SHA256 ${llama_library} llama_hash)
if(EXISTS ${llama_config})
  file(STRINGS ${llama_config} llama_number REGEX "LLAMA_BUILD_NUMBER")
endif()
if(llama_record MATCHES "llama\\.cpp-([0-9]+)-" OR llama_number MATCHES " ([0-9][0-9][0-9][0-9]+)")
  set(LLAMA_VERSION b${CMAKE_MATCH_1})
else()
  string(SUBSTRING ${llama_hash} 0 7 LLAMA_VERSION)
  string(PREPEND LLAMA_VERSION unnumbered-)
endif()

# Sets `result` to whether the C expression compiles. The answer is not kept, since the checkout may move on.
function(llama_compiles result expression)
  set(CMAKE_TRY_COMPILE_TARGET_TYPE STATIC_LIBRARY)
  try_compile(compiles SOURCE_FROM_CONTENT probe.c "#include <llama.h>\nunsigned long size = sizeof(${expression});\n"
    CMAKE_FLAGS "-DINCLUDE_DIRECTORIES=${LLAMA_HEADERS}" NO_CACHE)
  set(${result} ${compiles} PARENT_SCOPE)
endfunction()

function(probe_llama feature expression)
  llama_compiles(found "${expression}")
  if(found)
    target_compile_definitions(dependencies INTERFACE ${feature})
  endif()
endfunction()

llama_compiles(llama_is_recent "LLAMA_CONTEXT_TYPE_MTP + GGML_OP_GATED_DELTA_NET")
if(NOT llama_is_recent)
  message(FATAL_ERROR "The llama.cpp in ${LLAMA_LIBRARIES} is too old. snug needs build 9222, of May 2026, or a later one.")
endif()
probe_llama(LLAMA_HAS_LOAD_MODE "llama_model_default_params().load_mode")
probe_llama(LLAMA_HAS_OUTPUT_LIMIT "llama_context_default_params().n_outputs_max")
probe_llama(GGML_HAS_DELTA_NET_SNAPSHOTS "ggml_gated_delta_net(0, 0, 0, 0, 0, 0, 0, 1)")
probe_llama(GGML_HAS_DSV4 "GGML_OP_DSV4_HC_COMB")
