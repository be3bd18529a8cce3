/* A null H100: stand-ins for CUDA's runtime and driver, cuBLAS, cuDNN and NCCL that compute nothing.
 *
 * Loaded with LD_PRELOAD, it lets a CUDA build of torch run with its real allocator, choice of kernels, compiler,
 * CUDA graphs and process groups. It shows memory, launches, waits and errors. It has no GPU times, and almost no
 * values (see values.c). Every entry point that these files leave out succeeds and does nothing: support/null_gpu.py
 * writes those when it builds the library.
 *
 * NULL_GPU_* variables shape it:
 *   MIB           the device's memory
 *   CONTEXT_MIB   how much of that CUDA's context and NCCL's buffers hold
 *   TRACE         if set, each call that matters is a line on standard output, among the program's own
 *   UNKNOWN_BYTE  what the host reads where a kernel should have left a result
 */
#define _GNU_SOURCE
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The library is loaded into every process, so it must export nothing but the originals' names. */
#pragma GCC visibility push(hidden)

/* device.c */
long setting(const char *name, long otherwise);
void trace(const char *format, ...) __attribute__((format(printf, 1, 2)));
void *new_handle(void);
cudaError_t fail(cudaError_t error);
size_t total_memory(void);

/* streams.c. Each returns the error that CUDA gives if a capture forbids the call. */
cudaError_t host_waits(const char *what);
cudaError_t launch(const char *kind, const char *name, void *stream);

/* values.c */
enum { MOST_KNOWN_BYTES = 4096 };
void forget_values(void);
void write_values(void *to, const void *from_host, size_t bytes);
void read_values(void *to_host, const void *from, size_t bytes);

#pragma GCC visibility pop
