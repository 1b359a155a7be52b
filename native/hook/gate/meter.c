/* Reading the batches' events: which have started and finished, and when, on the host's clock. It only
 * queries, because a synchronisation would empty the program's memory pools and could wait for ever. */
#include "state.h"

#define SAME_STRETCH (20 * MICROSECOND)
#define LAUNCH_TIME (20 * MICROSECOND)
/* More than a switch of contexts takes, so another process was running. */
#define DELAY (400 * MICROSECOND)
#define ABANDONED_AFTER SECOND

/* A batch that took longer to fill had its thread stopped or asleep, and the card may have idled within it.
 */
int64_t longest_fill(struct gate *gate) { return (gate->mode == ALONE ? 25 : 3) * MILLISECOND; }

static bool is_reached(struct batch *batch, CUevent event) {
    return batch->is_unmarked || DRIVER(cuEventQuery, event) != CUDA_ERROR_NOT_READY;
}

static bool time_between(CUevent first, CUevent second, int64_t *time) {
    float milliseconds;
    if (!first || DRIVER(cuEventElapsedTime, &milliseconds, first, second) != CUDA_SUCCESS) return false;
    *time = milliseconds * (double)MILLISECOND;
    return true;
}

static void cover(int64_t *total, int64_t *until, int64_t from, int64_t to) {
    *total += most(to - most(from, *until), 0);
    *until = most(*until, to);
}

static void count(struct lane *lane, int64_t until) {
    struct meter *meter = &lane->gate->meter;
    struct batch *batch = lane->head;
    int64_t from = batch->counted_until, best = best_pace(lane);
    if (until <= from) return;
    if (from > meter->all_until + SAME_STRETCH) meter->stretch_began = from;
    meter->all -= gaps_within(lane, most(from, meter->all_until), until);
    cover(&meter->all, &meter->all_until, from, until);
    /* Four times its best leaves room for other processes' slices. */
    int64_t expected_end = batch->started_at + 4 * batch->size * best + 2 * SLICE;
    cover(&meter->expected, &meter->expected_until, from, least(until, expected_end));
    meter->longest_stretch = most(meter->longest_stretch, meter->all_until - meter->stretch_began);
    batch->counted_until = until;
}

/* The card's clock drifts from the host's, so each reading is kept between the looks before and after it. */
static void note_start(struct lane *lane, struct batch *batch) {
    int64_t since_anchor, marked_at = batch->unreached_at;
    if (!batch->is_unmarked && time_between(lane->anchor, batch->start, &since_anchor))
        marked_at = least(most(lane->anchor_at + since_anchor, marked_at), monotonic_ns());
    if (batch->found_card_free && marked_at > batch->launched_at + DELAY)
        lane->gate->meter.delayed_at = marked_at;
    batch->marked_at = marked_at;
    /* A first launch may spend seconds compiling, which is not the card's time. */
    batch->counted_until = batch->started_at = most(marked_at, batch->launched_at - LAUNCH_TIME);
}

/* What ran before a late end was marked is not known, and is taken to have kept its usual pace. */
static void count_blind_part(struct lane *lane, struct batch *batch) {
    int64_t pace = lane->pace ?: lane->gate->pace ?: SLICE;
    int64_t usual_end = batch->started_at + batch->launches * pace;
    bool was_slow = batch->ended_at - batch->launched_at > longest_fill(lane->gate);
    if (batch->is_unmarked || batch->found_idle || (was_slow && usual_end < batch->ended_at)) {
        count(lane, least(usual_end, batch->is_unmarked ? monotonic_ns() : batch->ended_at));
        batch->counted_until = batch->started_at = most(batch->ended_at, batch->started_at);
        batch->is_blind = true;
    }
}

static void finish(struct lane *lane, struct batch *batch) {
    int64_t took, now = monotonic_ns();
    if (!batch->is_unmarked && time_between(batch->start, batch->end, &took)) {
        CUevent spare = lane->anchor;
        lane->anchor = batch->end;
        lane->anchor_at = least(batch->marked_at + took, now);
        batch->end = spare;
        if (!batch->found_idle) count(lane, lane->anchor_at);
        took = most(lane->anchor_at - batch->started_at, 1);
        batch->is_sample ? gaps_learn(lane, took, now) : learn_from(lane, batch, took);
    }
    lane->gate->meter.undisturbed += batch->launches * best_pace(lane);
    lane->gate->active_at = most(lane->gate->active_at, batch->counted_until);
    lane->finished_at = now;
    lane->completed += batch->launches;
    lane->queued -= batch->launches;
    lane->head = batch->next;
    batch->next = lane->spare;
    lane->spare = batch;
    if (lane->head) lane->head->unreached_at = most(lane->head->unreached_at, batch->counted_until - SLICE);
}

static void look_at_start(struct lane *lane, int64_t now) {
    struct batch *batch = lane->head;
    if (batch->stage != ENDED || batch->started_at) return;
    if (!is_reached(batch, batch->start)) {
        batch->unreached_at = now;
        return;
    }
    lane->queued -= batch->size - batch->launches;
    batch->size = batch->launches;
    note_start(lane, batch);
    count_blind_part(lane, batch);
}

/* Streams are read in the order in which their work started, so that overlapping work is counted once. */
static struct lane *earliest_unvisited(struct gate *gate) {
    struct lane *earliest = NULL;
    for (struct lane *lane = gate->active; lane; lane = lane->next_active)
        if (!lane->is_visited && lane->head && lane->head->started_at &&
            (!earliest || lane->head->counted_until < earliest->head->counted_until))
            earliest = lane;
    return earliest;
}

#define IN_CONTEXT_OF(lane, statement)                                      \
    do {                                                                    \
        CUcontext context = (lane)->context;                                \
        bool pushed = DRIVER(cuCtxPushCurrent_v2, context) == CUDA_SUCCESS; \
        statement;                                                          \
        if (pushed) DRIVER(cuCtxPopCurrent_v2, &context);                   \
    } while (0)

static void look_at_end(struct lane *lane, int64_t now) {
    struct batch *batch = lane->head;
    if (is_reached(batch, batch->end)) {
        finish(lane, batch);
        if (lane->head) look_at_start(lane, now);
    } else {
        if (!batch->found_idle) count(lane, now);
        lane->is_visited = true;
    }
}

/* The thread that could have ended it has gone, or has long been at other things. */
static void abandon_if_stale(struct lane *lane, int64_t now) {
    struct batch *batch = lane->head;
    if (batch->stage != FILLING || now - batch->opened_at < ABANDONED_AFTER) return;
    if (!lane_try_lock(lane)) return;
    if (lane->open == batch && lane->stream == CU_STREAM_PER_THREAD) batch_abandon(lane);
    lane_unlock(lane);
}

void meter_update(struct gate *gate, int64_t now) {
    if (!may_ask_driver(gate)) return;
    RELAXED_FOR_CAPTURE;
    for (struct lane *lane = gate->active; lane; lane = lane->next_active) {
        lane->is_visited = false;
        abandon_if_stale(lane, now);
        IN_CONTEXT_OF(lane, look_at_start(lane, now));
    }
    for (struct lane *lane; (lane = earliest_unvisited(gate));) IN_CONTEXT_OF(lane, look_at_end(lane, now));

    gate->is_running = gate->is_overdue = false;
    for (struct lane **link = &gate->active, *lane; (lane = *link);) {
        if (!lane->head) {
            *link = lane->next_active;
            continue;
        }
        gate->is_running |= lane->head->started_at != 0;
        gate->is_overdue |= lane->head->started_at && overdue_by(lane, now) > 0;
        link = &lane->next_active;
    }
}
