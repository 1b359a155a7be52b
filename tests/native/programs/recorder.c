/* Stands as libcuda.so.1, prints what a runtime looks up, and passes it on to the library in $RECORDED. */
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void *recorded(const char *name) { return dlsym(dlopen(getenv("RECORDED"), RTLD_NOW), name); }

int cuDriverGetVersion(int *version) { return ((int (*)(int *))recorded("cuDriverGetVersion"))(version); }
int cuGetProcAddress(const char *name, void **function, int version, uint64_t flags);

int cuGetProcAddress_v2(const char *name, void **function, int version, uint64_t flags, int *status) {
    printf("[\"%s\", %d, %d]\n", name, version, (int)flags);
    int result = ((__typeof__(&cuGetProcAddress_v2))recorded("cuGetProcAddress_v2"))(name, function, version,
                                                                                     flags, status);
    if (strcmp(name, "cuGetProcAddress") == 0)
        *function = version < 12000 ? (void *)cuGetProcAddress : (void *)cuGetProcAddress_v2;
    return result;
}

int cuGetProcAddress(const char *name, void **function, int version, uint64_t flags) {
    return cuGetProcAddress_v2(name, function, version, flags, NULL);
}
