// Preloaded into Python, it adds up the CPU time that threads spend holding the GIL.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <time.h>
static __thread long taken_at;
static long held;
static long now(void) { struct timespec t; clock_gettime(CLOCK_THREAD_CPUTIME_ID, &t); return t.tv_sec * 1000000000L + t.tv_nsec; }
void *PyEval_SaveThread(void) {
  static void *(*real)(void);
  if (!real) real = dlsym(RTLD_NEXT, "PyEval_SaveThread");
  held += now() - taken_at;  /* the GIL guards it */
  return real();
}
void PyEval_RestoreThread(void *state) {
  static void (*real)(void *);
  if (!real) real = dlsym(RTLD_NEXT, "PyEval_RestoreThread");
  real(state);
  taken_at = now();
}
long gil_held_ns(void) { return held; }
