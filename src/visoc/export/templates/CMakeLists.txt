cmake_minimum_required(VERSION 3.13)
project($name C)

# Use add_subdirectory on this folder, and link to $name.
add_library($name STATIC $name.o)
set_target_properties($name PROPERTIES LINKER_LANGUAGE C)
target_include_directories($name PUBLIC $${CMAKE_CURRENT_SOURCE_DIR})

add_executable(${name}_example example.c)
set_target_properties(${name}_example PROPERTIES C_STANDARD 99)
target_link_libraries(${name}_example $name)
