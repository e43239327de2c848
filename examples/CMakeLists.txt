set(TORCH_DIR ${FUSESERVE_TORCH_DIR})
add_subdirectory(custom_op)
