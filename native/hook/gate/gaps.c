/* An eager program launches small kernels no faster than the card runs them, so a batch's two events take in
 * many gaps. An event for each launch would slow it. The watcher looks at its stream now and then instead,
 * and the part of those looks that find it idle is not charged. */
#include "state.h"

#define LONGEST_PAUSE MILLISECOND
enum { WHOLE = 1 << 16, LOOKS_REMEMBERED = 32, FEWEST_LAUNCHES = 4 };

/* Only while a batch was being filled can the card have run out of it. */
int64_t gaps_within(struct lane *lane, int64_t from, int64_t until) {
    struct batch *batch = lane->head;
    if (batch->launches < FEWEST_LAUNCHES || !batch->was_only_one) return 0;
    return most(least(until, batch->ended_at) - from, 0) * lane->gaps.part / WHOLE;
}

/* A look counts only if more launches follow, since the idle end of a batch is not charged anyway. */
static void look(struct lane *lane, int64_t now) {
    struct gaps *gaps = &lane->gaps;
    if (gaps->looked_at && now - gaps->looked_at < LONGEST_PAUSE &&
        (lane->opened_at > gaps->looked_at || lane->tickets != gaps->tickets))
        gaps->part += (gaps->was_idle * WHOLE - gaps->part) / LOOKS_REMEMBERED;
    gaps->looked_at = now;
    gaps->tickets = lane->tickets;
    gaps->was_idle = lane_is_idle(lane);
}

void gaps_sample(struct gate *gate, int64_t now) {
    struct lane *lane = gate->active;
    if (!lane || lane->next_active || !lane->open || lane->head != lane->open) return;
    if (gate->mode == ALONE || lane->head->size < FEWEST_LAUNCHES) return;
    pthread_mutex_unlock(&gate->lock);
    pthread_rwlock_rdlock(&marking_lock);
    if (lane_try_lock(lane)) {
        bool is_safe = !captures_under_way && may_ask_driver(gate) && lane->stream != CU_STREAM_PER_THREAD;
        if (is_safe && lane->open) look(lane, now);
        lane_unlock(lane);
    }
    pthread_rwlock_unlock(&marking_lock);
    pthread_mutex_lock(&gate->lock);
}
