/* The watcher waits for one batch of launches while the next queues behind it, so the device never runs dry,
 * and sizes the batches by how long the last one took. It gives the GPU up as soon as the program leaves it
 * idle. */
#include "gate.h"

#define SHARED_BATCH (3 * MILLISECOND)
#define LONE_BATCH (100 * MILLISECOND)
#define IDLE_GRACE \
    (400 * MICROSECOND) /* longer than a program takes between a synchronisation and its next launch */
#define SHARED_REST (200 * MICROSECOND)
#define LONE_REST (40 * MILLISECOND)
#define RELIEF_AFTER (2 * SECOND)
enum { GROWTH = 4, SMALLEST_LONE_WINDOW = 2, LARGEST_WINDOW = 1 << 24, FIRST_RELIEF = 8 };

static void resize_window(struct gate *gate, int64_t launches, int64_t took) {
    bool alone = gate->mode == ALONE;
    int64_t fitting = launches * (alone ? LONE_BATCH : SHARED_BATCH) / most(took, 1);
    int64_t window = least(fitting, gate->starved ? gate->window * GROWTH : gate->window);
    gate->window = least(most(window, alone ? SMALLEST_LONE_WINDOW : 1), LARGEST_WINDOW);
}

static void follow_batch(struct gpu *gpu, struct gate *gate) {
    uint64_t returned = gate_returned(gate);
    int64_t began = monotonic_ns();
    enum mode mode = gate->mode;
    gate->horizon = gate_entered(gate);
    bool was_starved = gate->starved;
    gate->starved = false;
    gate->relief_at = began + RELIEF_AFTER;
    gate->relief_tickets = FIRST_RELIEF;
    gate_refill(gate);

    pthread_mutex_unlock(&gate->lock);
    bool observed = returned == gate->finished || await_device(gpu);
    pthread_mutex_lock(&gate->lock);
    /* Unobserved, a batch is taken to last as long as it was sized to. */
    while (!observed && monotonic_ns() < began + SHARED_BATCH) gate_wait(gate, began + SHARED_BATCH);

    gate->relief_at = 0;
    gate->idle_since = monotonic_ns();
    bool waiting = gate->starved;
    gate->starved |= was_starved;
    if (observed && returned > gate->finished && (mode == ALONE) == (gate->mode == ALONE))
        resize_window(gate, least(returned - gate->finished, LARGEST_WINDOW), gate->idle_since - began);
    gate->starved = waiting;
    gate->finished = returned;

    int64_t rested = began + (gate->mode == ALONE ? LONE_REST : SHARED_REST);
    while (gate->mode == mode && !gate->starved && gate_entered(gate) != gate->finished &&
           monotonic_ns() < rested)
        gate_wait(gate, rested);
}

static void idle(struct gate *gate) {
    int64_t now = monotonic_ns();
    if (gate->mode == OPEN && !gate->waiters && now >= gate->idle_since + IDLE_GRACE)
        gate_set_mode(gate, CLOSED);
    courier_report(gate, false);
    if (gate->mode == OPEN)
        gate_wait(gate, gate->waiters ? now + IDLE_GRACE : gate->idle_since + IDLE_GRACE);
    else if (gate->mode == ALONE || gate_entered(gate) == gate->finished)
        gate_wait(gate, now + (gate->mode == ALONE ? LONE_REST : 3600 * SECOND));
}

void *watcher_run(void *argument) {
    struct gpu *gpu = argument;
    struct gate *gate = &gates[gpu->index];
    relax_own_thread();
    pthread_mutex_lock(&gate->lock);
    for (;;) {
        bool unpaced = gate->mode == ALONE && !can_mark_without_waiting();
        if (gate_entered(gate) != gate->finished && !unpaced)
            follow_batch(gpu, gate);
        else
            idle(gate);
    }
    return NULL;
}
