add_subdirectory(ops)
add_subdirectory(server)
add_subdirectory(executor)
add_subdirectory(client)
