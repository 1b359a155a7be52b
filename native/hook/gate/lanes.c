/* Streams' batches, and the events that mark where each starts and ends. Lanes are never freed, so a thread
 * may keep a pointer to one; they are used again for other streams of their context. */
#include "state.h"

#include <sched.h>
#include <time.h>

enum { IDLE_LANES_KEPT = 64 };

pthread_rwlock_t marking_lock = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;

_Atomic bool has_several_contexts;

void lane_lock(struct lane *lane) {
    for (int64_t pause = 0; !lane_try_lock(lane); pause = least(2 * pause + MICROSECOND, MILLISECOND))
        if (pause < 30 * MICROSECOND)
            sched_yield();
        else
            nanosleep(&(struct timespec){0, pause}, NULL);
}

static struct lane *new_lane(struct gate *gate) {
    struct lane *lane = calloc(1, sizeof *lane);
    if (!lane) return NULL;
    lane->gate = gate;
    lane->next = gate->lanes;
    return gate->lanes = lane;
}

struct lane *lane_find(struct gate *gate, CUstream stream, CUcontext context, bool make) {
    struct lane *unused = NULL, *oldest = NULL;
    int idle = 0;
    for (struct lane *lane = gate->lanes; lane; lane = lane->next) {
        if (lane->key == key_of_stream(stream) && lane->context == context) return lane;
        if (!lane->context) unused = lane;
        if (lane->context != context || lane->head) continue;
        idle++;
        if (!oldest || lane->opened_at < oldest->opened_at) oldest = lane;
    }
    if (!make) return NULL;
    struct lane *lane = unused ?: idle >= IDLE_LANES_KEPT ? oldest : new_lane(gate);
    if (!lane) return NULL;
    static _Atomic(CUcontext) latest;
    if (gpu_count > 1 || (atomic_exchange(&latest, context) ?: context) != context)
        has_several_contexts = true;
    lane->key = key_of_stream(stream);
    lane->context = context;
    lane->completed = lane->patience = lane->longest = lane->last_size = lane->stall = lane->posted = 0;
    forget_timings(lane);
    lane->sampled_at = 0;
    lane->opened_at = monotonic_ns();
    return lane;
}

struct batch *batch_add(struct lane *lane, int size, int64_t now) {
    struct gate *gate = lane->gate;
    struct batch *batch = lane->spare ?: calloc(1, sizeof *batch);
    if (!batch) return NULL;
    lane->spare = batch->next;
    *batch = (struct batch){.start = batch->start,
                            .end = batch->end,
                            .size = size,
                            .is_sample = gaps_need_sample(lane),
                            .opened_at = now,
                            .unreached_at = now,
                            .is_behind_wait = lane->behind_wait,
                            .found_card_free = !gate->active && !lane->behind_wait};
    if (lane->head) {
        lane->tail->next = batch;
    } else {
        lane->head = batch;
        lane->next_active = gate->active;
        gate->active = lane;
    }
    batch->was_only_one = gate->active == lane && !lane->next_active && gate->mode != ALONE;
    for (struct lane *other = gate->active; other; other = other->next_active)
        if (other != lane) other->tail->was_only_one = false;
    lane->tail = batch;
    lane->open = batch;
    lane->queued += lane->tickets = lane->last_size = size;
    lane->opened_at = now;
    lane->behind_wait = false;
    return batch;
}

static bool record(struct lane *lane, CUevent *event) {
    RELAXED_FOR_CAPTURE;
    CUcontext context = lane->context;
    if (DRIVER(cuCtxPushCurrent_v2, context) != CUDA_SUCCESS) return false;
    bool recorded = (*event || DRIVER(cuEventCreate, event, CU_EVENT_DEFAULT) == CUDA_SUCCESS) &&
                    DRIVER(cuEventRecord, *event, lane->stream) == CUDA_SUCCESS;
    DRIVER(cuCtxPopCurrent_v2, &context);
    return recorded;
}

void batch_mark_start(struct lane *lane) {
    struct batch *batch = lane->open;
    batch->is_unmarked = !record(lane, &batch->start);
}

static bool is_idle(struct lane *lane) {
    RELAXED_FOR_CAPTURE;
    CUcontext context = lane->context;
    if (DRIVER(cuCtxPushCurrent_v2, context) != CUDA_SUCCESS) return true;
    bool idle = DRIVER(cuStreamQuery, lane->stream) != CUDA_ERROR_NOT_READY;
    DRIVER(cuCtxPopCurrent_v2, &context);
    return idle;
}

static void close_batch(struct lane *lane) {
    struct batch *batch = lane->open;
    batch->ended_at = monotonic_ns();
    batch->launches = batch->size - lane->tickets;
    batch->kernel = lane->kernel;
    gaps_note_end(lane, batch);
    lane->tickets = 0;
    lane->open = NULL;
    batch->stage = ENDED;
}

void batch_end(struct lane *lane, bool follows_launch) {
    struct batch *batch = lane->open;
    if (!batch) return;
    batch->found_idle = !follows_launch && is_idle(lane);
    batch->is_unmarked |= !record(lane, &batch->end);
    close_batch(lane);
}

/* For a stream that cannot be recorded in. What its last batch took is never known. */
void batch_abandon(struct lane *lane) {
    struct batch *batch = lane->open;
    if (!batch) return;
    batch->is_unmarked = true;
    close_batch(lane);
}

/* A thread's own stream is out of other threads' reach, so its batch ends at that thread's next call. */
static void end_if_reachable(struct lane *lane) {
    if (lane->stream != CU_STREAM_PER_THREAD || lane->key == key_of_stream(CU_STREAM_PER_THREAD))
        batch_end(lane, false);
}

/* A lane is waited for first, since its holder may be in a long call, and a capture must not wait for that.
 */
void batch_end_if_safe(struct lane *lane, bool may_wait) {
    if (!lane->open || lane->holder == &last_lane) return;
    if (may_wait) lane_lock(lane);
    pthread_rwlock_rdlock(&marking_lock);
    if (may_wait || lane_try_lock(lane)) {
        if (!captures_under_way && may_ask_driver(lane->gate)) end_if_reachable(lane);
        lane_unlock(lane);
    }
    pthread_rwlock_unlock(&marking_lock);
}

/* The caller holds marking_lock for writing. A lane that is in use keeps its batch until its next launch. */
void batch_end_all(void) {
    for (struct gate *gate = gates; gate < gates + gpu_count; gate++)
        for (struct lane *lane = gate->lanes; lane && may_ask_driver(gate); lane = lane->next)
            if (lane->open && lane_try_lock(lane)) end_if_reachable(lane), lane_unlock(lane);
}

void batch_forget_all(struct lane *lane, int64_t now) {
    struct lane **link = &lane->gate->active;
    while (*link && *link != lane) link = &(*link)->next_active;
    if (*link) *link = lane->next_active;
    if (lane->head) lane->tail->next = lane->spare;
    for (struct batch *batch = lane->head ?: lane->spare, *next; batch; batch = next)
        next = batch->next, free(batch);
    lane->open = NULL;
    lane->head = lane->spare = NULL;
    lane->anchor = NULL;
    lane->key = NULL;
    lane->context = NULL;
    lane->queued = lane->tickets = 0;
    lane->finished_at = now;
}
