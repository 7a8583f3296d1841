# What `cmake --install` copies. Nothing installed names its prefix, which may therefore be chosen last.

# build/env goes with the checkout, so scripts/install.sh puts its twin in lib/snug/env. Any other libraries stay where
# they were found.
file(REAL_PATH ${PROJECT_SOURCE_DIR} checkout)
file(REAL_PATH ${LLAMA_PREFIX} libraries)
set(own_libraries ${checkout}/build/env)
if(EXISTS ${own_libraries})
  file(REAL_PATH ${own_libraries} own_libraries)
endif()
cmake_path(IS_PREFIX checkout ${libraries} libraries_are_in_checkout)
if(libraries STREQUAL own_libraries)
  set_target_properties(libsnug PROPERTIES INSTALL_RPATH "$ORIGIN/snug/env/lib")
else()
  set_target_properties(libsnug PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  # That property skips folders within the project.
  if(libraries_are_in_checkout)
    set_target_properties(libsnug PROPERTIES INSTALL_RPATH ${libraries}/lib)
  endif()
endif()
set_target_properties(snug PROPERTIES INSTALL_RPATH "$ORIGIN/../lib")

add_custom_command(OUTPUT snug.1 COMMAND snug --man-page > snug.1 DEPENDS snug)
add_custom_target(man_page ALL DEPENDS snug.1)
configure_file(packaging/snug.pc.in snug.pc @ONLY)

install(TARGETS snug libsnug RUNTIME DESTINATION bin LIBRARY DESTINATION lib)
install(DIRECTORY include/ DESTINATION include)
install(FILES ${PROJECT_BINARY_DIR}/snug.pc DESTINATION lib/pkgconfig)
install(FILES ${PROJECT_BINARY_DIR}/snug.1 DESTINATION share/man/man1)
install(FILES packaging/completions/snug.bash DESTINATION share/bash-completion/completions RENAME snug)
install(FILES packaging/completions/_snug DESTINATION share/zsh/site-functions)
install(FILES packaging/completions/snug.fish DESTINATION share/fish/vendor_completions.d)
install(DIRECTORY docs examples DESTINATION share/doc/snug)
install(FILES CHANGELOG.md LICENSE DESTINATION share/doc/snug)
install(FILES README.md DESTINATION share/doc/snug OPTIONAL)
