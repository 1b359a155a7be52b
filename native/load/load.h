/* gpuslice-load: a GPU tenant for probes, tests and benchmarks. It prints one JSON object a line.
 * It finds the driver at run time and carries its kernels as PTX, so it runs on any NVIDIA card. */
#pragma once
#include "driver_api.h"

#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define MIB ((size_t)1 << 20)
enum { EXIT_UNSUPPORTED = 3 };

struct options {
    double seconds, report_seconds;
    unsigned kernel_us, sync_every, period_us, device, kernels, steps, give_up_us, stack_bytes, pause_us;
    size_t bytes, block_bytes;
    bool graph, thread, fork;
    const char *release, *requests;
};

/* driver.c */
void open_driver(void);
void *find_optional(const char *name);
void *find(const char *name);
const char *error_name(CUresult result);
void must(const char *call, CUresult result);
__attribute__((noreturn, format(printf, 2, 3))) void fail(int status, const char *format, ...);
double seconds_on(clockid_t clock);
static inline double now(void) { return seconds_on(CLOCK_MONOTONIC); }
void sleep_for(double seconds);
CUcontext use_device(CUdevice device);
CUstream new_stream(void);
CUevent new_event(unsigned flags);

/* Through the header's own prototype, so that the compiler checks each call. */
#define CALL(name, ...)                        \
    ({                                         \
        static __typeof__(&name) function;     \
        if (!function) function = find(#name); \
        function(__VA_ARGS__);                 \
    })
#define MUST(name, ...) must(#name, CALL(name, __VA_ARGS__))

/* kernels.c. A word is 32 bits of host memory that the device can read and write. */
struct word {
    volatile uint32_t *on_host;
    CUdeviceptr on_device;
};
extern const char PTX[];
void load_kernels(void);
struct word new_word(void);
void launch_spin(CUstream stream, unsigned microseconds);
void launch_wait(CUstream stream, struct word word, unsigned give_up_us);
void launch_set(CUstream stream, struct word word);
void warm_up(CUstream stream, struct word word);

/* The commands. */
void info(struct options options), allocate(struct options options), fill(struct options options);
void spin(struct options options), steps(struct options options), capture(struct options options);
void fork_children(struct options options), time_launches(struct options options);
void time_kernels(struct options options), count_queue(struct options options);
void time_markers(struct options options), time_copies(struct options options);
void watch_pool(struct options options), serve(struct options options);
