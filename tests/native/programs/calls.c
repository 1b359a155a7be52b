/* calls launch|allocate COUNT [LIVE_BLOCKS]: prints the calling thread's CPU nanoseconds for each call or
 * pair. The kernel takes no time, so what is left is the cost of getting to the driver. */
#include <cuda.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return time.tv_sec * 1e9 + time.tv_nsec;
}

static int repeat(char what, CUfunction kernel, long count) {
    CUdeviceptr address;
    for (long done = 0; done < count; done++) {
        if (what == 'l' && cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, NULL, NULL, NULL)) return 1;
        if (what == 'a' && (cuMemAlloc(&address, 4096) || cuMemFree(address))) return 1;
    }
    return 0;
}

int main(int count, char **words) {
    CUcontext context;
    CUmodule module;
    CUfunction kernel;
    CUdeviceptr address;
    if (count < 3 || cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context)) return 1;
    if (cuModuleLoadData(&module, "") || cuModuleGetFunction(&kernel, module, "nothing")) return 1;
    for (long live = count > 3 ? atol(words[3]) : 0; live > 0; live--)
        if (cuMemAlloc(&address, 512)) return 1;
    long calls = atol(words[2]);
    if (repeat(words[1][0], kernel, calls)) return 1; /* to warm up */
    double start = now();
    getppid(); /* marks the measured part in a trace of system calls */
    if (repeat(words[1][0], kernel, calls)) return 1;
    getppid();
    printf("%.2f\n", (now() - start) / calls);
    return 0;
}
