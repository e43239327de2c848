# What `pip install` builds: the ops library, and a note of the torch that it was built with.

execute_process(
  COMMAND ${FUSESERVE_PYTHON} -c "import importlib.metadata as m; print(m.version('torch'))"
  OUTPUT_FILE ${PROJECT_BINARY_DIR}/torch_version.txt COMMAND_ERROR_IS_FATAL ANY)
# It needs no search path: the package imports torch first, which loads all that it links to.
install(TARGETS fuseserve_ops LIBRARY DESTINATION fuseserve/lib)
install(FILES ${PROJECT_BINARY_DIR}/torch_version.txt DESTINATION fuseserve/lib)
