/* An eager program launches small kernels no faster than the card runs them, so a batch's two events take in
 * many gaps. Events for each launch would slow it. So one launch after each such batch is timed by itself,
 * and while a batch was being filled it is charged the mean of those for each of its launches. */
#include "state.h"

#define SLOW_FILL (200 * MICROSECOND)
#define SAMPLES_LAST (100 * MILLISECOND)
enum { SAMPLES_REMEMBERED = 32, FEWEST_LAUNCHES = 4 };

static bool was_trickled(struct batch *batch) {
    return batch->launches >= FEWEST_LAUNCHES && batch->ended_at - batch->launched_at > SLOW_FILL;
}

void gaps_note_end(struct lane *lane, struct batch *batch) { lane->needs_sample = was_trickled(batch); }

/* A lone tenant's batches take in its waits, and so may hide a long kernel. */
bool gaps_need_sample(struct lane *lane) { return lane->needs_sample && lane->gate->mode != ALONE; }

/* It starts from the pace with the gaps, so that few samples err on the side of the neighbours. */
void gaps_learn(struct lane *lane, int64_t took, int64_t now) {
    if (now - lane->sampled_at > SAMPLES_LAST) lane->sampled_pace = most(lane->pace, took);
    lane->sampled_pace += (took - lane->sampled_pace) / SAMPLES_REMEMBERED;
    lane->sampled_at = now;
}

int64_t gaps_within(struct lane *lane, int64_t from, int64_t until) {
    struct batch *batch = lane->head;
    if (!was_trickled(batch) || !batch->was_only_one || until - lane->sampled_at > SAMPLES_LAST) return 0;
    return most(least(until, batch->ended_at) - from - batch->launches * lane->sampled_pace, 0);
}
