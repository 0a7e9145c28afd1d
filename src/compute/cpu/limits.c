/* Keeps every thread as busy as the machine allows, so that a caller can time its limits. */
#include "compute/cpu/cpu.h"

enum { ROUNDS = 1 << 19, TASKS_EACH = 32, READ_BYTES = 4 << 20 };

typedef struct {
    const esp_kernels *k;
    const char *memory;
    int64_t bytes;
    _Atomic double result; /* so that the work cannot be optimised away */
} job;

static void multiply_task(void *context, int64_t index, int thread) {
    (void)index, (void)thread;
    job *j = context;
    j->result = j->k->multiply_idly(ROUNDS);
}

static double multiply_idly(esp_device *dev) {
    job j = {esp_cpu_of(dev)->kernels};
    const int64_t tasks = (int64_t)TASKS_EACH * dev->threads;
    esp_pool_run(esp_cpu_of(dev)->pool, tasks, multiply_task, &j);
    return j.result * (double)tasks;
}

static void read_task(void *context, int64_t index, int thread) {
    (void)thread;
    job *j = context;
    const int64_t at = index * READ_BYTES;
    j->result = j->k->read_idly(j->memory + at, ESP_MIN(READ_BYTES, j->bytes - at));
}

static void read_idly(esp_device *dev, const void *memory, size_t bytes) {
    job j = {esp_cpu_of(dev)->kernels, memory, (int64_t)bytes};
    esp_pool_run(esp_cpu_of(dev)->pool, esp_ceil_div(j.bytes, READ_BYTES), read_task, &j);
}

void esp_cpu_limit_ops(esp_ops *ops) {
    ops->multiply_idly = multiply_idly;
    ops->read_idly = read_idly;
}
