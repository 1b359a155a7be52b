/* Streams, events and waiting. A process's streams on one card share one queue: each kernel fills the card.
 */
#include "driver.h"

#include <sched.h>
#include <time.h>

/* A sleep overshoots by about this much, so a spinning wait covers the rest as the real driver does. */
#define SLEEP_ERROR (80 * MICROSECOND)
#define LONGEST_SLEEP (20 * MILLISECOND)

struct CUevent_st {
    CUcontext context;
    unsigned flags;
    int64_t mark, recorded_at, reached_at;
    struct capture *capture;
};

__thread CUstream default_stream;
static __thread CUstream own_streams[MAX_CARDS];

CUresult find_stream(CUstream *stream) {
    if (!*stream) *stream = default_stream;
    if (*stream > CU_STREAM_PER_THREAD)
        return (*stream)->destroyed ? CUDA_ERROR_INVALID_HANDLE : current_context(&(*stream)->context);
    CUcontext context = NULL;
    TRY(current_context(&context));
    if (*stream != CU_STREAM_PER_THREAD) GIVE(stream, &context->legacy);
    CUstream *own = &own_streams[context->device - devices];
    if (!*own || (*own)->context != context) TRY(cuStreamCreate(own, 0));
    GIVE(stream, *own);
}

static int64_t time_to(struct device *device, int64_t mark) {
    board_lock();
    if (device->seat->done < mark) timelines_advance();
    int64_t time = seat_time_to(device->seat, mark);
    board_unlock();
    return time;
}

void wait_for(struct device *device, int64_t mark, bool spin) {
    for (int64_t time; (time = time_to(device, mark)) > 0;) {
        time -= spin ? SLEEP_ERROR : 0;
        if (time > 0)
            nanosleep(&(struct timespec){0, time < LONGEST_SLEEP ? time : LONGEST_SLEEP}, NULL);
        else
            sched_yield();
    }
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
    CUcontext context = NULL;
    TRY(current_context(&context));
    REQUIRE(stream);
    *stream = malloc(sizeof **stream);
    **stream = (struct CUstream_st){.context = context, .flags = flags};
    return CUDA_SUCCESS;
}

CUresult cuStreamCreateWithPriority(CUstream *stream, unsigned flags, int priority) {
    return cuStreamCreate(stream, flags);
}

CUresult cuStreamDestroy_v2(CUstream stream) {
    LOCKED;
    if (stream <= CU_STREAM_PER_THREAD) return CUDA_ERROR_INVALID_HANDLE;
    TRY(find_stream(&stream));
    stream->destroyed = true;
    return CUDA_SUCCESS;
}

CUresult cuStreamGetCtx(CUstream stream, CUcontext *context) {
    TRY(find_stream(&stream));
    GIVE(context, stream->context);
}

static int64_t end_of(CUstream stream) {
    return stream == &stream->context->legacy ? stream->context->device->seat->submitted : stream->mark;
}

static CUresult observe_stream(CUstream *stream, int64_t *mark) {
    LOCKED;
    TRY(find_stream(stream));
    TRY(check_legacy_use(*stream));
    struct capture *capture = capture_of(*stream);
    if (capture) return capture->invalidated = true, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    *mark = end_of(*stream);
    return check_unsafe_call();
}

CUresult cuStreamQuery(CUstream stream) {
    int64_t mark;
    TRY(observe_stream(&stream, &mark));
    return time_to(stream->context->device, mark) ? CUDA_ERROR_NOT_READY : CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream stream) {
    int64_t mark;
    TRY(observe_stream(&stream, &mark));
    wait_for(stream->context->device, mark, true);
    LOCKED;
    pools_release(stream->context->device, false);
    return CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent *event, unsigned flags) {
    CUcontext context = NULL;
    TRY(current_context(&context));
    REQUIRE(event);
    *event = malloc(sizeof **event);
    **event = (struct CUevent_st){.context = context, .flags = flags};
    return CUDA_SUCCESS;
}

CUresult cuEventDestroy_v2(CUevent event) {
    return event ? free(event), CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
}

static CUresult record(CUevent event, CUcontext context, int64_t mark, struct capture *capture) {
    if (!event || event->context != context) return CUDA_ERROR_INVALID_HANDLE;
    *event = (struct CUevent_st){context, event->flags, mark, monotonic_ns(), 0, capture};
    return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
    LOCKED;
    TRY(find_stream(&stream));
    TRY(check_legacy_use(stream));
    return record(event, stream->context, end_of(stream), capture_of(stream));
}

CUresult cuEventRecordWithFlags(CUevent event, CUstream stream, unsigned flags) {
    return cuEventRecord(event, stream);
}

CUresult cuCtxRecordEvent(CUcontext context, CUevent event) {
    LOCKED;
    TRY(current_context(&context));
    TRY(check_not_capturing(context));
    return record(event, context, context->device->seat->submitted, NULL);
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
    LOCKED;
    TRY(find_stream(&stream));
    TRY(check_legacy_use(stream));
    if (!event) return CUDA_ERROR_INVALID_HANDLE;
    if (event->capture && !event->capture->ended) stream->capture = event->capture;
    if (event->context->device == stream->context->device && event->mark > stream->mark)
        stream->mark = event->mark;
    return CUDA_SUCCESS;
}

static CUresult observe_event(CUevent event) {
    LOCKED;
    if (!event) return CUDA_ERROR_INVALID_HANDLE;
    TRY(current_context(&event->context));
    if (event->capture) return event->capture->invalidated = true, CUDA_ERROR_CAPTURED_EVENT;
    return check_unsafe_call();
}

CUresult cuEventQuery(CUevent event) {
    TRY(observe_event(event));
    if (time_to(event->context->device, event->mark)) return CUDA_ERROR_NOT_READY;
    board_lock();
    if (!event->reached_at) event->reached_at = seat_reached_at(event->context->device->seat, event->mark);
    if (event->reached_at < event->recorded_at) event->reached_at = event->recorded_at;
    board_unlock();
    return CUDA_SUCCESS;
}

CUresult cuEventSynchronize(CUevent event) {
    TRY(observe_event(event));
    wait_for(event->context->device, event->mark, !(event->flags & CU_EVENT_BLOCKING_SYNC));
    return cuEventQuery(event);
}

CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end) {
    TRY(cuEventQuery(start));
    TRY(cuEventQuery(end));
    if (!start->recorded_at || !end->recorded_at || (start->flags | end->flags) & CU_EVENT_DISABLE_TIMING)
        return CUDA_ERROR_INVALID_HANDLE;
    GIVE(milliseconds, (end->reached_at - start->reached_at) / 1e6);
}

CUresult cuEventElapsedTime_v2(float *milliseconds, CUevent start, CUevent end) {
    return cuEventElapsedTime(milliseconds, start, end);
}
