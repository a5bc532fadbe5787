/* The little of the C library that the stubs use, so that they compile with no headers. */

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long u64;

#define NULL ((void *)0)
#define RTLD_DEFAULT ((void *)0)
#define RTLD_NEXT ((void *)-1)
#define EINVAL 22
#define ETIME 62
#define CLOCK_MONOTONIC 1

int *__errno_location(void);
int clock_gettime(int clock, long time[2]);
void *dlsym(void *library, const char *name);
void *fopen(const char *path, const char *mode);
char *getenv(const char *name);
void *memcpy(void *to, const void *from, u64 size);
void *memset(void *to, int byte, u64 size);
int pthread_mutex_lock(void *mutex);
int pthread_mutex_unlock(void *mutex);
int strcmp(const char *one, const char *other);
u64 strlen(const char *text);
u64 strtoul(const char *text, char **end, int base);
int usleep(u32 microseconds);

/* It is variadic, but Linux passes a third argument alike either way. */
int ioctl(int fd, u64 request, void *argument);

static int is_drm_request(u64 request)
{
    return (request >> 8 & 0xff) == 'd';
}

static int next_ioctl(int fd, u64 request, void *argument)
{
    static int (*next)(int, u64, void *);

    if (!next)
        next = (int (*)(int, u64, void *))dlsym(RTLD_NEXT, "ioctl");
    return next(fd, request, argument);
}
