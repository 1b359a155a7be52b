/* A program that never uses a GPU. Prints "plain" if dlsym works and its umask and signals are as it got
 * them. */
#include <dlfcn.h>
#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>

int main(void) {
    for (int number = SIGUSR1; number <= SIGUSR2; number++)
        if (signal(number, SIG_DFL) != SIG_DFL) return 1;
#ifndef STATIC
    if (!dlsym(RTLD_DEFAULT, "printf") || dlsym(RTLD_DEFAULT, "cuMemAlloc_v2")) return 2;
#endif
    return umask(0) == 0 || puts("plain") < 0;
}
