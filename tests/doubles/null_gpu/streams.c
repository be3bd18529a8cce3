/* Streams, events and graphs, with CUDA's rules for what may happen during a capture. */
#include "null_gpu.h"

/* A stream or an event, which knows the capture that it belongs to. */
typedef struct { int capture; } Member;

static int capture; /* the number of the one in progress, or 0 */
static int captures_begun;
static bool spoilt;
static __thread enum cudaStreamCaptureMode mode;

static bool is_default(void *stream) { return (uintptr_t)stream <= (uintptr_t)cudaStreamPerThread; }

static bool is_captured(void *member) {
    return capture && !is_default(member) && ((Member *)member)->capture == capture;
}

static cudaError_t spoil(cudaError_t error) {
    spoilt = true;
    return fail(error);
}

static bool capture_forbids(void) { return capture && mode != cudaStreamCaptureModeRelaxed; }

cudaError_t host_waits(const char *what) {
    trace("wait %s", what);
    return capture_forbids() ? spoil(cudaErrorStreamCaptureUnsupported) : cudaSuccess;
}

cudaError_t launch(const char *kind, const char *name, void *stream) {
    forget_values();
    /* CUDA runs such work once, at the capture, and says nothing. The replays then lack it. */
    if (capture_forbids() && !is_captured(stream)) trace("escaped %s", name);
    trace("%s %s", kind, name);
    return cudaSuccess;
}

cudaError_t cudaThreadExchangeStreamCaptureMode(enum cudaStreamCaptureMode *other) {
    enum cudaStreamCaptureMode before = mode;
    mode = *other;
    *other = before;
    return cudaSuccess;
}

/* Streams and events */

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned flags) { return *stream = new_handle(), 0; }
cudaError_t cudaStreamCreateWithPriority(cudaStream_t *stream, unsigned flags, int priority) {
    return cudaStreamCreateWithFlags(stream, flags);
}

cudaError_t cudaDeviceGetStreamPriorityRange(int *least, int *greatest) {
    *least = 0;
    *greatest = -5;
    return cudaSuccess;
}

cudaError_t cudaEventCreate(cudaEvent_t *event) { return *event = new_handle(), cudaSuccess; }
cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags) { return cudaEventCreate(event); }
cudaError_t cudaEventDestroy(cudaEvent_t event) { return free(event), cudaSuccess; }

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
    ((Member *)event)->capture = is_captured(stream) ? capture : 0;
    return cudaSuccess;
}

cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned flags) {
    return cudaEventRecord(event, stream);
}

/* A stream joins a capture by waiting for one of its events. */
cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
    if (!is_captured(event)) return cudaSuccess;
    if (is_default(stream)) return spoil(cudaErrorStreamCaptureImplicit);
    ((Member *)stream)->capture = capture;
    return cudaSuccess;
}

/* All of a tuner's candidates tie, and so long a time makes it try each only a few times. */
cudaError_t cudaEventElapsedTime(float *ms, cudaEvent_t start, cudaEvent_t end) { return *ms = 10, cudaSuccess; }

cudaError_t cudaDeviceSynchronize(void) { return host_waits("device"); }
cudaError_t cudaEventSynchronize(cudaEvent_t event) { return host_waits("event"); }
cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
    return is_captured(stream) ? spoil(cudaErrorStreamCaptureUnsupported) : host_waits("stream");
}

/* Graphs */

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, enum cudaStreamCaptureMode how) {
    if (is_default(stream)) return fail(cudaErrorStreamCaptureUnsupported);
    ((Member *)stream)->capture = capture = ++captures_begun;
    spoilt = false;
    return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *graph) {
    capture = 0;
    *graph = spoilt ? NULL : new_handle();
    return spoilt ? fail(cudaErrorStreamCaptureInvalidated) : cudaSuccess;
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, enum cudaStreamCaptureStatus *status) {
    *status = is_captured(stream) ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
    return cudaSuccess;
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, enum cudaStreamCaptureStatus *status, unsigned long long *id,
                                     cudaGraph_t *graph, const cudaGraphNode_t **nodes,
#if CUDART_VERSION >= 13000
                                     const cudaGraphEdgeData **edges,
#endif
                                     size_t *node_count) {
    if (id) *id = capture;
    if (graph) *graph = (cudaGraph_t)&capture;
    if (node_count) *node_count = 0;
    return cudaStreamIsCapturing(stream, status);
}

cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t *nodes, size_t *count) { return *count = 1, 0; }
cudaError_t cudaGraphLaunch(cudaGraphExec_t graph, cudaStream_t stream) { return launch("graph", "replay", stream); }
cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t *ready, cudaGraph_t graph, unsigned long long flags) {
    return *ready = new_handle(), cudaSuccess;
}
