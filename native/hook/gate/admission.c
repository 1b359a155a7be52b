/* How much a stream may queue. Nothing here calls the driver.
 *
 * A short queue makes for a quick hand-over, but a kernel may be waiting for a launch that is being held
 * back. Such a kernel cannot be told from a long one, so both are handled alike: once a batch is overdue,
 * more may queue behind it, and the arbiter lends the process the card, which it is occupying anyway. A batch
 * that was given such help says nothing of how long launches take, so one stall never lengthens the next. */
#include "state.h"

#define SHARED_DEPTH (2 * MILLISECOND)
#define SHORT_DEPTH (MILLISECOND / 2)
#define HICCUP (2 * MILLISECOND)
#define FIRST_DEPTH (4 * MILLISECOND)
#define LONE_DEPTH (100 * MILLISECOND)
#define LONG_LAUNCH (20 * MILLISECOND)
#define SPARSE_LAUNCHES (100 * MICROSECOND)
#define PATIENCE (2500 * MICROSECOND) /* a neighbour's slice, and the switches on both sides of it */
#define FIRST_RELIEF (10 * MILLISECOND)
#define SLOW_RELIEF (2 * SECOND)
#define TRIAL_AFTER (200 * MILLISECOND)
#define TRIAL_EVERY (2 * SECOND)
enum { LARGEST_BATCH = 1024, FIRST_QUEUE = 4, RELIEF_LAUNCHES = 256, BLIND_RELIEF_LAUNCHES = 64 };

/* Whatever it has in flight is in the way of a latency share's next request. */
static bool keeps_short_queue(struct gate *gate) { return gate->is_beside_latency && !stays_open(gate); }

/* A process that is short of CPU queues enough to last until its threads next run. */
static int64_t depth(struct gate *gate) {
    if (keeps_short_queue(gate)) return SHORT_DEPTH + 2 * most(gate->lateness - HICCUP, 0);
    int64_t usual = gate->mode == ALONE ? LONE_DEPTH : gate->mode == FIRST ? FIRST_DEPTH : SHARED_DEPTH;
    return usual + 2 * gate->lateness;
}

static int64_t known_pace(struct lane *lane) { return lane->pace ?: lane->gate->pace; }
static int64_t pace_of(struct lane *lane) {
    return most(known_pace(lane), lane->last_pace) ?: depth(lane->gate);
}

int64_t best_pace(struct lane *lane) {
    int64_t best = lane->pace;
    for (int index = 0; index < 4; index++) best = least(best, lane->recent[index] ?: best);
    return best ?: lane->gate->pace;
}

void forget_timings(struct lane *lane) {
    lane->pace = lane->last_pace = 0;
    for (int index = 0; index < 4; index++) lane->recent[index] = 0;
}

/* A row of one kernel whose first stalled and whose next was quick is several posted receives. */
static void learn_of_rows(struct lane *lane, struct batch *batch, int64_t took) {
    if (lane->stall) lane->posted = took < lane->stall / 4 ? lane->stalled_row : 0;
    lane->stall = batch->reliefs ? took : 0;
    lane->stalled_row = lane->queued;
}

void learn_from(struct lane *lane, struct batch *batch, int64_t took) {
    learn_of_rows(lane, batch, took);
    if (batch->started_at >= lane->gate->next_trial_at - TRIAL_EVERY)
        lane->longest = most(lane->longest, took);
    int64_t pace = most(took / batch->launches, 1);
    if (batch->was_helped) forget_timings(lane);
    if (!batch->is_blind) lane->last_pace = pace;
    if (batch->was_helped || batch->is_blind) return;
    for (int index = 3; index > 0; index--) lane->recent[index] = lane->recent[index - 1];
    lane->recent[0] = pace;
    lane->gate->pace = lane->pace = lane->pace ? (lane->pace + pace) / 2 : pace;
}

int64_t work_left(struct lane *lane, int64_t now) {
    struct batch *head = lane->head;
    int64_t pace = pace_of(lane), done = head->started_at ? now - head->started_at : 0;
    return lane->queued * pace - least(done, head->size * pace);
}

int64_t overdue_by(struct lane *lane, int64_t now) {
    struct batch *head = lane->head;
    bool is_held = head->is_behind_wait && lane->gate->waits_for_host;
    if (!head->started_at)
        return now - most(head->opened_at, lane->finished_at) - (is_held ? PATIENCE / 8 : PATIENCE);
    return now - head->started_at -
           most(head->size * (known_pace(lane) ?: MILLISECOND) + PATIENCE, lane->patience);
}

/* Two long launches at once would double a turn, so the second waits until the first could be near its end.
 */
static int64_t time_to_second(struct lane *lane, int64_t now) {
    struct batch *head = lane->head;
    int64_t long_launch = keeps_short_queue(lane->gate) ? 2 * SHORT_DEPTH : LONG_LAUNCH;
    if (lane->gate->mode == ALONE || pace_of(lane) < long_launch) return 0;
    return (head->started_at ?: now) + best_pace(lane) - depth(lane->gate) - now;
}

static bool is_short_of_work(struct lane *lane, int64_t now) {
    if (lane->head == lane->tail && time_to_second(lane, now) <= 0) return true;
    if (lane->queued < lane->posted) return true;
    /* A few tiny kernels at a program's start must not earn it a long queue for the large ones that follow.
     */
    return lane->queued < FIRST_QUEUE + lane->completed && work_left(lane, now) < depth(lane->gate);
}

/* More of the same is taken for a row of long kernels, and a wait for a copy or an event ends by itself. */
static bool may_need(struct lane *lane, const void *kernel) {
    if (lane->head->started_at) return lane->head->kernel != kernel;
    return lane->gate->waits_for_host || lane->gate->is_overdue;
}

static bool deserves_relief(struct lane *lane, const void *kernel, int64_t late) {
    if (may_need(lane, kernel)) {
        /* The last batch's time may include a neighbour's slice. */
        int64_t pace = lane->pace ? best_pace(lane) : lane->last_pace ?: lane->gate->pace;
        int64_t launches = pace ? RELIEF_LAUNCHES : BLIND_RELIEF_LAUNCHES;
        if (lane->queued < launches + launches * late / SECOND &&
            lane->queued * pace < FIRST_RELIEF + 3 * late)
            return true;
    }
    /* Whatever it looks like, it must not hang. */
    if (late < (lane->head->reliefs + 1) * (SLOW_RELIEF + 2 * lane->head->size * pace_of(lane))) return false;
    return ++lane->head->reliefs;
}

bool has_room(struct lane *lane, const void *kernel, int64_t waiting_since, int64_t now) {
    struct gate *gate = lane->gate;
    if (gate->mode == CLOSED || (gate->mode == LENT && !gate->is_overdue)) return false;
    if (!lane->head || !may_ask_driver(gate)) return true;
    int64_t late = overdue_by(lane, now);
    /* The program may just have let that kernel go, and be starting its next step, which needs a turn. */
    if (gate->mode == LENT && late > 0 && !may_need(lane, kernel) && now - waiting_since < 2 * PATIENCE)
        return false;
    return is_short_of_work(lane, now) || (late > 0 && deserves_relief(lane, kernel, late));
}

int64_t time_to_room(struct lane *lane, int64_t now) {
    struct gate *gate = lane->gate;
    if (!lane->head) return MILLISECOND;
    int64_t pace = pace_of(lane), late = overdue_by(lane, now);
    int64_t next_end = work_left(lane, now) - (lane->queued - lane->head->size) * pace;
    int64_t time = late > 0 ? late / 4 : least(next_end, -late);
    if (lane->head == lane->tail) time = least(time, time_to_second(lane, now));
    int64_t longest = gate->mode == ALONE ? LONE_DEPTH / 10 : most(depth(gate) / 2, pace / 32);
    return least(most(time, 150 * MICROSECOND), longest);
}

int batch_size(struct lane *lane, int64_t now) {
    struct gate *gate = lane->gate;
    /* The gaps within a batch count as use, so launches that the card keeps up with are timed one by one. */
    bool is_sparse = !lane->head && now - lane->opened_at >= SPARSE_LAUNCHES * lane->last_size;
    /* No other thread could end a batch in a thread's own stream, and a long kernel there would go untimed.
     */
    bool is_private = lane->stream == CU_STREAM_PER_THREAD;
    if (captures_under_way || !lane->pace || ((is_sparse || is_private) && gate->mode != ALONE)) return 1;
    if (gaps_need_sample(lane)) return 1;
    if (lane->key == CU_STREAM_LEGACY && is_beside_open_blocking_batch(lane)) return 1;
    int64_t length = gate->mode == ALONE ? 4 * MILLISECOND : MILLISECOND / (1 + keeps_short_queue(gate));
    int64_t fitting = length / pace_of(lane);
    return most(least(fitting, least(1 + lane->completed / 4, LARGEST_BATCH)), 1);
}

/* A program with some long kernels could borrow for ever, since each launch that it is lent brings the next
 * overdue one. So one that has borrowed for a while is tried: its batches get twice their usual time before
 * they count as overdue. If they end by themselves, that patience stays. */
void note_admission(struct gate *gate, int64_t now) {
    if (gate->mode == LENT && !gate->borrowing_since) {
        gate->borrowing_since = now;
        for (struct lane *lane = gate->lanes; lane; lane = lane->next) lane->longest = 0;
    }
    bool starts_trial =
        gate->mode == LENT && now - gate->borrowing_since > TRIAL_AFTER && now >= gate->next_trial_at;
    for (struct lane *lane = gate->active; lane; lane = lane->next_active) {
        if (overdue_by(lane, now) <= 0) continue;
        if (lane->head->started_at) lane->head->was_helped = true;
        if (!lane->patience || !lane->head->started_at) continue;
        lane->patience = lane->longest = 0;
        gate->next_trial_at = now + TRIAL_EVERY;
        starts_trial = false;
    }
    if (!starts_trial) return;
    gate->borrowing_since = now;
    for (struct lane *lane = gate->lanes; lane; lane = lane->next) lane->patience = 2 * lane->longest;
}
