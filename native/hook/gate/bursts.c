/* A process that only wakes for brief bursts launches them unasked, and reports several at once. The card's
 * own slicing fits them in beside whoever has the turn. Anything more makes it ask as any other does. */
#include "state.h"

#define LONGEST_BURST MILLISECOND
#define SHORTEST_SLEEP (5 * MILLISECOND)
#define MOST_UNREPORTED (2 * MILLISECOND)
#define LATEST_REPORT (500 * MILLISECOND)

void burst_note_launch(struct gate *gate, int64_t now) {
    if (gate->mode != BRIEF) return;
    if (!gate->active && now - gate->active_at > SHORTEST_SLEEP) gate->burst_began = now;
    if (now - gate->burst_began > LONGEST_BURST) gate_set_mode(gate, OPEN);
}

int64_t burst_report_due(struct gate *gate) {
    return gate->meter.all >= MOST_UNREPORTED ? 0 : gate->changed_at + LATEST_REPORT;
}

void burst_review(struct gate *gate, int64_t now) {
    if (gate->mode != BRIEF) return;
    if (gate->is_overdue || gate->meter.longest_stretch > LONGEST_BURST)
        gate_set_mode(gate, OPEN);
    else if (gate->meter.all && !gate->waiters && !gate->active && now >= burst_report_due(gate))
        gate_set_mode(gate, CLOSED);
}
