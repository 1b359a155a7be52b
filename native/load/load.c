/* The command line. */
#include "load.h"

#include <getopt.h>

static const char USAGE[] =
    "usage: gpuslice-load info\n"
    "       gpuslice-load alloc BYTES\n"
    "       gpuslice-load spin [--seconds 10] [--kernel-us 1000] [--sync-every 20] [--period-us 0]\n"
    "                          [--graph] [--device 0] [--report-seconds 1]\n"
    "spin waits for the GPU after every --sync-every kernels (0: never). With --period-us, such\n"
    "batches start at that interval. Commands that begin with _ belong to `gpuslice selftest`.\n";

static void print_ptx(struct options options) { (void)options, fputs(PTX, stdout); }

static const struct command {
    const char *name;
    void (*run)(struct options);
} commands[] = {{"spin", spin},
                {"_fill", fill},
                {"_steps", steps},
                {"_serve", serve},
                {"_capture", capture},
                {"_fork", fork_children},
                {"_launches", time_launches},
                {"_kernels", time_kernels},
                {"_queue", count_queue},
                {"_markers", time_markers},
                {"_copies", time_copies},
                {"_pool", watch_pool},
                {"_ptx", print_ptx},
                {0}};

static double figure(const char *text, double most) {
    char *end;
    double value = strtod(text, &end);
    if (end != text && !*end && value >= 0 && value <= most) return value;
    fail(2, "write a plain number from 0 to %.0f, not '%s'", most, text);
}

static bool read_options(int count, char **words, struct options *options, bool of_selftest) {
    /* Those of spin come last and stand alone, so that their abbreviations stay unambiguous. */
    enum { SELFTEST_OPTIONS = 11 };
    static const struct option known[] = {{"block-bytes", 1, 0, 'b'},
                                          {"kernels", 1, 0, 'K'},
                                          {"steps", 1, 0, 'S'},
                                          {"give-up-us", 1, 0, 'G'},
                                          {"bytes", 1, 0, 'B'},
                                          {"stack-bytes", 1, 0, 'L'},
                                          {"release", 1, 0, 'R'},
                                          {"requests", 1, 0, 'Q'},
                                          {"pause-us", 1, 0, 'P'},
                                          {"thread", 0, 0, 'T'},
                                          {"fork", 0, 0, 'F'},
                                          {"seconds", 1, 0, 's'},
                                          {"report-seconds", 1, 0, 'r'},
                                          {"kernel-us", 1, 0, 'k'},
                                          {"sync-every", 1, 0, 'n'},
                                          {"period-us", 1, 0, 'p'},
                                          {"device", 1, 0, 'd'},
                                          {"graph", 0, 0, 'g'},
                                          {0}};
    const struct option *allowed = of_selftest ? known : known + SELFTEST_OPTIONS;
    for (int option; (option = getopt_long(count, words, "", allowed, NULL)) != -1;) {
        switch (option) {
        case 's': options->seconds = figure(optarg, 1e9); break;
        case 'r': options->report_seconds = figure(optarg, 1e9); break;
        case 'k': options->kernel_us = figure(optarg, 1e9); break;
        case 'n': options->sync_every = figure(optarg, 1e9); break;
        case 'p': options->period_us = figure(optarg, 1e9); break;
        case 'd': options->device = figure(optarg, 1024); break;
        case 'g': options->graph = true; break;
        case 'K': options->kernels = figure(optarg, 1e6); break;
        case 'S': options->steps = figure(optarg, 1e9); break;
        case 'G': options->give_up_us = figure(optarg, 6e7); break;
        case 'B': options->bytes = figure(optarg, 1e15); break;
        case 'b': options->block_bytes = figure(optarg, 1e15); break;
        case 'L': options->stack_bytes = figure(optarg, 1e9); break;
        case 'R': options->release = optarg; break;
        case 'Q': options->requests = optarg; break;
        case 'P': options->pause_us = figure(optarg, 1e9); break;
        case 'T': options->thread = true; break;
        case 'F': options->fork = true; break;
        default: return false;
        }
    }
    return optind == count;
}

int main(int count, char **words) {
    struct options options = {.seconds = 10,
                              .report_seconds = 1,
                              .kernel_us = 1000,
                              .sync_every = 20,
                              .kernels = 50,
                              .steps = 10,
                              .give_up_us = 2000000,
                              .release = "host"};
    const char *name = count > 1 ? words[1] : "";
    const struct command *command = commands;
    while (command->name && strcmp(command->name, name) != 0) command++;
    if (strcmp(name, "info") == 0 && count == 2) {
        info(options);
    } else if (strcmp(name, "alloc") == 0 && count == 3) {
        options.bytes = figure(words[2], 1e15);
        allocate(options);
    } else if (command->name && read_options(count - 1, words + 1, &options, *name == '_')) {
        command->run(options);
    } else {
        return fputs(USAGE, stderr), 2;
    }
    return 0;
}
