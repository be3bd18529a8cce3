/* cuBLAS and cuDNN. A function names only the arguments that it reads, which are its first ones. */
#include "null_gpu.h"

typedef struct { void *stream; } Library;

/* cuBLAS. The trace gives a product's m, n and k. */

static int product(long m, long n, long k, void *stream) {
    char sizes[64];
    snprintf(sizes, sizeof sizes, "%ld %ld %ld", m, n, k);
    return launch("product", sizes, stream);
}

int cublasCreate_v2(Library **blas) { return *blas = new_handle(), 0; }
int cublasSetStream_v2(Library *blas, void *stream) { return blas->stream = stream, 0; }

#define GEMM(name) \
    int name(Library *blas, int transpose_a, int transpose_b, int m, int n, int k) { return product(m, n, k, blas->stream); }
GEMM(cublasGemmEx)
GEMM(cublasGemmStridedBatchedEx)
GEMM(cublasSgemm_v2)
GEMM(cublasSgemmStridedBatched)

typedef struct { long rows, columns; } Layout;

int cublasLtCreate(Library **blas) { return *blas = new_handle(), 0; }
int cublasLtMatrixLayoutDestroy(Layout *layout) { return free(layout), 0; }

int cublasLtMatrixLayoutCreate(Layout **layout, int type, long rows, long columns) {
    *layout = new_handle();
    **layout = (Layout){rows, columns};
    return 0;
}

int cublasLtMatmulAlgoGetHeuristic(void *blas, void *operation, Layout *a, Layout *b, Layout *c, Layout *d,
                                   void *preference, int wanted, void *algorithms, int *found) {
    return *found = 1, 0;
}

int cublasLtMatmul(void *blas, void *operation, void *alpha, void *A, Layout *a, void *B, Layout *b, void *beta,
                   void *C, Layout *c, void *D, Layout *d, void *algorithm, void *workspace, size_t bytes, void *stream) {
    return product(d->rows, d->columns, a->rows * a->columns / d->rows, stream);
}

/* cuDNN. Every operation has one engine, with no knobs, no notes and no workspace. The numbers are cudnn_graph.h's. */

enum { TYPE_INT64 = 3, TYPE_DESCRIPTOR = 15, TYPE_INT32 = 23 };
enum { ENGINE_COUNT = 802, ENGINE_KNOBS = 1302 };

int cudnnCreate(Library **dnn) { return *dnn = new_handle(), 0; }
int cudnnSetStream(Library *dnn, void *stream) { return dnn->stream = stream, 0; }
int cudnnGetStream(Library *dnn, void **stream) { return *stream = dnn->stream, 0; }
int cudnnBackendCreateDescriptor(int type, void **descriptor) { return *descriptor = new_handle(), 0; }
int cudnnBackendExecute(Library *dnn) { return launch("cudnn", "execute", dnn->stream); }

int cudnnBackendGetAttribute(void *descriptor, int name, int type, int64_t room, int64_t *count, void *values) {
    if (count) *count = type == TYPE_INT64 || (type == TYPE_DESCRIPTOR && name != ENGINE_KNOBS);
    if (!values || !room) return 0;
    if (type == TYPE_INT64) *(int64_t *)values = name == ENGINE_COUNT;
    if (type == TYPE_INT32) *(int32_t *)values = 0;
    return 0;
}

typedef void *Unread;

int cudnnGetBatchNormalizationForwardTrainingExWorkspaceSize(Unread a, Unread b, Unread c, Unread d, Unread e, Unread f,
                                                             Unread g, Unread h, size_t *bytes) {
    return *bytes = 0;
}

int cudnnGetBatchNormalizationBackwardExWorkspaceSize(Unread a, Unread b, Unread c, Unread d, Unread e, Unread f,
                                                      Unread g, Unread h, Unread i, Unread j, size_t *bytes) {
    return *bytes = 0;
}

int cudnnGetBatchNormalizationTrainingExReserveSpaceSize(Unread a, Unread b, Unread c, Unread d, Unread e, size_t *bytes) {
    return *bytes = 0;
}
