/* Preloaded into a broker, so that it tells the time as clock.py does.
 *
 * libfaketime can follow a clock that another process steps only by reading a file at every
 * call, and Erlang asks for the time far too often for that. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

#define SECOND 1000000000

static volatile struct { int64_t skipped, epoch, slowdown; } *shared;
static int (*real_gettime)(clockid_t, struct timespec *);

__attribute__((constructor)) static void attach(void) {
  int file = open(getenv("STEPPED_CLOCK"), O_RDONLY);
  void *mapped = mmap(NULL, sizeof *shared, PROT_READ, MAP_SHARED, file, 0);
  if (mapped == MAP_FAILED) abort();
  close(file);
  real_gettime = dlsym(RTLD_NEXT, "clock_gettime");
  shared = mapped;
}

int clock_gettime(clockid_t id, struct timespec *time) {
  /* Other libraries' constructors may ask before ours has run. */
  if (!shared) return syscall(SYS_clock_gettime, id, time);
  int is_wall = id == CLOCK_REALTIME || id == CLOCK_REALTIME_COARSE;
  int is_monotonic = id == CLOCK_MONOTONIC || id == CLOCK_MONOTONIC_COARSE ||
                     id == CLOCK_MONOTONIC_RAW || id == CLOCK_BOOTTIME;
  if (!is_wall && !is_monotonic) return real_gettime(id, time);
  real_gettime(CLOCK_MONOTONIC, time);
  int64_t now = (time->tv_sec * SECOND + time->tv_nsec) / shared->slowdown + shared->skipped;
  if (is_wall) now += shared->epoch;
  *time = (struct timespec){now / SECOND, now % SECOND};
  return 0;
}

int gettimeofday(struct timeval *restrict time, void *restrict zone) {
  struct timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  *time = (struct timeval){now.tv_sec, now.tv_nsec / 1000};
  return 0;
}

time_t time(time_t *also) {
  struct timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  if (also) *also = now.tv_sec;
  return now.tv_sec;
}
