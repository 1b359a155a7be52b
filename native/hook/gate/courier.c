/* The link to the arbiter; runtime/gpuslice/arbiter/protocol.py describes the messages. */
#include "memory/memory.h"
#include "state.h"

#include <errno.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#define HEARTBEAT (100 * MILLISECOND)
#define ARBITER_PATIENCE SECOND
#define CHORES_EVERY (500 * MILLISECOND)
/* A card interrupts a process only at the end of its slice, and then for a slice of another's. */
#define BRIEF_WORK (3 * SLICE / 2)
#define LONE_REPORTS (50 * MILLISECOND)
#define LATEST_REPORTS (20 * MILLISECOND)
enum { VERSION = 1, REPORT = 1, ORDER = 2, USAGE = 3 };
enum { WANTS = 1, BUSY = 2, PING = 4, MEASURED = 8, OVERDUE = 16, WAS_BRIEF = 32, UNEXPECTED = 64 };
enum { LENDS = 1, SHORT_QUEUE = 2, SELDOM = 4 };

struct message {
    uint8_t version, kind, gpu, value;
    uint32_t lease;
    uint64_t figure;
};

struct courier {
    struct gate *gate;
    int64_t asked_at, heartbeat_at, chores_at;
};

static int state_of(struct gate *gate, int64_t now) {
    if (gate->mode == BRIEF) return 0;
    bool is_busy = gate_is_busy(gate, now);
    bool wants = gate->waiters || (gate->mode == FIRST ? is_busy : gate->mode != CLOSED);
    return (wants ? WANTS : 0) | (is_busy ? BUSY : 0) | (gate->is_overdue ? OVERDUE : 0);
}

/* The arbiter has no hurry to hear of a lone tenant, or of a long kernel that has outlasted its turn. */
static int64_t report_every(struct gate *gate, int64_t now) {
    if (gate->mode == ALONE) return LONE_REPORTS;
    if (gate->mode == OPEN && gate->reports_seldom && !gate->is_away) return LATEST_REPORTS / 2;
    if (gate->mode != CLOSED || !gate->is_running) return SLICE;
    return least(most((now - most(gate->changed_at, gate->meter.stretch_began)) / 16, SLICE), LATEST_REPORTS);
}

static void send_report(struct gate *gate, int flags, int64_t length, int64_t end, int64_t now) {
    int64_t left = 0;
    for (struct lane *lane = gate->active; lane; lane = lane->next_active)
        left = most(left, work_left(lane, now));
    int64_t lease = least(left + 2 * report_every(gate, now), 1000 * SECOND);
    uint64_t span = (uint64_t)(end / MICROSECOND) << 32 | (uint32_t)(length / MICROSECOND);
    struct message report = {VERSION, REPORT, gate - gates, flags | MEASURED, lease / MICROSECOND, span};
    gate->reported = flags & (WANTS | BUSY | OVERDUE);
    gate->reported_at = now;
    /* After a lost report the two would disagree, so the courier is made to connect afresh. */
    if (gate->socket >= 0 && send(gate->socket, &report, sizeof report, MSG_NOSIGNAL | MSG_DONTWAIT) < 0)
        shutdown(gate->socket, SHUT_RDWR);
}

void courier_report(struct gate *gate, int64_t now) {
    if (gate->is_away || gate->mode == BRIEF) return;
    struct meter *meter = &gate->meter;
    int state = state_of(gate, now);
    bool is_due = now - gate->reported_at >= report_every(gate, now) && (state & BUSY || meter->all);
    if (state == gate->reported && !is_due) return;
    /* Work that is still running cannot yet be called brief. */
    bool is_brief = meter->longest_stretch < BRIEF_WORK;
    if (is_brief && gate->is_running && meter->all <= meter->all_until - meter->stretch_began)
        return send_report(gate, state, 0, 0, now);
    int64_t expected = least(meter->expected, meter->all), unexpected = meter->all - expected;
    if (unexpected) send_report(gate, state | UNEXPECTED, unexpected, meter->all_until - expected, now);
    if (expected || !unexpected)
        send_report(gate, state | (is_brief ? WAS_BRIEF : 0), expected, meter->all_until, now);
    meter->all = meter->expected = meter->longest_stretch = meter->undisturbed = 0;
}

static void set_away(struct gate *gate, bool away) {
    if (away == gate->is_away) return;
    DEBUG(away ? "the arbiter is away; keeping to the request on %s" : "the arbiter is back on %s",
          gate->gpu->uuid);
    gate->is_away = away;
    gate_set_mode(gate, CLOSED);
    if (away) fallback_begin(gate);
}

static void receive(struct courier *courier) {
    struct gate *gate = courier->gate;
    struct message message;
    ssize_t size;
    while ((size = recv(gate->socket, &message, sizeof message, 0)) == sizeof message) {
        if (message.kind == USAGE && !exiting)
            overhead_correct(gate->gpu, least(message.figure, INT64_C(1) << 50));
        if (message.kind != ORDER || message.value > FINISH) continue;
        HOLD(&gate->lock);
        courier->asked_at = 0;
        gate->arbiter_lends = message.lease & LENDS;
        gate->is_beside_latency = message.lease & SHORT_QUEUE;
        gate->reports_seldom = message.lease & SELDOM;
        set_away(gate, false);
        /* One that crossed a wish is void, and the arbiter knows. */
        if (message.value == BRIEF && gate->reported) continue;
        gate_set_mode(gate, message.value);
        bool is_opening = !message.figure && message.value != CLOSED && message.value != BRIEF;
        if (is_opening) gate->reported = -1; /* it is acknowledged */
        courier_report(gate, monotonic_ns());
    }
    if (size < 0 && (errno == EAGAIN || errno == EINTR)) return;
    HOLD(&gate->lock);
    close(gate->socket);
    gate->socket = -1;
    set_away(gate, true);
}

static void heartbeat(struct courier *courier) {
    struct gate *gate = courier->gate;
    HOLD(&gate->lock);
    int64_t now = monotonic_ns();
    bool connecting = gate->socket < 0;
    if (connecting) gate->socket = share_connect();
    if (gate->socket < 0 || (courier->asked_at && now - courier->asked_at > ARBITER_PATIENCE))
        set_away(gate, true);
    if (connecting || gate->is_away || state_of(gate, now)) {
        send_report(gate, state_of(gate, now) | PING, 0, 0, now);
        if (!courier->asked_at) courier->asked_at = now;
    }
    courier->heartbeat_at = now + HEARTBEAT;
}

/* Pools shrink unseen, and the share's other processes should get that memory back. */
static void do_chores(struct gpu *gpu) {
    share_reload();
    if (!exiting) pools_settle(gpu, false);
}

void *courier_run(void *argument) {
    struct courier courier = {.gate = argument};
    struct gate *gate = argument;
    relax_own_thread();
    for (;;) {
        int64_t now = monotonic_ns();
        if (now >= courier.heartbeat_at) heartbeat(&courier);
        if (now >= courier.chores_at) do_chores(gate->gpu), courier.chores_at = now + CHORES_EVERY;
        struct pollfd link = {gate->socket, POLLIN, 0};
        if (poll(&link, 1, (courier.heartbeat_at - now) / MILLISECOND + 1) > 0) receive(&courier);
    }
    return NULL;
}
