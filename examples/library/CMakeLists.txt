cmake_minimum_required(VERSION 3.20)
project(lift LANGUAGES C)

find_package(espalier 0.1 REQUIRED)
add_executable(lift main.c lift.c soft_clip.c)
target_link_libraries(lift PRIVATE espalier::espalier m)
