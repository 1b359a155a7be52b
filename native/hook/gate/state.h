/* What the gate's own files share. Unless it says otherwise, a function here needs the gate's lock. */
#pragma once
#include "gate.h"

enum mode {
    CLOSED,
    OPEN,
    ALONE, /* no ceiling and no rival, so a long queue harms no one */
    LENT,  /* out of turn, and only for as long as a kernel is overdue */
    FIRST, /* a latency share's, which stays open while it is idle, so that a request need not ask */
    BRIEF, /* for a few brief bursts, of which the arbiter hears afterwards; see bursts.c */
    FINISH /* until its queue is empty, so that ranks stop at the end of a step */
};

#define SLICE (2 * MILLISECOND) /* about how long a card runs one process before the next */

enum stage { BEGUN, FILLING, ENDED };

struct batch {
    struct batch *next;
    CUevent start, end;
    _Atomic enum stage stage; /* the fields up to `found_idle` are the lane's until it has ENDED */
    int launches;
    const void *kernel;
    int64_t launched_at, ended_at;
    bool is_unmarked, found_idle;

    int size, reliefs;
    int64_t opened_at, unreached_at, started_at, counted_until;
    int64_t marked_at; /* when the card reached `start`; the work starts later if its launch was slow */
    bool is_behind_wait, found_card_free, is_blind, was_helped, is_sample;
    bool was_only_one; /* no other stream had work while it was filled */
};

/* The time that the process has had on the card since the last report. Streams that overlap count once. */
struct meter {
    int64_t all, all_until;
    int64_t expected, expected_until; /* the part in which more than an unexpectedly long kernel ran */
    int64_t stretch_began, longest_stretch;
    int64_t undisturbed; /* what the finished batches would have taken at their best recent pace */
    int64_t delayed_at;  /* when a launch last had to wait for another process */
};

struct gate {
    pthread_mutex_t lock;
    pthread_cond_t changed, watcher_needed;
    struct gpu *gpu;
    _Atomic enum mode mode;
    _Atomic int pausers;
    bool started, is_away, arbiter_lends, is_beside_latency, reports_seldom, watcher_sleeps;
    int waiters;
    int64_t changed_at, active_at;
    int64_t lateness, lateness_at; /* how long after their time this process's threads have lately woken */

    _Atomic(struct lane *) lanes;
    struct lane *active; /* those with batches */
    int64_t pace;
    bool is_running, is_overdue, waits_for_host;
    int64_t borrowing_since, next_trial_at;
    int64_t burst_began;
    struct meter meter;

    int socket, reported;
    int64_t reported_at;

    struct fallback {
        int64_t spare, turn_began, deposit, lent_until, paid, unpaid;
    } fallback;
} __attribute__((aligned(64)));

extern struct gate gates[MAX_GPUS];
extern _Atomic bool exiting;
/* Read: recording in a stream on another thread's behalf. Write: whatever makes that unsafe. */
extern pthread_rwlock_t marking_lock;

static inline bool may_ask_driver(struct gate *gate) { return !gate->pausers && !exiting; }

static inline bool stays_open(struct gate *gate) {
    return gate->mode == ALONE || gate->mode == FIRST || gate->mode == BRIEF;
}

/* gate.c */
void gate_update(struct gate *gate, int64_t now);
void gate_set_mode(struct gate *gate, enum mode mode);
void gate_sleep(struct gate *gate, pthread_cond_t *condition, int64_t until);
bool gate_is_busy(struct gate *gate, int64_t now);
/* These three need no lock. */
struct gate *gate_of(CUstream stream, CUcontext *context);
bool is_inside_launch(void);
void gate_before_destroying(CUstream stream);

/* lanes.c */
struct lane *lane_find(struct gate *gate, CUstream stream, CUcontext context, bool make);
/* These two need the lane's lock as well. */
struct batch *batch_add(struct lane *lane, int size, int64_t now);
void batch_forget_all(struct lane *lane, int64_t now);
/* These three need the lane's lock, and not the gate's. */
void batch_abandon(struct lane *lane);
void batch_mark_start(struct lane *lane);
void batch_end(struct lane *lane, bool follows_launch);
/* These need neither. The second is for any thread, and does nothing if that would be unsafe. */
void lane_lock(struct lane *lane);
void batch_end_if_safe(struct lane *lane, bool may_wait);
void batch_end_all(void);

/* legacy.c */
bool is_beside_open_blocking_batch(struct lane *lane);
/* These two must not have the gate's lock. */
bool is_blocking(CUstream stream);
void end_legacy_batch_before(struct lane *lane);

/* meter.c */
void meter_update(struct gate *gate, int64_t now);
int64_t longest_fill(struct gate *gate);

/* admission.c */
int64_t work_left(struct lane *lane, int64_t now);
int64_t overdue_by(struct lane *lane, int64_t now);
bool has_room(struct lane *lane, const void *kernel, int64_t waiting_since, int64_t now);
int64_t time_to_room(struct lane *lane, int64_t now);
int batch_size(struct lane *lane, int64_t now);
void note_admission(struct gate *gate, int64_t now);
void forget_timings(struct lane *lane);
void learn_from(struct lane *lane, struct batch *batch, int64_t took);
int64_t best_pace(struct lane *lane);

/* bursts.c */
void burst_note_launch(struct gate *gate, int64_t now);
void burst_review(struct gate *gate, int64_t now);
int64_t burst_report_due(struct gate *gate);

/* gaps.c */
bool gaps_need_sample(struct lane *lane);
void gaps_learn(struct lane *lane, int64_t took, int64_t now);
int64_t gaps_within(struct lane *lane, int64_t from, int64_t until);
/* This needs the lane's lock instead. */
void gaps_note_end(struct lane *lane, struct batch *batch);

/* courier.c */
void courier_report(struct gate *gate, int64_t now);
void *courier_run(void *gate);

/* fallback.c */
void lend_for_older_arbiter(struct gate *gate, int64_t now);
void fallback_begin(struct gate *gate);
void fallback_decide(struct gate *gate, int64_t now);
int64_t fallback_next_turn(struct gate *gate);

void *watcher_run(void *gate);
