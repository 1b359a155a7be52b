/* Another preloaded library, which finds the function that it wraps with RTLD_NEXT. */
#include <dlfcn.h>
#include <stdio.h>

int puts(const char *text) {
    int (*next)(const char *) = dlsym(RTLD_NEXT, "puts");
    if (next == puts || next != dlsym(RTLD_NEXT, "puts")) return -1;
    fputs("wrapped ", stdout);
    return next(text);
}
