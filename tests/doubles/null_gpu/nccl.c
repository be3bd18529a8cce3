/* NCCL, for one process that plays rank 0 of any number. The other ranks never lag, and send what it sends. */
#include "null_gpu.h"

#include <strings.h>

typedef struct { int ranks; } Communicator;
enum { SUM = 0, FLOAT32 = 7 }; /* nccl.h */
static const int TYPE_BYTES[] = {1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1};

/* As NCCL's own log has them, for nodes with InfiniBand and NVLink. */
static void log_transports(void) {
    const char *level = getenv("NCCL_DEBUG"), *path = getenv("NCCL_DEBUG_FILE");
    FILE *log = level && !strcasecmp(level, "INFO") && path ? fopen(path, "w") : NULL;
    if (!log) return;
    fputs("node:71:71 [0] NCCL INFO NCCL version 2.99.1+cuda13.0\n", log); /* not the one that torch came with */
    fputs("node:71:71 [0] NCCL INFO Using network IB\n", log);
    fputs("node:71:93 [0] NCCL INFO Channel 00/0 : 0[0] -> 1[1] via P2P/CUMEM\n", log);
    fputs("node:71:93 [0] NCCL INFO Channel 00/0 : 7[3] -> 0[0] [receive] via NET/IB/0/GDRDMA\n", log);
    fputs("node:71:93 [0] NCCL INFO Channel 01/0 : 0[0] -> 7[3] [send] via NET/IB/1/GDRDMA\n", log);
    fclose(log);
}

int ncclCommInitRankConfig(Communicator **made, int ranks) {
    log_transports();
    *made = new_handle();
    (*made)->ranks = ranks;
    return 0;
}

/* Which of the other ranks would have joined is unknown, so a part's values are this rank's alone. */
int ncclCommSplit(Communicator *whole, int colour, int key, Communicator **part) {
    *part = colour < 0 ? NULL : new_handle();
    if (*part) (*part)->ranks = 1;
    return 0;
}

int ncclCommGetAsyncError(Communicator *communicator, int *error) { return *error = 0; }

int ncclAllReduce(const void *from, void *to, size_t count, int type, int operation, Communicator *communicator) {
    float values[MOST_KNOWN_BYTES / sizeof(float)];
    size_t bytes = count * TYPE_BYTES[type];
    trace("nccl all_reduce %zu", bytes);
    if (type != FLOAT32 || operation != SUM || bytes > MOST_KNOWN_BYTES) return forget_values(), 0;
    read_values(values, from, bytes);
    for (size_t i = 0; i < count; i++) values[i] *= communicator->ranks;
    write_values(to, values, bytes);
    return 0;
}

int ncclAllGather(const void *from, char *to, size_t count, int type, Communicator *communicator) {
    char values[MOST_KNOWN_BYTES];
    size_t bytes = count * TYPE_BYTES[type];
    trace("nccl all_gather %zu", bytes);
    if (bytes * communicator->ranks > MOST_KNOWN_BYTES) return forget_values(), 0;
    read_values(values, from, bytes);
    for (int rank = 1; rank < communicator->ranks; rank++) memcpy(values + rank * bytes, values, bytes);
    write_values(to, values, bytes * communicator->ranks);
    return 0;
}

static int transfer(const char *name, size_t count, int type) {
    trace("nccl %s %zu", name, count * TYPE_BYTES[type]);
    return forget_values(), 0;
}

int ncclReduceScatter(const void *from, void *to, size_t count, int type) { return transfer("reduce_scatter", count, type); }

/* The stages of a pipeline vote through small messages, so the neighbour answers with what it was last told. */
static char told[MOST_KNOWN_BYTES];
static size_t told_bytes;

int ncclSend(const void *from, size_t count, int type) {
    told_bytes = count * TYPE_BYTES[type];
    if (told_bytes <= MOST_KNOWN_BYTES) read_values(told, from, told_bytes);
    return transfer("send", count, type);
}

int ncclRecv(void *to, size_t count, int type) {
    transfer("receive", count, type);
    if (count * TYPE_BYTES[type] == told_bytes) write_values(to, told, told_bytes);
    return 0;
}
