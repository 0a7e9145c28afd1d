/* What the back end's files share on the host: the device, and its queue of launches.
 *
 * An operation launches nothing itself. It appends commands to the queue, and copies the host's
 * arrays to staging memory. When the host needs a result, the arrays go over in one copy and the
 * commands follow. A list of commands that keeps coming back, as a decoding step's does, becomes a
 * CUDA graph: ids, pages and lengths are in the arrays, so they may differ each time. */
#pragma once

#include "compute/cuda/primitives.cuh"

extern "C" {
#include "compute/cuda/cuda.h"
#include "compute/cuda/library.h"
#include "compute/device.h"
}

namespace esp {

enum { SPAN_ROWS = 8192, BLAS_WORKSPACE = 32 << 20 };

/* Device memory that operations reuse. Those that may be alive together have different names. */
enum scratch_name {
    LEFT_FACTOR,
    RIGHT_FACTOR,
    PRODUCT,
    WIDENED_WEIGHT,
    LOGITS,
    LOGIT_WEIGHTS,
    OWN, /* of the operation itself */
    SCRATCH_NAMES,
};

struct buffer {
    char *data;
    size_t bytes;
};

struct gpu {
    esp_device device;
    int ordinal, processors;
    bool overlaps; /* a kernel may start before the last has ended */
    cudaUUID_t uuid;
    cudaStream_t stream;
    esp_status status; /* the first failure since the last `finish`; nothing runs after it */
    esp_error error;
    buffer scratch[SCRATCH_NAMES];
    buffer work_list; /* on the host */
    int64_t replays;
    struct queue *queue;
    struct blas *blas;
    struct nccl *nccl;
    char name[280];
};

inline gpu *gpu_of(esp_device *dev) { return reinterpret_cast<gpu *>(dev); }

/* device.cu */

void fail(gpu *g, esp_status status, const char *format, ...) ESP_PRINTF(3, 4);
/* Notes a failure of the runtime. True if there was none. */
bool succeeds(gpu *g, cudaError_t result);
/* These two give NULL after a failure, and lose the contents when they grow. */
void *scratch(gpu *g, scratch_name name, size_t bytes);
void *work_list(gpu *g, size_t bytes);
/* Rows are padded to 16 bytes. */
esp_mat scratch_matrix(gpu *g, scratch_name name, int64_t rows, int64_t cols, esp_dtype dtype);

/* Sets a member of `table` to the library's function of that name, and yields it. */
#define ESP_LOAD(table, library, name)                                                             \
    ((table)->name = reinterpret_cast<decltype(&::name)>(esp_cuda_function(library, #name)))
#define ESP_LOADED(name) decltype(&::name) name

/* queue.cu */

esp_status open_queue(esp_arena *arena, gpu *g, esp_error *err);
/* Appends a command, and gives its zeroed bytes to fill, or NULL after a failure. They must say all
 * that `issue` will do, and so have no padding. */
char *enqueue(gpu *g, void (*issue)(gpu *, char *), size_t bytes);
/* Where the next commands will find a copy of the host's bytes; valid until `settle`. */
const void *stage_bytes(gpu *g, const void *items, size_t bytes);
template <class T> const T *stage(gpu *g, const T *items, int64_t count) {
    return static_cast<const T *>(stage_bytes(g, items, sizeof(T) * count));
}
/* Puts the commands on the stream. False after a failure, as are the next three. */
bool submit(gpu *g);
/* Also waits for them. */
bool drain(gpu *g);
/* Also frees the staging memory, so it comes last in an operation. */
bool settle(gpu *g);
/* Copies between the host and the device after all earlier commands, and waits. */
bool transfer(gpu *g, void *to, const void *from, size_t bytes, cudaMemcpyKind kind);

struct shape {
    dim3 grid, block;
    uint64_t shared = 0;
};

template <class T> constexpr size_t size_of = sizeof(T); // NOLINT(bugprone-sizeof-expression)
constexpr size_t slot_bytes(size_t bytes) { return (bytes + 7) / 8 * 8; }
inline void *next_slot(char *&at, size_t bytes) {
    return (at += slot_bytes(bytes)) - slot_bytes(bytes);
}

template <class... P> struct kernel_call {
    void (*kernel)(P...);
    shape size;

    static void issue(gpu *g, char *at) {
        const auto *call = static_cast<kernel_call *>(next_slot(at, sizeof(kernel_call)));
        void *arguments[] = {next_slot(at, size_of<P>)...};
        const shape &s = call->size;
        if (s.shared > 48 << 10) /* more must be asked for */
            succeeds(g, cudaFuncSetAttribute(reinterpret_cast<const void *>(call->kernel),
                                             cudaFuncAttributeMaxDynamicSharedMemorySize,
                                             static_cast<int>(s.shared)));
        cudaLaunchAttribute early = {cudaLaunchAttributeProgrammaticStreamSerialization};
        early.val.programmaticStreamSerializationAllowed = 1;
        const cudaLaunchConfig_t config = {s.grid,    s.block, s.shared,
                                           g->stream, &early,  g->overlaps};
        succeeds(g, start_kernel(config, call->kernel, arguments));
    }
};

template <class T> struct declared { using type = T; };

/* Queues a kernel, unless its grid is empty. The arguments convert to its parameters' types. */
template <class... P>
void launch(gpu *g, void (*kernel)(P...), const shape &size,
            typename declared<P>::type... arguments) {
    if (!size.grid.x || !size.grid.y) return;
    const kernel_call<P...> call = {kernel, size};
    char *at = enqueue(g, call.issue, (sizeof call + ... + slot_bytes(size_of<P>)));
    if (!at) return;
    memcpy(next_slot(at, sizeof call), &call, sizeof call);
    (memcpy(next_slot(at, size_of<P>), &arguments, size_of<P>), ...);
}

/* rows.cu */

/* y = x, in any types and layouts. */
void copy(gpu *g, esp_mat y, esp_mat x);

/* weights.cu */

/* Makes `w` take in `next`, if that follows it in memory and is of its kind. */
bool stack(esp_weight *w, const esp_weight *next);

/* A weight's rows from `first` on as a bf16 matrix: all that are left, or as many quantised ones as
 * are widened at once. */
esp_mat weight_slice(gpu *g, const esp_weight *w, int64_t first);

/* thin_products.cu */

/* y = bias + the terms */
struct sum_of_products {
    esp_mat y, bias;
    esp_term terms[2];
    int count;
};
/* Makes up to ESP_MOST_STRIPS sums with as many rows each, and adds `base` to each. False if they
 * are better left to cuBLASLt. */
bool multiply_thinly(gpu *g, const sum_of_products *sums, int count, esp_mat base);

/* products.cu */

esp_status open_blas(esp_arena *arena, gpu *g, esp_error *err);

/* Each fills its part of the table. */
void add_attention(esp_ops *ops);
void add_attention_backward(esp_ops *ops);
void add_heads(esp_ops *ops);
void add_norms(esp_ops *ops);
void add_optimiser(esp_ops *ops);
void add_limits(esp_ops *ops);
void add_products(esp_ops *ops);
void add_rows(esp_ops *ops);
void add_sampling(esp_ops *ops);
void add_vocabulary(esp_ops *ops);
void add_weights(esp_ops *ops);
esp_status add_link(esp_arena *arena, gpu *g, esp_error *err);

} // namespace esp
