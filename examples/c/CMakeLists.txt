cmake_minimum_required(VERSION 3.20)
project(scale LANGUAGES C)

find_package(Shaderloom REQUIRED)

shaderloom_add_library(kernels PROJECT kernels)

add_executable(scale main.c)
target_compile_features(scale PRIVATE c_std_99)
target_link_libraries(scale PRIVATE kernels Shaderloom::runtime)
