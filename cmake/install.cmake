# What `cmake --install` copies. Nothing installed names its prefix, which may therefore be chosen last.

# Libraries within the checkout go with it, so scripts/install.sh puts their twins in lib/snug/env. Any others stay
# where they were found.
cmake_path(IS_PREFIX PROJECT_SOURCE_DIR "${LLAMA_PREFIX}" NORMALIZE libraries_are_private)
if(libraries_are_private)
  set_target_properties(libsnug PROPERTIES INSTALL_RPATH "$ORIGIN/snug/env/lib")
else()
  set_target_properties(libsnug PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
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
