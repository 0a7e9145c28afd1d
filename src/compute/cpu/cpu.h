/* The tuned CPU back end. Its files cut each operation into tasks; kernels.h does the arithmetic.
 */
#pragma once

#include "base/pool.h"
#include "compute/cpu/kernels.h"
#include "compute/device.h"

esp_status esp_cpu_open(esp_arena *arena, esp_device_kind kind, int threads, esp_device **out,
                        esp_error *err);

typedef struct {
    char *data;
    size_t bytes;
} esp_scratch;

typedef struct {
    esp_device device;
    const esp_kernels *kernels;
    esp_pool *pool;
    esp_scratch shared; /* for one operation, and left alone by the products that it calls */
    esp_scratch local;  /* an equal part for each thread */
} esp_cpu;

static inline esp_cpu *esp_cpu_of(esp_device *dev) { return (esp_cpu *)dev; }

enum { ESP_BLOCK_FLOATS = 768 * 96 /* the most of a weight that a thread unpacks at once */ };

/* Scratch space, with any contents. Failing marks the device as out of memory. */
void *esp_cpu_shared(esp_cpu *cpu, size_t bytes);
bool esp_cpu_reserve_local(esp_cpu *cpu, size_t bytes);
float *esp_cpu_local(const esp_cpu *cpu, int thread);

/* Calls `span` on parts of 0 .. count - 1, in parallel if `cost` values an item make that pay.
 * Where the cuts fall must not change any result. */
typedef void esp_cpu_span(const void *job, int64_t begin, int64_t end, int thread);
void esp_cpu_split(esp_cpu *cpu, int64_t count, int64_t cost, esp_cpu_span *span, const void *job);

/* Each file fills in its part of the table. */
void esp_cpu_weight_ops(esp_ops *ops);
void esp_cpu_product_ops(esp_ops *ops);
void esp_cpu_row_ops(esp_ops *ops);
void esp_cpu_attention_ops(esp_ops *ops);
void esp_cpu_attention_backward_ops(esp_ops *ops);
void esp_cpu_vocabulary_ops(esp_ops *ops);
void esp_cpu_sampling_ops(esp_ops *ops);
void esp_cpu_limit_ops(esp_ops *ops);
