/* Holding a launch until it may go, and the gate's own life. */
#include "state.h"

#include <errno.h>
#include <signal.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

/* Longer than a program takes between a synchronisation and its next launch. */
#define IDLE_GRACE (400 * MICROSECOND)
#define USUAL_LATENESS (300 * MICROSECOND)
#define WORST_LATENESS (100 * MILLISECOND)
#define LATENESS_MEMORY (2 * SECOND)
#define CLOSED_REST (500 * MILLISECOND)
#define EXIT_PATIENCE_SECONDS 1

struct gate gates[MAX_GPUS];
_Atomic bool exiting;
__thread struct lane *last_lane;
static bool launches_block; /* so a launch's return says nothing of when its kernel started */

/* It grows by steps, so that one hiccup does not lengthen the queue. */
static void note_lateness(struct gate *gate, int64_t late, int64_t now) {
    int64_t faded =
        gate->lateness - gate->lateness * least(now - gate->lateness_at, SECOND) / LATENESS_MEMORY;
    gate->lateness =
        most(faded, least(late - USUAL_LATENESS, least(2 * faded + MILLISECOND / 2, WORST_LATENESS)));
    gate->lateness_at = now;
}

void gate_sleep(struct gate *gate, pthread_cond_t *condition, int64_t until) {
    int64_t began = monotonic_ns();
    pthread_cond_timedwait(condition, &gate->lock, &(struct timespec){until / SECOND, until % SECOND});
    int64_t now = monotonic_ns();
    bool was_called = condition == &gate->changed && gate->changed_at > began;
    note_lateness(gate, now - most(was_called ? least(gate->changed_at, until) : until, began), now);
}

void gate_set_mode(struct gate *gate, enum mode mode) {
    if (mode == gate->mode) return;
    gate->mode = mode;
    if (mode == CLOSED) return;
    gate->changed_at = monotonic_ns();
    if (mode != FIRST && mode != BRIEF) gate->active_at = gate->changed_at;
    pthread_cond_broadcast(&gate->changed);
    pthread_cond_signal(&gate->watcher_needed);
}

/* Whether it has work that the card is running or is about to. */
bool gate_is_busy(struct gate *gate, int64_t now) {
    if (gate->is_running) return true;
    for (struct lane *lane = gate->active; lane; lane = lane->next_active) {
        struct batch *head = lane->head;
        if (head->stage == ENDED ? !head->is_behind_wait : now - head->opened_at < longest_fill(gate))
            return true;
    }
    return gate->mode != CLOSED && now - gate->active_at < IDLE_GRACE;
}

void gate_update(struct gate *gate, int64_t now) {
    meter_update(gate, now);
    if (!gate->active) gate->borrowing_since = 0;
    burst_review(gate, now);
    bool is_done = gate->mode == FINISH ? !gate->active : !gate->waiters && !gate_is_busy(gate, now);
    if (is_done && !stays_open(gate)) gate_set_mode(gate, CLOSED);
    if (gate->is_away) fallback_decide(gate, now);
    if (!gate->is_away && !gate->arbiter_lends) lend_for_older_arbiter(gate, now);
    courier_report(gate, now);
}

static int64_t next_look(struct lane *lane, int64_t now) {
    struct gate *gate = lane->gate;
    if (gate->mode != CLOSED) return now + time_to_room(lane, now) * (1 + gate->waiters / 4);
    return least(now + CLOSED_REST,
                 gate->is_away ? most(fallback_next_turn(gate), now + MILLISECOND) : INT64_MAX);
}

/* Has the lane's lock on entry, and keeps it only if it gives a batch. */
static struct batch *admit_or_sleep(struct lane *lane, const void *kernel, int64_t waiting_since) {
    struct gate *gate = lane->gate;
    int64_t now = monotonic_ns();
    struct batch *batch = NULL;
    gate_update(gate, now);
    burst_note_launch(gate, now);
    if (has_room(lane, kernel, waiting_since, now)) {
        note_admission(gate, now);
        batch = batch_add(lane, batch_size(lane, now), now);
    }
    if (!batch) {
        lane_unlock(lane);
        gate_sleep(gate, &gate->changed, next_look(lane, now));
        return NULL;
    }
    gate->active_at = now;
    courier_report(gate, now);
    if (gate->watcher_sleeps) pthread_cond_signal(&gate->watcher_needed);
    return batch;
}

/* Gives the lane, locked and with a ticket, or NULL once the program is exiting. */
static struct lane *await_ticket(struct gate *gate, CUstream stream, CUcontext context, const void *kernel) {
    int64_t since = monotonic_ns();
    struct lane *lane = NULL;
    struct batch *batch = NULL;
    bool blocking = is_blocking(stream);
    pthread_mutex_lock(&gate->lock);
    gate->waiters++;
    while (!batch && (lane = exiting ? NULL : lane_find(gate, stream, context, true))) {
        if (!lane_try_lock(lane)) {
            pthread_mutex_unlock(&gate->lock);
            lane_lock(lane);
            pthread_mutex_lock(&gate->lock);
        }
        if (lane->key != key_of_stream(stream) || lane->context != context)
            lane_unlock(lane);
        else if (lane->tickets > 0)
            break;
        else
            batch = admit_or_sleep(lane, kernel, since);
    }
    gate->waiters--;
    if (batch) lane->is_blocking = blocking;
    pthread_mutex_unlock(&gate->lock);
    if (!batch) return lane;
    if (blocking) end_legacy_batch_before(lane);
    lane->stream = stream ?: CU_STREAM_LEGACY;
    lane->kernel = kernel;
    batch_mark_start(lane);
    batch->launched_at = monotonic_ns();
    return lane;
}

struct gate *gate_of(CUstream stream, CUcontext *context) {
    /* A driver before CUDA 9.2 cannot say whose a stream is. */
    if (stream <= CU_STREAM_PER_THREAD || !DRIVER_FUNCTION(cuStreamGetCtx)) stream = NULL;
    if (stream ? DRIVER(cuStreamGetCtx, stream, context) : DRIVER(cuCtxGetCurrent, context)) return NULL;
    struct gpu *gpu = !*context ? NULL : gpu_count == 1 ? gpus : gpu_of_stream(stream);
    return gpu && gates[gpu->index].started ? &gates[gpu->index] : NULL;
}

/* A profiler's callback may launch from within a launch. */
bool is_inside_launch(void) { return last_lane && last_lane->holder == &last_lane; }

struct lane *gate_enter_slowly(CUstream stream, const void *kernel) {
    CUcontext context;
    /* Nothing runs in a capture, and with no context the driver will refuse the launch. */
    struct gate *gate =
        exiting || is_capturing(stream) || is_inside_launch() ? NULL : gate_of(stream, &context);
    if (!gate) return NULL;
    int cancellation, callers_errno = errno;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellation);
    if (last_lane && last_lane->key == key_of_stream(CU_STREAM_PER_THREAD) && stream != CU_STREAM_PER_THREAD)
        batch_end_if_safe(last_lane, true);
    struct lane *lane = last_lane = await_ticket(gate, stream, context, kernel);
    if (lane) take_ticket(lane, kernel), lane->needs_leaving = true;
    pthread_setcancelstate(cancellation, NULL);
    errno = callers_errno;
    return lane;
}

void gate_leave_slowly(struct lane *lane) {
    struct batch *batch = lane->open;
    lane->needs_leaving = false;
    if (batch->stage == BEGUN && !launches_block) batch->launched_at = monotonic_ns();
    batch->stage = FILLING;
    if (!lane->tickets || captures_under_way || launches_block) batch_end(lane, true);
}

static void wait_for_users(struct gate *gate) {
    pthread_rwlock_wrlock(&marking_lock);
    pthread_rwlock_unlock(&marking_lock);
    HOLD(&gate->lock);
}

void pause_watching(struct gpu *gpu) {
    struct gate *gate = &gates[gpu->index];
    if (gate->started && !exiting) {
        HOLD(&gate->lock);
        gate_update(gate, monotonic_ns());
    }
    gate->pausers++;
    if (gate->started && !exiting) wait_for_users(gate);
}

void resume_watching(struct gpu *gpu) { gates[gpu->index].pausers--; }

void forget_markers(struct gpu *gpu, CUcontext context) {
    struct gate *gate = &gates[gpu->index];
    for (struct lane *lane = gate->lanes; lane && !exiting; lane = lane->next) {
        if (!lane->context || (lane->context != context && gpu_of_context(lane->context))) continue;
        lane_lock(lane);
        pthread_mutex_lock(&gate->lock);
        batch_forget_all(lane, monotonic_ns());
        pthread_mutex_unlock(&gate->lock);
        lane_unlock(lane);
    }
}

/* The driver takes itself apart at exit, and must not find our threads inside it. */
static void stop_using_driver(void) {
    if (atomic_exchange(&exiting, true)) return;
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += EXIT_PATIENCE_SECONDS;
    if (pthread_rwlock_timedwrlock(&marking_lock, &deadline) == 0) pthread_rwlock_unlock(&marking_lock);
    for (struct gate *gate = gates; gate < gates + gpu_count; gate++)
        if (pthread_mutex_timedlock(&gate->lock, &deadline) == 0) pthread_mutex_unlock(&gate->lock);
}

static bool start_thread(void *(*run)(void *), struct gate *gate) {
    pthread_t thread;
    sigset_t all, callers;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &callers); /* the program's signals are for its own threads */
    bool started = pthread_create(&thread, NULL, run, gate) == 0;
    pthread_sigmask(SIG_SETMASK, &callers, NULL);
    if (!started) return complain("cannot start a thread; raise the limit on processes"), false;
    pthread_setname_np(thread, "gpuslice");
    pthread_detach(thread);
    return true;
}

bool gate_start(struct gpu *gpu) {
    static int threads[MAX_GPUS];
    struct gate *gate = &gates[gpu->index];
    if (!gate->gpu) {
        pthread_condattr_t monotonic;
        pthread_condattr_init(&monotonic);
        pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
        pthread_cond_init(&gate->changed, &monotonic);
        pthread_cond_init(&gate->watcher_needed, &monotonic);
        gate->gpu = gpu;
        gate->socket = -1;
        launches_block = atoi(getenv("CUDA_LAUNCH_BLOCKING") ?: "0");
        atexit(stop_using_driver);
    }
    if (threads[gpu->index] == 0) threads[gpu->index] += start_thread(watcher_run, gate);
    if (threads[gpu->index] == 1) threads[gpu->index] += start_thread(courier_run, gate);
    return gate->started = threads[gpu->index] == 2;
}

/* CUDA is unusable in a child forked after it started, and the driver says so. The child must only not hang,
 * and not keep its parent's place with the arbiter. */
AFTER_FORK(leave_arbiter) {
    last_lane = NULL;
    marking_lock = (pthread_rwlock_t)PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
    for (struct gate *gate = gates; gate < gates + gpu_count; gate++) {
        if (!gate->started) continue;
        if (gate->socket >= 0) close(gate->socket);
        gate->socket = -1;
        gate->started = false;
        exiting = true;
    }
}
