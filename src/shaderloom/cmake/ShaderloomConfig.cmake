# find_package(Shaderloom) gives a function and a target:
#
#   shaderloom_add_library(<name> [PROJECT <folder>] [PREFIX <prefix>] [ONLY <glob>...]
#                          [TARGET <profile>...] [COMPILER <path>] [VALIDATE])
#
# It adds a static library that holds a kernel project, or else the standard library. Targets that
# link to it can include "<prefix>.h". The prefix is <name> unless one is given.
#
#   Shaderloom::runtime
#
# The C runtime, which is built only if something links to it. It needs the Vulkan headers, and
# neither the loader nor the shaderloom command.

if(CMAKE_VERSION VERSION_LESS 3.20)
  message(FATAL_ERROR "shaderloom needs CMake 3.20 or newer, for depfiles.")
endif()

# A list is allowed, such as "python3;-m;shaderloom".
if(NOT SHADERLOOM_COMMAND)
  find_program(SHADERLOOM_COMMAND shaderloom)
endif()

cmake_policy(PUSH)
cmake_policy(VERSION 3.20...3.31)

function(_shaderloom_add_runtime)
  cmake_path(GET CMAKE_CURRENT_FUNCTION_LIST_DIR PARENT_PATH package)
  # The package's own path may hold characters that mean something in a glob.
  string(REGEX REPLACE "([][*?])" "[\\1]" pattern "${package}")
  file(GLOB sources "${pattern}/c_runtime/*.[ch]")
  add_library(shaderloom_runtime STATIC EXCLUDE_FROM_ALL ${sources})
  add_library(Shaderloom::runtime ALIAS shaderloom_runtime)
  target_include_directories(shaderloom_runtime PUBLIC "$<BUILD_INTERFACE:${package}/c_runtime>")
  target_link_libraries(shaderloom_runtime PRIVATE ${CMAKE_DL_LIBS})
  set_target_properties(shaderloom_runtime PROPERTIES
    C_STANDARD 99 LINKER_LANGUAGE C POSITION_INDEPENDENT_CODE ON)

  # Where this finds nothing, the compiler may still know the headers.
  find_path(SHADERLOOM_VULKAN_INCLUDE_DIR vulkan/vulkan_core.h
    HINTS ${Vulkan_INCLUDE_DIR} ENV VULKAN_SDK
    PATH_SUFFIXES include Include
    DOC "The folder that holds vulkan/vulkan_core.h")
  if(SHADERLOOM_VULKAN_INCLUDE_DIR)
    target_include_directories(shaderloom_runtime SYSTEM PRIVATE "${SHADERLOOM_VULKAN_INCLUDE_DIR}")
  endif()
endfunction()

if(NOT CMAKE_C_COMPILER_LOADED)
  message(STATUS "shaderloom: for Shaderloom::runtime, add C to the languages in project()")
elseif(NOT TARGET Shaderloom::runtime)
  _shaderloom_add_runtime()
endif()

function(shaderloom_add_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "VALIDATE" "PROJECT;PREFIX;COMPILER" "ONLY;TARGET")
  if(arg_UNPARSED_ARGUMENTS OR arg_KEYWORDS_MISSING_VALUES)
    message(FATAL_ERROR "shaderloom_add_library cannot use: "
      "${arg_UNPARSED_ARGUMENTS} ${arg_KEYWORDS_MISSING_VALUES}")
  endif()
  if(NOT CMAKE_C_COMPILER_LOADED)
    message(FATAL_ERROR "shaderloom_add_library needs C among the project's languages.")
  endif()
  if(NOT SHADERLOOM_COMMAND)
    message(FATAL_ERROR "shaderloom_add_library needs shaderloom on PATH, or SHADERLOOM_COMMAND.")
  endif()
  if(NOT arg_PREFIX)
    string(MAKE_C_IDENTIFIER "${name}" arg_PREFIX)
  endif()

  set(out "${CMAKE_CURRENT_BINARY_DIR}/${name}.shaderloom")
  set(stem "${out}/${arg_PREFIX}")
  set(options "--out=${out}" --emit=c "--prefix=${arg_PREFIX}" "--depfile=${stem}.d")
  if(arg_PROJECT)
    cmake_path(ABSOLUTE_PATH arg_PROJECT NORMALIZE)
    list(PREPEND options "${arg_PROJECT}")
  endif()
  foreach(glob IN LISTS arg_ONLY)
    list(APPEND options "--only=${glob}")
  endforeach()
  foreach(profile IN LISTS arg_TARGET)
    # A bare name that is no file is a profile of the package, such as android-2022.
    cmake_path(ABSOLUTE_PATH profile NORMALIZE OUTPUT_VARIABLE file)
    if(EXISTS "${file}" OR profile MATCHES "/|[.]json$")
      set(profile "${file}")
    endif()
    list(APPEND options "--target=${profile}")
  endforeach()
  if(arg_COMPILER)
    list(APPEND options "--compiler=${arg_COMPILER}")
  endif()
  if(arg_VALIDATE)
    list(APPEND options --validate)
  endif()

  # The header is rewritten only when it changes, so what includes it is not compiled for nothing.
  add_custom_command(
    OUTPUT "${stem}.c"
    BYPRODUCTS "${stem}.h"
    COMMAND ${SHADERLOOM_COMMAND} build ${options}
    DEPFILE "${stem}.d"
    COMMENT "Building the kernels of ${name}"
    VERBATIM)
  add_library(${name} STATIC "${stem}.c")
  target_include_directories(${name} PUBLIC "$<BUILD_INTERFACE:${out}>")
  target_compile_features(${name} PRIVATE c_std_99)
  set_target_properties(${name} PROPERTIES POSITION_INDEPENDENT_CODE ON)
endfunction()

cmake_policy(POP)
