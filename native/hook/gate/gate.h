/* The launch gate, as the wrappers and the handlers of contexts use it.
 *
 * Launches go to the driver in batches of about a millisecond, each between two timed events in the program's
 * own stream. So the card itself says when the process had it, however late our threads are, and a kernel
 * that waits in one stream hides nothing in another. A launch waits while the gate is closed, and while its
 * stream has enough queued. Nothing here ever waits for the device inside the driver. */
#pragma once
#include "base/capture.h"
#include "base/devices.h"

/* One stream's batches. `key` is its handle, or for a per-thread stream an address that is the thread's own.
 */
struct lane {
    /* The thread that has its lock, which is held across each launch and over the first fields. It is taken
     * before the gate's. */
    _Atomic(void *) holder;
    _Atomic(CUstream) key;
    _Atomic(CUcontext) context;
    CUstream stream;
    int tickets;        /* what is left of the open batch */
    const void *kernel; /* of all of that batch's launches; NULL if they differ */
    bool needs_leaving;
    bool needs_sample; /* see gaps.c */
    _Atomic(struct batch *) open;

    struct gate *gate; /* its lock is over the rest */
    struct lane *next, *next_active;
    struct batch *head, *tail, *spare;
    int64_t queued, completed; /* launches */
    int64_t pace, recent[4];   /* nanoseconds for each launch, of batches that ended by themselves */
    int64_t last_pace;         /* of any batch */
    int64_t sampled_pace, sampled_at;
    int64_t opened_at, last_size, finished_at;
    _Atomic int64_t synchronized_at;
    int64_t patience, longest; /* see admission.c */
    int64_t stall, stalled_row, posted;
    bool behind_wait, is_blocking, is_visited;
    CUevent anchor; /* an event whose time on the host's clock is known */
    int64_t anchor_at;
};

extern __thread struct lane *last_lane __attribute__((tls_model("initial-exec")));

static inline CUstream key_of_stream(CUstream stream) {
    return stream == CU_STREAM_PER_THREAD ? (CUstream)&last_lane : stream ?: CU_STREAM_LEGACY;
}

/* A mutex would double what a launch costs. */
static inline bool lane_try_lock(struct lane *lane) {
    void *nobody = NULL;
    return atomic_compare_exchange_strong(&lane->holder, &nobody, &last_lane);
}

static inline void lane_unlock(struct lane *lane) {
    atomic_store_explicit(&lane->holder, NULL, memory_order_release);
}

extern _Atomic bool has_several_contexts;

static inline bool is_lane_of(struct lane *lane, CUstream stream) {
    CUcontext context;
    if (lane->key != key_of_stream(stream)) return false;
    if (stream > CU_STREAM_PER_THREAD || !has_several_contexts) return true;
    return !DRIVER(cuCtxGetCurrent, &context) && context == lane->context;
}

static inline void take_ticket(struct lane *lane, const void *kernel) {
    lane->tickets--;
    if (kernel != lane->kernel) lane->kernel = NULL;
}

struct lane *gate_enter_slowly(CUstream stream, const void *kernel);
void gate_leave_slowly(struct lane *lane);

/* Gives what gate_leave needs. `kernel` is anything that tells one kind of launch from another. */
static inline struct lane *gate_enter(CUstream stream, const void *kernel) {
    struct lane *lane = last_lane;
    if (lane && !captures_under_way && lane_try_lock(lane)) {
        if (lane->tickets > 1 && is_lane_of(lane, stream)) return take_ticket(lane, kernel), lane;
        lane_unlock(lane);
    }
    return gate_enter_slowly(stream, kernel);
}

static inline void gate_leave(struct lane *lane) {
    if (lane && lane->needs_leaving) gate_leave_slowly(lane);
    if (lane) lane_unlock(lane);
}

/* Each ends the stream's batch before a call whose time is not the card's. */
void gate_before_wait(CUstream stream);
void gate_before_host_wait(CUstream stream);
void gate_before_synchronizing(CUstream stream);
void gate_before_copy(CUstream stream, size_t bytes);
struct lane *gate_enter_copy(CUstream stream, const void *kernel, CUdeviceptr to, CUdeviceptr from,
                             size_t bytes);
/* For a call that names no stream. */
#define LAST_STREAM ((CUstream) - 1)

bool gate_start(struct gpu *gpu);
/* Keeps the gate out of the driver, as while a context is destroyed. */
void pause_watching(struct gpu *gpu);
void resume_watching(struct gpu *gpu);
/* Forgets the events of the context, and of any green one. */
void forget_markers(struct gpu *gpu, CUcontext context);
