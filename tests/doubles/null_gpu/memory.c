/* Device memory is a range of addresses with nothing behind it, so the host crashes if it touches one. */
#include "null_gpu.h"

#include <sys/mman.h>

#define DEVICE_START ((char *)0x100000000000)
#define DEVICE_END ((char *)0x200000000000)
#define PAGE ((size_t)2 << 20)

typedef struct { char *start; size_t bytes; } Block;
enum { MOST_BLOCKS = 1 << 16 };
static Block allocated[MOST_BLOCKS], pinned[MOST_BLOCKS];
static int allocations, pins;
static size_t used;

static bool on_device(const void *address) { return (char *)address >= DEVICE_START && (char *)address < DEVICE_END; }

/* 2.9 GiB is an allowance for a rank of a large job. A lone process needs less. */
static size_t free_memory(void) { return total_memory() - ((size_t)setting("CONTEXT_MIB", 2970) << 20) - used; }

cudaError_t cudaMemGetInfo(size_t *free, size_t *total) {
    *free = free_memory();
    *total = total_memory();
    return cudaSuccess;
}

cudaError_t cudaMalloc(void **address, size_t bytes) {
    static char *next = DEVICE_START;
    if (bytes > free_memory() || allocations == MOST_BLOCKS) {
        trace("refused %zu", bytes);
        return fail(cudaErrorMemoryAllocation);
    }
    trace("malloc %zu", bytes);
    allocated[allocations++] = (Block){next, bytes};
    *address = next;
    next += (bytes / PAGE + 1) * PAGE;
    used += bytes;
    return cudaSuccess;
}

cudaError_t cudaFree(void *address) {
    if (!address) return cudaSuccess;
    for (int i = 0; i < allocations; i++) {
        if (allocated[i].start == address) {
            used -= allocated[i].bytes;
            allocated[i] = allocated[--allocations];
            break;
        }
    }
    return host_waits("cudaFree");
}

cudaError_t cudaHostAlloc(void **address, size_t bytes, unsigned flags) {
    if (pins == MOST_BLOCKS) return fail(cudaErrorMemoryAllocation);
    trace("pin %zu", bytes);
    *address = mmap(NULL, bytes + 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    pinned[pins++] = (Block){*address, bytes};
    return cudaSuccess;
}

static enum cudaMemoryType type_of(const char *address) {
    if (on_device(address)) return cudaMemoryTypeDevice;
    for (int i = 0; i < pins; i++)
        if (address >= pinned[i].start && address < pinned[i].start + pinned[i].bytes) return cudaMemoryTypeHost;
    return cudaMemoryTypeUnregistered;
}

cudaError_t cudaPointerGetAttributes(struct cudaPointerAttributes *found, const void *address) {
    *found = (struct cudaPointerAttributes){.type = type_of(address), .devicePointer = (void *)address};
    return cudaSuccess;
}

/* Triton asks for each argument's address on the device. */
CUresult cuPointerGetAttribute(void *found, CUpointer_attribute which, CUdeviceptr address) {
    *(CUdeviceptr *)found = address;
    return on_device((void *)address) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes, enum cudaMemcpyKind kind, cudaStream_t stream) {
    if (!on_device(to)) {
        trace("copy to_host %zu", bytes);
        read_values(to, from, bytes);
        return type_of(to) == cudaMemoryTypeHost ? cudaSuccess : host_waits("a copy to memory that is not pinned");
    }
    if (!on_device(from)) {
        trace("copy to_device %zu", bytes);
        write_values(to, from, bytes);
        return cudaSuccess;
    }
    if (bytes > MOST_KNOWN_BYTES) return launch("copy", "on_device", stream);
    char values[MOST_KNOWN_BYTES];
    trace("copy on_device");
    read_values(values, from, bytes);
    write_values(to, values, bytes);
    return cudaSuccess;
}

cudaError_t cudaMemcpy(void *to, const void *from, size_t bytes, enum cudaMemcpyKind kind) {
    return cudaMemcpyAsync(to, from, bytes, kind, NULL) ?: host_waits("cudaMemcpy");
}

cudaError_t cudaMemsetAsync(void *address, int value, size_t bytes, cudaStream_t stream) {
    return launch("kernel", "memset", stream);
}
