/* The commands that keep the GPU busy in the ways that programs do. */
#include "load.h"

#include <signal.h>
#include <sys/time.h>
#include <sys/wait.h>

static void begin_capture(CUstream stream) {
    if (!find_optional("cuStreamBeginCapture_v2"))
        fail(EXIT_UNSUPPORTED, "this driver cannot capture graphs; that takes CUDA 10.1");
    MUST(cuStreamBeginCapture_v2, stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
}

/* The form that programs use today dates from CUDA 11.4. */
static CUgraphExec instantiate(CUgraph graph) {
    CUgraphExec executable;
    if (find_optional("cuGraphInstantiateWithFlags"))
        MUST(cuGraphInstantiateWithFlags, &executable, graph, 0);
    else
        MUST(cuGraphInstantiate, &executable, graph, NULL, NULL, 0);
    return executable;
}

void spin(struct options options) {
    CUgraph graph;
    CUgraphExec executable = NULL;
    open_driver();
    use_device(options.device);
    load_kernels();
    CUstream stream = new_stream();
    if (options.graph) {
        begin_capture(stream);
        launch_spin(stream, options.kernel_us);
        MUST(cuStreamEndCapture, stream, &graph);
        executable = instantiate(graph);
    }
    double start = now(), reported = 0, elapsed = 0;
    for (unsigned long long kernels = 0, batches = 0; elapsed < options.seconds;) {
        double batch_start = now();
        do {
            if (executable)
                MUST(cuGraphLaunch, executable, stream);
            else
                launch_spin(stream, options.kernel_us);
        } while (++kernels % (options.sync_every ? options.sync_every : 1));
        if (options.sync_every) MUST(cuStreamSynchronize, stream);
        elapsed = now() - start;
        if (elapsed - reported >= options.report_seconds || elapsed >= options.seconds) {
            printf("{\"time\": %.6f, \"elapsed\": %.6f, \"work_seconds\": %.6f, \"batch_seconds\": %.6f}\n",
                   seconds_on(CLOCK_REALTIME), elapsed, kernels * (options.kernel_us / 1e6),
                   start + elapsed - batch_start);
            fflush(stdout);
            reported = elapsed;
        }
        sleep_for(++batches * (options.period_us / 1e6) - elapsed);
    }
}

/* Each line of --requests has an arrival in seconds and a count of kernels. They are served one by one, and
 * timed from their arrival. The host pauses inside a request, as it does between a model's tokens. */
void serve(struct options options) {
    FILE *requests = fopen(options.requests ?: "", "r");
    if (!requests) fail(2, "cannot read --requests: %m");
    open_driver();
    use_device(options.device);
    load_kernels();
    CUstream stream = new_stream();
    launch_spin(stream, options.kernel_us);
    MUST(cuStreamSynchronize, stream);
    double start = now(), arrival;
    for (unsigned kernels; fscanf(requests, "%lf %u", &arrival, &kernels) == 2;) {
        sleep_for(start + arrival - now());
        double began = now();
        for (unsigned launched = 1; launched <= kernels; launched++) {
            launch_spin(stream, options.kernel_us);
            if (launched == kernels || !options.sync_every || launched % options.sync_every) continue;
            MUST(cuStreamSynchronize, stream);
            sleep_for(options.pause_us / 1e6);
        }
        MUST(cuStreamSynchronize, stream);
        double ended = now();
        printf("{\"time\": %.6f, \"seconds\": %.6f, \"served_seconds\": %.6f}\n", seconds_on(CLOCK_REALTIME),
               ended - start - arrival, ended - began);
        fflush(stdout);
    }
    fclose(requests);
}

static struct word awaited;

static void release_from_host(int signal_number) { (void)signal_number, *awaited.on_host = 1; }

/* A stream that waits for a value cannot give up as a kernel can, so a timer releases it. 0 cancels that. */
static void give_up_after(unsigned microseconds) {
    struct itimerval timer = {.it_value = {microseconds / 1000000, microseconds % 1000000}};
    setitimer(ITIMER_REAL, &timer, NULL);
}

static void wait_for_value(CUstream stream) {
    CUresult result = CUDA_ERROR_NOT_SUPPORTED;
    if (find_optional("cuStreamWaitValue32_v2"))
        result = CALL(cuStreamWaitValue32_v2, stream, awaited.on_device, 1, CU_STREAM_WAIT_VALUE_EQ);
    if (result == CUDA_ERROR_NOT_SUPPORTED) fail(EXIT_UNSUPPORTED, "this driver cannot wait for a value");
    must("cuStreamWaitValue32_v2", result);
}

/* As with an early receive: one stream waits for what comes only after the later kernels of another. */
void steps(struct options options) {
    bool by_host = strcmp(options.release, "host") == 0, by_launch = strcmp(options.release, "launch") == 0;
    if (!by_host && !by_launch && strcmp(options.release, "write") != 0)
        fail(2, "write --release host, launch or write, not '%s'", options.release);
    if (!options.give_up_us) fail(2, "--give-up-us must be at least 1");
    open_driver();
    use_device(options.device);
    load_kernels();
    CUstream waiting = new_stream(), working = new_stream();
    awaited = new_word();
    warm_up(waiting, awaited);
    warm_up(working, awaited);
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = release_from_host, .sa_flags = SA_RESTART}, NULL);
    for (unsigned step = 0; step < options.steps; step++) {
        double start = now();
        *awaited.on_host = 0;
        give_up_after(options.give_up_us);
        if (by_host)
            launch_wait(waiting, awaited, options.give_up_us);
        else
            wait_for_value(waiting), launch_spin(waiting, 1);
        for (unsigned kernel = 0; kernel < options.kernels; kernel++) launch_spin(working, options.kernel_us);
        if (by_host) MUST(cuStreamSynchronize, working);
        if (step == 0 && CALL(cuStreamQuery, waiting) == CUDA_SUCCESS &&
            now() - start < options.give_up_us / 2e6)
            fail(1, "the waiting stream did not wait");
        if (by_host)
            *awaited.on_host = 1;
        else if (by_launch)
            launch_set(working, awaited);
        else
            MUST(cuStreamWriteValue32_v2, working, awaited.on_device, 1, CU_STREAM_WRITE_VALUE_DEFAULT);
        MUST(cuStreamSynchronize, working);
        MUST(cuStreamSynchronize, waiting);
        give_up_after(0);
        printf("{\"step_seconds\": %.6f}\n", now() - start);
        fflush(stdout);
    }
}

/* Captures while another stream works, which is when a careless look at the device would spoil a capture. */
void capture(struct options options) {
    open_driver();
    use_device(options.device);
    load_kernels();
    CUstream captured = new_stream(), working = new_stream();
    struct word word = new_word();
    warm_up(captured, word);
    unsigned ran_early = 0, replayed = 0;
    for (unsigned step = 0; step < options.steps; step++) {
        CUgraph graph;
        *word.on_host = 0;
        launch_spin(working, options.kernel_us);
        begin_capture(captured);
        for (int kernel = 0; kernel < 4; kernel++) {
            launch_spin(captured, options.kernel_us);
            launch_spin(working, options.kernel_us);
            sleep_for(options.kernel_us / 1e6);
        }
        launch_set(captured, word);
        MUST(cuStreamEndCapture, captured, &graph);
        CUgraphExec executable = instantiate(graph);
        MUST(cuCtxSynchronize, );
        ran_early += *word.on_host;
        MUST(cuGraphLaunch, executable, captured);
        MUST(cuStreamSynchronize, captured);
        replayed += *word.on_host;
        MUST(cuGraphExecDestroy, executable);
        MUST(cuGraphDestroy, graph);
    }
    printf("{\"captured\": %u, \"ran_early\": %u, \"replayed\": %u}\n", options.steps, ran_early, replayed);
}

static const char *fate_of_child(unsigned give_up_us) {
    int status;
    pid_t child = fork();
    if (child == 0) {
        CUdeviceptr address;
        give_up_after(give_up_us);
        exit(CALL(cuMemAlloc_v2, &address, 2 * MIB) == CUDA_SUCCESS);
    }
    if (child < 0 || waitpid(child, &status, 0) != child) fail(1, "cannot fork: %m");
    if (WIFSIGNALED(status)) return WTERMSIG(status) == SIGALRM ? "hung" : "crashed";
    return WEXITSTATUS(status) ? "was granted memory" : "was refused memory";
}

/* Forks with work in flight, as a data loader does. CUDA is unusable in the child; the parent goes on. */
void fork_children(struct options options) {
    CUdeviceptr address;
    size_t free, total;
    open_driver();
    use_device(options.device);
    load_kernels();
    CUstream stream = new_stream();
    MUST(cuMemAlloc_v2, &address, 64 * MIB);
    for (unsigned step = 0; step < options.steps; step++) {
        for (unsigned kernel = 0; kernel < options.kernels; kernel++) launch_spin(stream, options.kernel_us);
        const char *fate = fate_of_child(options.give_up_us);
        MUST(cuStreamSynchronize, stream);
        MUST(cuMemGetInfo_v2, &free, &total);
        printf("{\"child\": \"%s\", \"held_bytes\": %zu, \"used_bytes\": %zu}\n", fate, 64 * MIB,
               total - free);
        fflush(stdout);
    }
}
