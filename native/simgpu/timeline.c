/* Each card runs the processes that have work in turn, a slice at a time, as NVIDIA's scheduler does. */
#include "board.h"

#define SLICE (2 * MILLISECOND)
#define SWEEP_EVERY (20 * MILLISECOND)
#define LONGEST_CATCH_UP (600 * SECOND)

static bool has_work(const struct seat *seat, int minor) {
    return seat->taken && seat->minor == minor &&
           (seat->done < seat->submitted || seat->meetings_held < seat->meetings_asked);
}

static int64_t next_stop(const struct seat *seat) {
    if (seat->meetings_held == seat->meetings_asked) return seat->submitted;
    return seat->meetings[seat->meetings_held % MAX_MEETINGS];
}

static struct seat *seat_to_run(struct timeline *line, int minor) {
    if (line->slice_left > 0 && has_work(&board->seats[line->running], minor))
        return &board->seats[line->running];
    for (int step = 1; step <= board->seat_count; step++) {
        int next = (line->running + step) % board->seat_count;
        if (has_work(&board->seats[next], minor)) {
            line->running = next;
            line->slice_left = SLICE;
            return &board->seats[next];
        }
    }
    return NULL;
}

static void note_run(struct seat *seat, int64_t end) {
    struct run *last = &seat->runs[(seat->run_count - 1) % HISTORY];
    if (seat->run_count == 0 || end - last->time != seat->done - last->done)
        last = &seat->runs[seat->run_count++ % HISTORY];
    *last = (struct run){seat->done, end};
}

static void advance_card(int minor, int64_t time, int64_t until) {
    struct timeline *line = &board->timelines[minor];
    for (struct seat *seat; time < until && (seat = seat_to_run(line, minor));) {
        int64_t step = until - time < line->slice_left ? until - time : line->slice_left;
        int64_t ahead = next_stop(seat) - seat->done;
        seat->at_meeting = ahead == 0;
        if (!seat->at_meeting) {
            step = ahead < step ? ahead : step;
            seat->done += step;
            note_run(seat, time + step);
        }
        seat->busy += step;
        line->busy += step;
        line->slice_left -= step;
        time += step;
    }
}

static void hold_meetings(void) {
    struct seat *first = NULL;
    for (struct seat *seat = board->seats; seat < board->seats + board->seat_count; seat++) {
        if (!seat->taken || !seat->at_meeting) continue;
        if (!first) {
            first = seat;
            continue;
        }
        first->at_meeting = seat->at_meeting = false;
        first->meetings_held++;
        seat->meetings_held++;
        first = NULL;
    }
}

void timelines_advance(void) {
    int64_t now = monotonic_ns();
    int64_t from = now - board->now > LONGEST_CATCH_UP ? now - LONGEST_CATCH_UP : board->now;
    if (now - board->swept > SWEEP_EVERY) board_sweep();
    bool advanced[256] = {false};
    for (struct seat *seat = board->seats; seat < board->seats + board->seat_count; seat++) {
        if (!seat->taken || advanced[seat->minor]) continue;
        advanced[seat->minor] = true;
        advance_card(seat->minor, from, now);
    }
    hold_meetings();
    board->now = now;
}

int64_t seat_time_to(const struct seat *seat, int64_t mark) {
    if (seat->done >= mark) return 0;
    if (seat->at_meeting) return 300 * MICROSECOND;
    const struct timeline *line = &board->timelines[seat->minor];
    const struct seat *running = &board->seats[line->running];
    int64_t turn = 0;
    if (running != seat && has_work(running, seat->minor)) {
        turn = running->submitted - running->done;
        if (turn > line->slice_left || running->at_meeting) turn = line->slice_left;
    }
    return turn + mark - seat->done;
}

int64_t seat_reached_at(const struct seat *seat, int64_t mark) {
    int64_t time = 0;
    for (uint64_t back = 1; back <= seat->run_count && back <= HISTORY; back++) {
        const struct run *run = &seat->runs[(seat->run_count - back) % HISTORY];
        if (run->done < mark) break;
        time = run->time - (run->done - mark);
    }
    return time;
}
