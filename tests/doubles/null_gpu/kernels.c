/* Launches of torch's own kernels, through the runtime, and of Triton's, through the driver. */
#include "null_gpu.h"

/* Each library registers its kernels as it loads, by the address of a function on the host. */
enum { SLOTS = 1 << 18 };
static struct { const void *function; const char *name; } kernels[SLOTS];

static int slot_of(const void *function) {
    int slot = ((uintptr_t)function >> 4) * 2654435761u % SLOTS;
    while (kernels[slot].function && kernels[slot].function != function) slot = (slot + 1) % SLOTS;
    return slot;
}

void **__cudaRegisterFatBinary(void *binary) { return new_handle(); }

void __cudaRegisterFunction(void **binary, const char *function, char *device_function, const char *name) {
    int slot = slot_of(function);
    kernels[slot].function = function;
    kernels[slot].name = name;
}

int __cudaGetKernel(const void **kernel, const void *function) { return *kernel = function, cudaSuccess; }

/* nvcc turns <<<...>>> into a push, and the kernel's function on the host pops it. */
typedef struct { dim3 grid, block; size_t shared; void *stream; } Configuration;
static __thread Configuration pushed;

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared, void *stream) {
    pushed = (Configuration){grid, block, shared, stream};
    return cudaSuccess;
}

int __cudaPopCallConfiguration(dim3 *grid, dim3 *block, size_t *shared, void **stream) {
    *grid = pushed.grid;
    *block = pushed.block;
    *shared = pushed.shared;
    *stream = pushed.stream;
    return cudaSuccess;
}

static bool fits(unsigned x, unsigned y, unsigned z) {
    return x && y && z && x <= INT32_MAX && y <= UINT16_MAX && z <= UINT16_MAX;
}

cudaError_t cudaLaunchKernel(const void *function, dim3 grid, dim3 block, void **arguments, size_t shared,
                             cudaStream_t stream) {
    if (!fits(grid.x, grid.y, grid.z)) return fail(cudaErrorInvalidConfiguration);
    return launch("kernel", kernels[slot_of(function)].name ?: "?", stream);
}

int __cudaLaunchKernel(const void *function, dim3 grid, dim3 block, void **arguments, size_t shared,
                       cudaStream_t stream) {
    return cudaLaunchKernel(function, grid, block, arguments, shared, stream);
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t *how, const void *function, void **arguments) {
    return cudaLaunchKernel(function, how->gridDim, how->blockDim, arguments, 0, how->stream);
}

cudaError_t cudaFuncGetAttributes(struct cudaFuncAttributes *found, const void *function) {
    *found = (struct cudaFuncAttributes){.maxThreadsPerBlock = 1024, .numRegs = 32, .ptxVersion = 90, .binaryVersion = 90};
    return cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, const void *function, int size, size_t shared) {
    return *blocks = 2, cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int *blocks, const void *function, int size,
                                                                   size_t shared, unsigned flags) {
    return cudaOccupancyMaxActiveBlocksPerMultiprocessor(blocks, function, size, shared);
}

/* The driver. A function is its name. */

CUresult cuModuleLoad(CUmodule *module, const char *path) { return *module = new_handle(), CUDA_SUCCESS; }
CUresult cuModuleLoadData(CUmodule *module, const void *image) { return *module = new_handle(), CUDA_SUCCESS; }

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    return *function = (CUfunction)strdup(name), CUDA_SUCCESS;
}

CUresult cuFuncGetAttribute(int *value, CUfunction_attribute which, CUfunction function) {
    *value = 0;
    if (which == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK) *value = 1024;
    if (which == CU_FUNC_ATTRIBUTE_NUM_REGS) *value = 32;
    return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned x, unsigned y, unsigned z, unsigned block_x, unsigned block_y,
                        unsigned block_z, unsigned shared, CUstream stream, void **arguments, void **extra) {
    if (!fits(x, y, z)) return CUDA_ERROR_INVALID_VALUE;
    return (CUresult)launch("triton", (const char *)function, stream);
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *how, CUfunction function, void **arguments, void **extra) {
    return cuLaunchKernel(function, how->gridDimX, how->gridDimY, how->gridDimZ, 1, 1, 1, 0, how->hStream, NULL, NULL);
}
