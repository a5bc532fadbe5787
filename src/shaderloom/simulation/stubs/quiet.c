/* Goes in front of Mesa's shims, and keeps harmless complaints off stderr. */

#include "libc.h"

/* libdrm complains where the host has no table of AMD's product names, so it gets an empty one. */
void *fopen64(const char *path, const char *mode)
{
    static void *(*next)(const char *, const char *);

    if (!next)
        next = (void *(*)(const char *, const char *))dlsym(RTLD_NEXT, "fopen64");
    return next(strcmp(path, "/usr/share/libdrm/amdgpu.ids") ? path : "/dev/null", mode);
}

/* The shims print a line for each request that they lack. */
int ioctl(int fd, u64 request, void *argument)
{
    static void **stream, *loud, *silent;
    int result;

    if (!is_drm_request(request))
        return next_ioctl(fd, request, argument);
    if (!silent) {
        stream = dlsym(RTLD_DEFAULT, "stderr");
        loud = *stream;
        silent = fopen("/dev/null", "we");
    }
    *stream = silent ? silent : loud;
    result = next_ioctl(fd, request, argument);
    *stream = loud;
    return result;
}
