/* Stream capture, with the rules that cuda.h gives for what may be called meanwhile. */
#include "driver.h"

_Atomic int capture_count;
static struct capture *captures; /* those under way */
static __thread CUstreamCaptureMode thread_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

struct capture *capture_of(CUstream stream) {
    return stream->capture && !stream->capture->ended ? stream->capture : NULL;
}

CUresult check_unsafe_call(void) {
    CUresult result = CUDA_SUCCESS;
    for (struct capture *capture = captures; capture; capture = capture->next) {
        bool barred = pthread_equal(capture->thread, pthread_self())
                          ? capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED
                          : capture->mode == CU_STREAM_CAPTURE_MODE_GLOBAL && thread_mode == capture->mode;
        if (barred && thread_mode != CU_STREAM_CAPTURE_MODE_RELAXED) {
            capture->invalidated = true;
            result = CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
        }
    }
    return result;
}

static bool conflicts(CUcontext context, bool blocking_only, bool invalidate) {
    bool found = false;
    for (struct capture *capture = captures; capture; capture = capture->next) {
        if (capture->origin->context != context) continue;
        if (blocking_only && capture->origin->flags & CU_STREAM_NON_BLOCKING) continue;
        capture->invalidated |= invalidate;
        found = true;
    }
    return found;
}

CUresult check_not_capturing(CUcontext context) {
    return conflicts(context, false, true) ? CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED : CUDA_SUCCESS;
}

CUresult check_legacy_use(CUstream stream) {
    if (stream == &stream->context->legacy && conflicts(stream->context, true, true))
        return CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
    return capture_of(stream) && stream->capture->invalidated ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED
                                                              : CUDA_SUCCESS;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
    REQUIRE(mode && *mode <= CU_STREAM_CAPTURE_MODE_RELAXED);
    CUstreamCaptureMode previous = thread_mode;
    thread_mode = *mode;
    GIVE(mode, previous);
}

CUresult cuStreamBeginCapture_v2(CUstream stream, CUstreamCaptureMode mode) {
    LOCKED;
    TRY(find_stream(&stream));
    if (stream == &stream->context->legacy) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    if (capture_of(stream)) return CUDA_ERROR_ILLEGAL_STATE;
    struct capture *capture = malloc(sizeof *capture);
    *capture = (struct capture){
        calloc(1, sizeof *capture->graph), stream, mode, pthread_self(), false, false, captures};
    stream->capture = captures = capture;
    capture_count++;
    return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture(CUstream stream) {
    return cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph) {
    LOCKED;
    TRY(find_stream(&stream));
    struct capture *capture = capture_of(stream), **link = &captures;
    if (!capture) return CUDA_ERROR_ILLEGAL_STATE;
    if (capture->origin != stream) return CUDA_ERROR_STREAM_CAPTURE_UNMATCHED;
    if (capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED && !pthread_equal(capture->thread, pthread_self()))
        return CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD;
    while (*link != capture) link = &(*link)->next;
    *link = capture->next;
    capture->ended = true;
    capture_count--;
    if (graph) *graph = capture->invalidated ? NULL : capture->graph;
    return capture->invalidated ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status) {
    LOCKED;
    TRY(find_stream(&stream));
    if (stream == &stream->context->legacy && conflicts(stream->context, true, false))
        return CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
    if (!capture_of(stream)) GIVE(status, CU_STREAM_CAPTURE_STATUS_NONE);
    GIVE(status, stream->capture->invalidated ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                              : CU_STREAM_CAPTURE_STATUS_ACTIVE);
}
