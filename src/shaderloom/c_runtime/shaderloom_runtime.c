/* The runtime is this one unit, so that only the public names reach a linker. */
#if !defined(_POSIX_C_SOURCE) && !defined(__APPLE__)
#define _POSIX_C_SOURCE 200809L /* for fseeko */
#endif
#if !defined(_FILE_OFFSET_BITS) && !defined(__ANDROID__)
#define _FILE_OFFSET_BITS 64
#endif
#ifndef VK_NO_PROTOTYPES
#define VK_NO_PROTOTYPES
#endif

#include <ctype.h>
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <vulkan/vulkan_core.h>

#ifdef _WIN32
#define WIN32_LEAN_AND_MEAN
#include <windows.h>
#define dlopen(name, flags) (void *)LoadLibraryA(name)
#define dlclose(library) FreeLibrary((HMODULE)(library))
#define dlsym(library, name) (uintptr_t)GetProcAddress((HMODULE)(library), name)
#define rename(from, to) !MoveFileExA(from, to, MOVEFILE_REPLACE_EXISTING)
#undef fseeko
#undef ftello
#define fseeko _fseeki64
#define ftello _ftelli64
#else
#include <dlfcn.h>
#endif

// clang-format off
#include "shaderloom_runtime.h"
#include "sl_tables.h"
#include "sl_description.h"
#include "sl_types.h"
#include "sl_host.h"
#include "sl_capabilities.h"
#include "sl_formulas.h"
#include "sl_commands.h"
#include "sl_tensors.h"
#include "sl_pipelines.h"
#include "sl_dispatch.h"
#include "sl_file.h"
#include "sl_steps.h"
#include "sl_kernels.h"
#include "sl_programs.h"
#include "sl_device.h"
