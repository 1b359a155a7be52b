/* gpuslice-load: a GPU tenant for probes, tests and benchmarks. It prints one JSON object a line.
 * It finds the driver at run time and carries its kernel as PTX, so it runs on any NVIDIA card. */
#include "driver_api.h"

#include <dlfcn.h>
#include <getopt.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

static const char USAGE[] =
    "usage: gpuslice-load info\n"
    "       gpuslice-load alloc BYTES\n"
    "       gpuslice-load spin [--seconds 10] [--kernel-us 1000] [--sync-every 20] [--period-us 0]\n"
    "                          [--graph] [--device 0] [--report-seconds 1]\n"
    "spin waits for the GPU after every --sync-every kernels (0: never). With --period-us, such\n"
    "batches start at that interval.\n";

/* The timer runs on while another context has the card, so a jump of 100 us or more is not counted. */
static const char SPIN_PTX[] = ".version 6.0\n.target sm_30\n.address_size 64\n"
                               ".visible .entry spin(.param .u32 microseconds) {\n"
                               "  .reg .pred %p; .reg .u32 %us; .reg .u64 %due, %done, %last, %now, %step;\n"
                               "  ld.param.u32 %us, [microseconds];\n"
                               "  mul.wide.u32 %due, %us, 1000;\n"
                               "  mov.u64 %done, 0;\n"
                               "  mov.u64 %last, %globaltimer;\n"
                               "AGAIN:\n"
                               "  mov.u64 %now, %globaltimer;\n"
                               "  sub.u64 %step, %now, %last;\n"
                               "  mov.u64 %last, %now;\n"
                               "  setp.lt.u64 %p, %step, 100000;\n"
                               "  @%p add.u64 %done, %done, %step;\n"
                               "  setp.lt.u64 %p, %done, %due;\n"
                               "  @%p bra AGAIN;\n"
                               "  ret;\n"
                               "}\n";

struct load {
    double seconds, report_seconds;
    unsigned kernel_us, sync_every, period_us, device;
    bool graph;
};

static void *driver;

static void *find(const char *name) {
    void *function = dlsym(driver, name);
    if (!function) fprintf(stderr, "gpuslice-load: the driver has no %s; it is too old\n", name), exit(1);
    return function;
}

#define CALL(name, ...) ((__typeof__(&name))find(#name))(__VA_ARGS__)
#define MUST(name, ...) must(#name, CALL(name, __VA_ARGS__))

static const char *error_name(CUresult result) {
    const char *name = NULL;
    CALL(cuGetErrorName, result, &name);
    return name ? name : "an unknown error";
}

static void must(const char *call, CUresult result) {
    if (result != CUDA_SUCCESS)
        fprintf(stderr, "gpuslice-load: %s gave %s\n", call, error_name(result)), exit(1);
}

static double seconds_on(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

static void use_device(CUdevice device) {
    CUcontext context;
    MUST(cuDevicePrimaryCtxRetain, &context, device);
    MUST(cuCtxSetCurrent, context);
}

static void info(void) {
    int count;
    MUST(cuDeviceGetCount, &count);
    printf("{\"gpus\": [");
    for (CUdevice device = 0; device < count; device++) {
        CUuuid uuid;
        size_t free, total;
        use_device(device);
        MUST(cuDeviceGetUuid, &uuid, device);
        MUST(cuMemGetInfo_v2, &free, &total);
        printf("%s{\"uuid\": \"GPU", device ? ", " : "");
        for (int byte = 0; byte < 16; byte++)
            printf("%s%02x", byte <= 10 && byte % 2 == 0 && byte != 2 ? "-" : "",
                   (unsigned char)uuid.bytes[byte]);
        printf("\", \"total_bytes\": %zu, \"free_bytes\": %zu}", total, free);
    }
    printf("]}\n");
}

static void allocate(size_t bytes) {
    CUdeviceptr address;
    use_device(0);
    printf("{\"bytes\": %zu, \"result\": \"%s\"}\n", bytes, error_name(CALL(cuMemAlloc_v2, &address, bytes)));
}

static void spin(struct load load) {
    CUmodule module;
    CUfunction kernel;
    CUstream stream;
    CUgraph graph;
    CUgraphExec executable = NULL;
    void *arguments[] = {&load.kernel_us};
    use_device(load.device);
    MUST(cuModuleLoadData, &module, SPIN_PTX);
    MUST(cuModuleGetFunction, &kernel, module, "spin");
    MUST(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
    if (load.graph) {
        MUST(cuStreamBeginCapture_v2, stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
        MUST(cuLaunchKernel, kernel, 1, 1, 1, 1, 1, 1, 0, stream, arguments, NULL);
        MUST(cuStreamEndCapture, stream, &graph);
        MUST(cuGraphInstantiateWithFlags, &executable, graph, 0);
    }
    double start = seconds_on(CLOCK_MONOTONIC), reported = 0, elapsed = 0;
    for (unsigned long long kernels = 0, batches = 0; elapsed < load.seconds;) {
        double batch_start = seconds_on(CLOCK_MONOTONIC);
        do {
            if (executable)
                MUST(cuGraphLaunch, executable, stream);
            else
                MUST(cuLaunchKernel, kernel, 1, 1, 1, 1, 1, 1, 0, stream, arguments, NULL);
        } while (++kernels % (load.sync_every ? load.sync_every : 1));
        if (load.sync_every) MUST(cuStreamSynchronize, stream);
        elapsed = seconds_on(CLOCK_MONOTONIC) - start;
        if (elapsed - reported >= load.report_seconds || elapsed >= load.seconds) {
            printf("{\"time\": %.6f, \"elapsed\": %.6f, \"work_seconds\": %.6f, \"batch_seconds\": %.6f}\n",
                   seconds_on(CLOCK_REALTIME), elapsed, kernels * (load.kernel_us / 1e6),
                   start + elapsed - batch_start);
            fflush(stdout);
            reported = elapsed;
        }
        double pause = ++batches * (load.period_us / 1e6) - elapsed;
        if (pause > 0) nanosleep(&(struct timespec){pause, (pause - (time_t)pause) * 1e9}, NULL);
    }
}

static double figure(const char *text, double most) {
    char *end;
    double value = strtod(text, &end);
    if (end != text && !*end && value >= 0 && value <= most) return value;
    fprintf(stderr, "gpuslice-load: write a plain number from 0 to %.0f, not '%s'\n", most, text);
    exit(2);
}

static bool read_load(int count, char **words, struct load *load) {
    static const struct option options[] = {{"seconds", 1, 0, 's'},   {"report-seconds", 1, 0, 'r'},
                                            {"kernel-us", 1, 0, 'k'}, {"sync-every", 1, 0, 'n'},
                                            {"period-us", 1, 0, 'p'}, {"device", 1, 0, 'd'},
                                            {"graph", 0, 0, 'g'},     {0}};
    for (int option; (option = getopt_long(count, words, "", options, NULL)) != -1;) {
        switch (option) {
        case 's': load->seconds = figure(optarg, 1e9); break;
        case 'r': load->report_seconds = figure(optarg, 1e9); break;
        case 'k': load->kernel_us = figure(optarg, 1e9); break;
        case 'n': load->sync_every = figure(optarg, 1e9); break;
        case 'p': load->period_us = figure(optarg, 1e9); break;
        case 'd': load->device = figure(optarg, 1024); break;
        case 'g': load->graph = true; break;
        default: return false;
        }
    }
    return optind == count;
}

static void open_driver(void) {
    driver = dlopen("libcuda.so.1", RTLD_NOW);
    if (!driver) fprintf(stderr, "gpuslice-load: no NVIDIA driver: %s\n", dlerror()), exit(1);
    MUST(cuInit, 0);
}

int main(int count, char **words) {
    struct load load = {.seconds = 10, .report_seconds = 1, .kernel_us = 1000, .sync_every = 20};
    const char *command = count > 1 ? words[1] : "";
    if (strcmp(command, "info") == 0 && count == 2) {
        open_driver();
        info();
    } else if (strcmp(command, "alloc") == 0 && count == 3) {
        size_t bytes = figure(words[2], 1e15);
        open_driver();
        allocate(bytes);
    } else if (strcmp(command, "spin") == 0 && read_load(count - 1, words + 1, &load)) {
        open_driver();
        spin(load);
    } else {
        return fputs(USAGE, stderr), 2;
    }
    return 0;
}
