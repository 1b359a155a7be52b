/* The watcher follows the card while the program's own threads are elsewhere: it ends batches that were left
 * unfilled, reports the time used, and gives the GPU up as soon as the program leaves it idle. */
#include "state.h"

#define QUICKEST_LOOK (200 * MICROSECOND)
#define SHARED_LOOK MILLISECOND
#define LONE_LOOK (10 * MILLISECOND)
#define LONE_VIGIL SECOND /* so that a lone tenant's launches need not wake it */

static void end_old_batches(struct gate *gate, int64_t now) {
    for (struct lane *lane = gate->lanes; lane; lane = lane->next) {
        if (!lane->open || now - lane->opened_at < longest_fill(gate) / 4) continue;
        pthread_mutex_unlock(&gate->lock);
        batch_end_if_safe(lane, false);
        pthread_mutex_lock(&gate->lock);
    }
}

static int64_t rest(struct gate *gate, int64_t now) {
    if (gate->mode == ALONE) return LONE_LOOK;
    int64_t left = 0;
    for (struct lane *lane = gate->active; lane; lane = lane->next_active)
        left = most(left, lane->open ? 0 : most(work_left(lane, now), overdue_by(lane, now) / 8));
    /* Nobody is waiting for a process that has lost its turn to say that it has finished. */
    int64_t longest = gate->mode == CLOSED ? most(SHARED_LOOK, least(left / 4, LONE_LOOK)) : SHARED_LOOK;
    return least(most(left, QUICKEST_LOOK), longest);
}

static bool has_nothing_to_follow(struct gate *gate, int64_t now) {
    if (exiting) return true;
    if (gate->mode == BRIEF) return !gate->active;
    if (gate->active || gate->meter.all) return false;
    if (gate->mode == FIRST) return !gate->reported;
    return gate->mode == CLOSED || (gate->mode == ALONE && now - gate->active_at > LONE_VIGIL);
}

void *watcher_run(void *argument) {
    struct gate *gate = argument;
    relax_own_thread();
    pthread_mutex_lock(&gate->lock);
    for (;;) {
        end_old_batches(gate, monotonic_ns());
        int64_t now = monotonic_ns();
        gate_update(gate, now);
        gate->watcher_sleeps = has_nothing_to_follow(gate, now);
        int64_t far_off =
            gate->mode == BRIEF && gate->meter.all && !exiting ? burst_report_due(gate) : now + 3600 * SECOND;
        gate_sleep(gate, &gate->watcher_needed,
                   gate->watcher_sleeps ? most(far_off, now + SHARED_LOOK) : now + rest(gate, now));
    }
    return NULL;
}
