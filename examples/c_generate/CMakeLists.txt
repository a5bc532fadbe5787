cmake_minimum_required(VERSION 3.20)
project(generate LANGUAGES C)

find_package(Shaderloom REQUIRED)

add_executable(generate main.c)
target_compile_features(generate PRIVATE c_std_99)
target_link_libraries(generate PRIVATE Shaderloom::runtime)
