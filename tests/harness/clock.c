/* For LD_PRELOAD: shifts the clocks by the seconds in the file that SHIFTED_CLOCK names, or stops one. */
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

static const volatile struct {
    int64_t wall;
    int64_t steady;
    int64_t suspended;
    int64_t stopped; /* unless 0, the steady clock stands at these nanoseconds, and is shifted from there */
} * shift;

__attribute__((constructor)) static void map_shift(void)
{
    const char *path = getenv("SHIFTED_CLOCK");
    int fd = path ? open(path, O_RDONLY) : -1;

    shift = mmap(NULL, sizeof *shift, PROT_READ, MAP_SHARED, fd, 0);
    if (shift == MAP_FAILED)
        abort();
    close(fd);
}

int clock_gettime(clockid_t clock, struct timespec *now)
{
    int result = (int)syscall(SYS_clock_gettime, clock, now);

    if (shift && (clock == CLOCK_REALTIME || clock == CLOCK_REALTIME_COARSE))
        now->tv_sec += shift->wall;
    if (shift && (clock == CLOCK_MONOTONIC || clock == CLOCK_MONOTONIC_COARSE)) {
        int64_t stopped = shift->stopped;
        if (stopped)
            *now = (struct timespec){stopped / 1000000000, stopped % 1000000000};
        now->tv_sec += shift->steady;
    }
    if (shift && clock == CLOCK_BOOTTIME)
        now->tv_sec += shift->suspended;
    return result;
}

int gettimeofday(struct timeval *restrict now, void *restrict zone __attribute__((unused)))
{
    struct timespec exact;
    int result = clock_gettime(CLOCK_REALTIME, &exact);

    *now = (struct timeval){exact.tv_sec, exact.tv_nsec / 1000};
    return result;
}

time_t time(time_t *out)
{
    struct timespec now;

    clock_gettime(CLOCK_REALTIME, &now);
    if (out)
        *out = now.tv_sec;
    return now.tv_sec;
}
