#include "base/pool.h"

#include "base/cgroup.h"
#include "base/monitor.h"

#include <pthread.h>
#include <sched.h>
#include <unistd.h>

/* Jobs come microseconds apart while a model runs, and waking a sleeper costs far more. */
#define SPIN_SECONDS 200e-6

typedef struct {
    esp_pool *pool;
    pthread_t thread;
    int index;
} worker;

struct esp_pool {
    /* The job. A thread reads it only while it holds a task, so it cannot change under it. */
    esp_pool_task *task;
    void *context;
    int64_t count;
    _Atomic int64_t unclaimed, unfinished;

    atomic_int sleepers;
    atomic_bool closing;
    pthread_mutex_t lock;
    pthread_cond_t wake;
    worker *workers;
    int worker_count;
};

int esp_cpu_quota(void) {
    const uint64_t quota =
        esp_cgroup_lowest(ESP_CGROUP_LIST, ESP_CGROUP_MOUNT, "cpu", esp_cgroup_processors);
    return quota <= ESP_MOST_CPUS ? (int)quota : 0;
}

void esp_cpu_affinity(bool allowed[ESP_MOST_CPUS]) {
    const long online = sysconf(_SC_NPROCESSORS_ONLN);
    for (int i = 0; i < ESP_MOST_CPUS; i++) allowed[i] = i < online;
#ifdef __linux__
    cpu_set_t set;
    if (sched_getaffinity(0, sizeof set, &set) != 0) return;
    for (int i = 0; i < ESP_MOST_CPUS; i++) allowed[i] = CPU_ISSET(i, &set);
#endif
}

int esp_cpu_count(void) {
    bool allowed[ESP_MOST_CPUS];
    int count = 0, quota = esp_cpu_quota();
    esp_cpu_affinity(allowed);
    for (int i = 0; i < ESP_MOST_CPUS; i++) count += allowed[i];
    return ESP_MAX(1, quota ? ESP_MIN(count, quota) : count);
}

static void relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

static void work(esp_pool *pool, int thread) {
    for (int64_t left = atomic_load(&pool->unclaimed); left > 0;) {
        if (!atomic_compare_exchange_weak(&pool->unclaimed, &left, left - 1)) continue;
        pool->task(pool->context, pool->count - left, thread);
        atomic_fetch_sub(&pool->unfinished, 1);
        left = atomic_load(&pool->unclaimed);
    }
}

static bool is_wanted(esp_pool *pool) {
    return atomic_load(&pool->unclaimed) > 0 || atomic_load(&pool->closing);
}

static void await_job(esp_pool *pool) {
    for (double until = esp_now() + SPIN_SECONDS; esp_now() < until; sched_yield()) {
        for (int spin = 0; spin < 256; spin++) {
            if (is_wanted(pool)) return;
            relax();
        }
    }
    pthread_mutex_lock(&pool->lock);
    atomic_fetch_add(&pool->sleepers, 1);
    while (!is_wanted(pool)) pthread_cond_wait(&pool->wake, &pool->lock);
    atomic_fetch_sub(&pool->sleepers, 1);
    pthread_mutex_unlock(&pool->lock);
}

static void *worker_main(void *argument) {
    const worker *self = argument;
    while (!atomic_load(&self->pool->closing)) {
        await_job(self->pool);
        work(self->pool, self->index);
    }
    return NULL;
}

static void wake_all(esp_pool *pool) {
    pthread_mutex_lock(&pool->lock);
    pthread_cond_broadcast(&pool->wake);
    pthread_mutex_unlock(&pool->lock);
}

static void close_pool(void *object) {
    esp_pool *pool = object;
    atomic_store(&pool->closing, true);
    wake_all(pool);
    for (int i = 0; i < pool->worker_count; i++) pthread_join(pool->workers[i].thread, NULL);
    pthread_cond_destroy(&pool->wake);
    pthread_mutex_destroy(&pool->lock);
}

esp_status esp_pool_new(esp_arena *arena, int threads, esp_pool **out, esp_error *err) {
    esp_pool *pool;
    ESP_ALLOC(arena, pool, 1);
    ESP_ALLOC(arena, pool->workers, threads);
    pthread_mutex_init(&pool->lock, NULL);
    pthread_cond_init(&pool->wake, NULL);
    ESP_TRY(esp_arena_defer(arena, close_pool, pool, err));
    for (; pool->worker_count < threads - 1; pool->worker_count++) {
        worker *w = &pool->workers[pool->worker_count];
        *w = (worker){.pool = pool, .index = pool->worker_count + 1};
        if (pthread_create(&w->thread, NULL, worker_main, w))
            return esp_fail(err, ESP_ERR_MEMORY,
                            "cannot start %d threads, for lack of memory or a limit on processes; "
                            "lower --threads",
                            threads);
    }
    *out = pool;
    return ESP_OK;
}

void esp_pool_run(esp_pool *pool, int64_t count, esp_pool_task *task, void *context) {
    if (count <= 1 || !pool->worker_count) {
        for (int64_t i = 0; i < count; i++) task(context, i, 0);
        return;
    }
    pool->task = task;
    pool->context = context;
    pool->count = count;
    atomic_store(&pool->unfinished, count);
    atomic_store(&pool->unclaimed, count);
    if (atomic_load(&pool->sleepers)) wake_all(pool);
    work(pool, 0);
    /* Yield now and then: on a busy machine the straggler may need this very core. */
    for (unsigned spin = 1; atomic_load(&pool->unfinished); spin++) {
        relax();
        if (spin % 1024 == 0) sched_yield();
    }
}
