/* Goes in front of Mesa's shims, which print a line for each harmless request that they lack. */

#include "libc.h"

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
