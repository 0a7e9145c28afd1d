#include "compute/cpu/cpu.h"

#include "base/memory.h"
#include "compute/cpu/attention.h"
#include "compute/cpu/vocabulary.h"
#include "compute/host.h"

enum {
    WORTH_A_TASK = 8192, /* values; less is done before another core could start */
    SPAN_ROWS = 768,     /* enough for full speed, while activations still fit the last cache */
};

/* NULL if the processor cannot run them. */
static const esp_kernels *kernels_for(esp_device_kind kind) {
    if (kind == ESP_DEVICE_PORTABLE) return &esp_kernels_portable;
#if defined(__x86_64__)
    if (kind == ESP_DEVICE_CPU && __builtin_cpu_supports("avx512bw")) return &esp_kernels_avx512;
    /* Every processor with these two has F16C too. */
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return &esp_kernels_avx2;
#elif defined(__aarch64__)
    if (kind == ESP_DEVICE_CPU) return &esp_kernels_neon;
#endif
    return kind == ESP_DEVICE_CPU ? &esp_kernels_portable : NULL;
}

/* Logits are shared. A thread holds a block of weights, a tile's scores or a row's candidates, in a
 * part that may be twice that size. */
static size_t scratch_bytes(int threads, int64_t vocab, int64_t context, int64_t draws) {
    const int64_t logits =
        ESP_MAX(SCORE_ROWS * ESP_MIN(vocab, BLOCK), ESP_MIN(draws, SAMPLE_ROWS) * vocab);
    const int64_t own =
        ESP_MAX(ESP_MAX(ESP_BLOCK_FLOATS, TILE_QUERIES * context), draws ? 2 * vocab : 0);
    return sizeof(float) * (size_t)(logits + 2 * own * threads);
}

static void release_scratch(void *object) {
    const esp_cpu *cpu = object;
    esp_pages_unmap(cpu->shared.data, cpu->shared.bytes);
    esp_pages_unmap(cpu->local.data, cpu->local.bytes);
}

esp_status esp_cpu_open(esp_arena *arena, esp_device_kind kind, int threads, esp_device **out,
                        esp_error *err) {
    if (!kernels_for(kind))
        return esp_fail(err, ESP_ERR_UNSUPPORTED, "this processor lacks AVX2; use --device cpu");
    esp_ops *ops;
    ESP_ALLOC(arena, ops, 1);
    *ops = (esp_ops){ESP_HOST_OPS, .scratch_bytes = scratch_bytes};
    esp_cpu_weight_ops(ops);
    esp_cpu_product_ops(ops);
    esp_cpu_row_ops(ops);
    esp_cpu_attention_ops(ops);
    esp_cpu_attention_backward_ops(ops);
    esp_cpu_vocabulary_ops(ops);
    esp_cpu_sampling_ops(ops);
    esp_cpu_limit_ops(ops);

    esp_cpu *cpu;
    ESP_ALLOC(arena, cpu, 1);
    cpu->kernels = kernels_for(kind);
    cpu->device = (esp_device){ops, cpu->kernels->name, threads, SPAN_ROWS};
    ESP_TRY(esp_arena_defer(arena, release_scratch, cpu, err));
    ESP_TRY(esp_pool_new(arena, threads, &cpu->pool, err));
    *out = &cpu->device;
    return ESP_OK;
}

static bool reserve(esp_cpu *cpu, esp_scratch *scratch, size_t bytes) {
    if (scratch->data && bytes <= scratch->bytes) return true;
    esp_pages_unmap(scratch->data, scratch->bytes);
    scratch->bytes = 2 * bytes; /* untouched pages are free, and growing again is not */
    scratch->data = esp_pages_map(scratch->bytes, false);
    if (!scratch->data) cpu->device.out_of_memory = true;
    return scratch->data != NULL;
}

void *esp_cpu_shared(esp_cpu *cpu, size_t bytes) {
    return reserve(cpu, &cpu->shared, bytes) ? cpu->shared.data : NULL;
}

bool esp_cpu_reserve_local(esp_cpu *cpu, size_t bytes) {
    return reserve(cpu, &cpu->local, (bytes + 64) * (size_t)cpu->device.threads);
}

float *esp_cpu_local(const esp_cpu *cpu, int thread) {
    size_t share = cpu->local.bytes / (size_t)cpu->device.threads / 64 * 64;
    return (float *)(cpu->local.data + share * (size_t)thread);
}

typedef struct {
    esp_cpu_span *span;
    const void *job;
    int64_t count, parts;
} split_job;

static void run_part(void *context, int64_t part, int thread) {
    const split_job *s = context;
    s->span(s->job, s->count * part / s->parts, s->count * (part + 1) / s->parts, thread);
}

void esp_cpu_split(esp_cpu *cpu, int64_t count, int64_t cost, esp_cpu_span *span, const void *job) {
    int64_t parts = ESP_MIN(ESP_MIN(count, count * cost / WORTH_A_TASK), 8L * cpu->device.threads);
    split_job s = {span, job, count, ESP_MAX(parts, 1)};
    esp_pool_run(cpu->pool, s.parts, run_part, &s);
}
