# Adds the text under data/ to library_sources. The build runs this file again as a script, which writes the table.

if(CMAKE_SCRIPT_MODE_FILE)
  set(table "")
  foreach(name ${NAMES})
    file(READ ${FOLDER}/${name} bytes HEX)
    string(REGEX REPLACE "(..)" "\\\\x\\1" bytes "${bytes}")
    string(APPEND table "    {\"${name}\", \"${bytes}\"},\n")
  endforeach()
  file(WRITE ${OUTPUT} "#include \"panel/built_in.h\"\n\nconst built_in_file BUILT_IN_FILES[] = {\n${table}    {0},\n};\n")
  return()
endif()

set(data_folder ${PROJECT_SOURCE_DIR}/data)
file(GLOB data_names CONFIGURE_DEPENDS RELATIVE ${data_folder} ${data_folder}/*/*/*.txt ${data_folder}/*/*/*.jsonl)
list(SORT data_names)
list(TRANSFORM data_names PREPEND ${data_folder}/ OUTPUT_VARIABLE data_files)
set(data_table ${PROJECT_BINARY_DIR}/generated/built_in_text.c)
add_custom_command(OUTPUT ${data_table}
  COMMAND ${CMAKE_COMMAND} -DFOLDER=${data_folder} "-DNAMES=${data_names}" -DOUTPUT=${data_table}
    -P ${CMAKE_CURRENT_LIST_FILE}
  DEPENDS ${data_files} ${CMAKE_CURRENT_LIST_FILE}
  COMMENT "Embedding the text under data/"
  VERBATIM)
list(APPEND library_sources ${data_table})
