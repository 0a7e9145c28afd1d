/* Opening a GPU; its memory and its failures. */
#include "compute/cuda/vocabulary.cuh"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

namespace esp {

void fail(gpu *g, esp_status status, const char *format, ...) { // NOLINT(cert-dcl50-cpp)
    if (g->status) return;
    g->status = status;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(g->error.message, sizeof g->error.message, format, arguments);
    va_end(arguments);
}

bool succeeds(gpu *g, cudaError_t result) {
    if (result == cudaSuccess) return true;
    cudaGetLastError(); /* or the next library call would report it again */
    if (result == cudaErrorMemoryAllocation)
        fail(g, ESP_ERR_MEMORY,
             "GPU %d is out of memory; stop other programs on it, or leave more of it free with a "
             "lower --memory",
             g->ordinal);
    else if (result == cudaErrorNoKernelImageForDevice || result == cudaErrorUnsupportedPtxVersion)
        fail(g, ESP_ERR_UNSUPPORTED,
             "this program has no code that GPU %d and its driver can run (%s); build it on this "
             "machine with CUDAARCHS=native make clean all",
             g->ordinal, cudaGetErrorString(result));
    else
        fail(g, ESP_ERR_IO, "GPU %d failed: %s; check it with nvidia-smi, or use --device cpu",
             g->ordinal, cudaGetErrorString(result));
    return false;
}

void *scratch(gpu *g, scratch_name name, size_t bytes) {
    buffer &b = g->scratch[name];
    if (b.data && bytes <= b.bytes) return b.data;
    if (!drain(g) || !succeeds(g, cudaFree(b.data))) return nullptr;
    b = {};
    bytes = esp_round_up(static_cast<int64_t>(bytes + bytes / 8 + 1), 256);
    void *data;
    if (succeeds(g, cudaMalloc(&data, bytes))) b = {static_cast<char *>(data), bytes};
    return b.data;
}

esp_mat scratch_matrix(gpu *g, scratch_name name, int64_t rows, int64_t cols, esp_dtype dtype) {
    const int64_t stride = esp_round_up(cols, 8);
    return {scratch(g, name, rows * stride * esp_dtype_size(dtype)), rows, cols, stride, dtype};
}

void *work_list(gpu *g, size_t bytes) {
    buffer &b = g->work_list;
    if (b.data && bytes <= b.bytes) return b.data;
    free(b.data);
    b = {static_cast<char *>(malloc(2 * bytes + 1)), 2 * bytes};
    if (!b.data) fail(g, ESP_ERR_MEMORY, "out of memory on the host; close other programs");
    return b.data;
}

namespace {

void *alloc(esp_device *dev, size_t bytes, bool sparse) {
    gpu *g = gpu_of(dev);
    void *block;
    if (!succeeds(g, cudaSetDevice(g->ordinal))) return nullptr;
    if (cudaMalloc(&block, ESP_MAX(bytes, 1)) != cudaSuccess) {
        cudaGetLastError();
        return nullptr;
    }
    if (!sparse) succeeds(g, cudaMemsetAsync(block, 0, bytes, g->stream));
    return block;
}

void release(esp_device *dev, void *block, size_t) {
    drain(gpu_of(dev));
    succeeds(gpu_of(dev), cudaFree(block));
}

void wait(esp_device *dev) { settle(gpu_of(dev)); }

esp_status check(esp_device *dev, esp_error *err) {
    gpu *g = gpu_of(dev);
    if (settle(g)) return ESP_OK;
    const esp_status status = g->status;
    g->status = ESP_OK;
    *err = g->error;
    return status;
}

size_t scratch_bytes(int, int64_t vocab, int64_t, int64_t) {
    enum { OTHER = 256 << 20 /* widened weights, staged arrays, graphs and the kernels' code */ };
    const size_t logits = logit_rows(SPAN_ROWS) * vocab * (sizeof(float) + sizeof(bf16));
    return logits + logits / 8 + BLAS_WORKSPACE + OTHER;
}

void close_gpu(void *object) {
    gpu *g = static_cast<gpu *>(object);
    for (const buffer &b : g->scratch) cudaFree(b.data);
    free(g->work_list.data);
    cudaStreamDestroy(g->stream);
}

esp_status choose(gpu *g, int index, esp_error *err) {
    int count = 0, driver = 0;
    const cudaError_t result = cudaGetDeviceCount(&count);
    cudaDriverGetVersion(&driver);
    if (!driver)
        return esp_fail(err, ESP_ERR_UNSUPPORTED,
                        "--device cuda needs NVIDIA's driver, and this machine has none; install "
                        "it, move to a machine with a GPU, or use --device cpu");
    if (result == cudaErrorInsufficientDriver)
        return esp_fail(err, ESP_ERR_UNSUPPORTED,
                        "NVIDIA's driver here is for CUDA %d.%d, but this program was built with "
                        "CUDA %d; update the driver, or build with an older toolkit",
                        driver / 1000, driver % 1000 / 10, CUDART_VERSION / 1000);
    if (result != cudaSuccess || !count)
        return esp_fail(err, ESP_ERR_UNSUPPORTED,
                        "no GPU can be used (%s); check nvidia-smi and CUDA_VISIBLE_DEVICES, or "
                        "use --device cpu",
                        cudaGetErrorString(result));
    g->ordinal = index < 0 ? ESP_THAT_GPU(index) : index % count;
    if (g->ordinal >= count)
        return esp_fail(err, ESP_ERR_INPUT,
                        "--device names GPU %d, but those here are numbered from 0 to %d; check "
                        "nvidia-smi and CUDA_VISIBLE_DEVICES",
                        g->ordinal, count - 1);
    cudaDeviceProp properties;
    if (!succeeds(g, cudaGetDeviceProperties(&properties, g->ordinal))) return ESP_OK;
    if (properties.major < 8)
        return esp_fail(err, ESP_ERR_UNSUPPORTED,
                        "GPU %d, %s, has compute capability %d.%d, but bf16 needs 8.0; choose "
                        "another with CUDA_VISIBLE_DEVICES, or use --device cpu",
                        g->ordinal, properties.name, properties.major, properties.minor);
    g->uuid = properties.uuid;
    g->processors = properties.multiProcessorCount;
    snprintf(g->name, sizeof g->name, "cuda (%s)", properties.name);
    return ESP_OK;
}

/* Never launched. With await_turn alone in it, the assembler of CUDA 11.8 crashes. */
__global__ void idle_kernel() {}

/* await_turn waits only if it was compiled for 9.0, and graphs allow it from CUDA 12.3. */
bool may_overlap(gpu *g) {
    cudaFuncAttributes compiled;
    return succeeds(g, cudaFuncGetAttributes(&compiled, reinterpret_cast<void *>(idle_kernel))) &&
           compiled.ptxVersion >= 90 && CUDART_VERSION >= 12030;
}

esp_status start(esp_arena *arena, gpu *g, int index, esp_error *err) {
    ESP_TRY(choose(g, index, err));
    if (g->status || !succeeds(g, cudaSetDevice(g->ordinal)) ||
        !succeeds(g, cudaStreamCreateWithFlags(&g->stream, cudaStreamNonBlocking)))
        return ESP_OK;
    ESP_TRY(esp_arena_defer(arena, close_gpu, g, err));
    g->overlaps = may_overlap(g);
    ESP_TRY(open_blas(arena, g, err));
    ESP_TRY(add_link(arena, g, err));
    ESP_TRY(open_queue(arena, g, err));
    size_t free_bytes = 0, total;
    succeeds(g, cudaMemGetInfo(&free_bytes, &total));
    g->device.memory = ESP_MAX(free_bytes, 1);
    return ESP_OK;
}

} // namespace
} // namespace esp

esp_status esp_cuda_open(esp_arena *arena, int index, esp_device **out, esp_error *err) {
    using namespace esp;
    gpu *g;
    esp_ops *ops;
    ESP_ALLOC(arena, g, 1);
    ESP_ALLOC(arena, ops, 1);
    ops->alloc = alloc;
    ops->release = release;
    ops->wait = esp::wait;
    ops->check = check;
    ops->scratch_bytes = scratch_bytes;
    void (*const parts[])(esp_ops *) = {
        add_attention, add_attention_backward, add_heads,    add_limits,
        add_norms,     add_optimiser,          add_products, add_rows,
        add_sampling,  add_vocabulary,         add_weights};
    for (const auto add : parts) add(ops);
    g->device.ops = ops;
    g->device.name = g->name;
    g->device.threads = 1;
    g->device.span_rows = SPAN_ROWS;
    g->device.activations = ESP_BF16;
    ESP_TRY(start(arena, g, index, err));
    if (g->status) *err = g->error;
    *out = &g->device;
    return g->status;
}

int64_t esp_cuda_replays(const esp_device *dev) {
    return reinterpret_cast<const esp::gpu *>(dev)->replays;
}
