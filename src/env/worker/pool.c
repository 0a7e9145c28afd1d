#include "env/worker/pool.h"

#include "base/json_values.h"
#include "base/wait.h"
/* A place in the pool. Only its holder touches `arena` and `process`. */
typedef struct esp_worker {
    esp_lease *holder; /* NULL when free */
    pthread_t thread;  /* that took it */
    bool stalled;      /* that thread waits for another worker */
    uint64_t stamp;
    esp_arena *arena;
    esp_process *process; /* NULL until needed, and after a failure */
} worker;

struct esp_workers {
    esp_workers_config config;
    pthread_mutex_t lock; /* guards the rest, and each worker's holder, thread, stalled and stamp */
    pthread_cond_t freed;
    esp_arena *arena;
    ESP_VEC(worker *) workers;
    const char *introduction; /* the first reply to the greeting */
};

/* A free worker: by choice the stamped one, then one that is already running. */
static worker *find_free(const esp_workers *pool, uint64_t stamp) {
    worker *best = NULL;
    for (size_t i = 0; i < pool->workers.len; i++) {
        worker *w = pool->workers.items[i];
        if (w->holder) continue;
        if (stamp && w->stamp == stamp) return w;
        if (!best || (w->process && !best->process)) best = w;
    }
    return best;
}

/* Marks this thread's workers, and returns whether all workers are now stalled. */
static bool stall(const esp_workers *pool, bool stalled) {
    bool all = true;
    for (size_t i = 0; i < pool->workers.len; i++) {
        worker *w = pool->workers.items[i];
        if (w->holder && pthread_equal(w->thread, pthread_self())) w->stalled = stalled;
        all &= w->stalled;
    }
    return all;
}

/* A signal handler cannot wake a condition variable, so waits are short and the flag is polled. */
static void wait_briefly(esp_workers *pool) { esp_wait(&pool->freed, &pool->lock, 0.1); }

static esp_status await_worker(esp_workers *pool, uint64_t stamp, worker **out, esp_error *err) {
    for (;; wait_briefly(pool)) {
        ESP_TRY(esp_check_stop(pool->config.limits.monitor, err));
        *out = find_free(pool, stamp);
        if (*out) return ESP_OK;
        if (pool->workers.len < pool->config.size || stall(pool, true)) break;
    }
    ESP_ALLOC(pool->arena, *out, 1);
    ESP_PUSH(pool->arena, pool->workers, *out);
    return ESP_OK;
}

esp_status esp_lease_take(esp_lease *lease, uint64_t stamp, bool *stamped, esp_error *err) {
    worker *w;
    pthread_mutex_lock(&lease->pool->lock);
    const esp_status status = await_worker(lease->pool, stamp, &w, err);
    stall(lease->pool, false);
    if (!status) {
        if (stamped) *stamped = stamp && w->stamp == stamp;
        w->holder = lease;
        w->thread = pthread_self();
        lease->worker = w;
    }
    pthread_mutex_unlock(&lease->pool->lock);
    return status;
}

void esp_lease_give(esp_lease *lease, uint64_t stamp) {
    if (!lease->worker) return;
    pthread_mutex_lock(&lease->pool->lock);
    lease->worker->holder = NULL;
    lease->worker->stalled = false;
    lease->worker->stamp = stamp;
    pthread_cond_signal(&lease->pool->freed);
    pthread_mutex_unlock(&lease->pool->lock);
    lease->worker = NULL;
}

static void stop_worker(worker *w) {
    esp_arena_free(w->arena);
    w->arena = NULL;
    w->process = NULL;
}

esp_status esp_lease_settle(esp_lease *lease, const char *op, esp_status status, esp_error *err) {
    if (!status || !lease->worker) return status;
    if (status != ESP_ERR_INTERRUPTED && status != ESP_ERR_MEMORY) {
        esp_error_set(err, "on \"%s\", the worker `%.120s` %s", op, lease->pool->config.name,
                      err->message);
        if (lease->worker->process) esp_process_abandon(lease->worker->process, err);
    }
    stop_worker(lease->worker);
    esp_lease_give(lease, 0);
    return status;
}

/* `blame` is the status for an error that the worker itself reports. */
static esp_status ask(const worker *w, esp_str request, esp_status blame, esp_arena *arena,
                      json_object **reply, esp_error *err) {
    esp_str line;
    ESP_TRY(esp_process_ask(w->process, request, &line, err));
    esp_status status = esp_json_parse(arena, line, reply, err);
    if (status == ESP_ERR_MEMORY) return status;
    if (status || !json_object_is_type(*reply, json_type_object)) {
        line.len = esp_utf8_valid_prefix((esp_str){line.ptr, ESP_MIN(line.len, 120)});
        return esp_fail(err, ESP_ERR_IO,
                        "answered \"%.*s\" (%s); write one JSON object on one line, and send "
                        "anything else to standard error",
                        ESP_STR_ARG(line), status ? err->message : "not a JSON object");
    }
    json_object *error = esp_json_get(*reply, "error");
    if (!error) return ESP_OK;
    const char *text = json_object_get_string(error);
    ESP_NEED(text);
    return esp_fail(err, blame, "reported an error:%s%.710s", *text == '\n' ? "" : " ", text);
}

esp_status esp_lease_ask(esp_lease *lease, esp_str request, esp_arena *arena, json_object **reply,
                         esp_error *err) {
    return ask(lease->worker, request, ESP_ERR_IO, arena, reply, err);
}

/* A task's number must mean the same to every worker, or the splits would mix. */
static esp_status check_introduction(esp_workers *pool, esp_arena *arena, json_object *reply,
                                     esp_error *err) {
    const char *text = esp_json_print(arena, reply);
    ESP_NEED(text);
    pthread_mutex_lock(&pool->lock);
    if (!pool->introduction) pool->introduction = esp_strdup(pool->arena, esp_cstr(text));
    const char *first = pool->introduction;
    pthread_mutex_unlock(&pool->lock);
    ESP_NEED(first);
    if (!strcmp(first, text)) return ESP_OK;
    return esp_fail(err, ESP_ERR_IO,
                    "has other tasks or another version than the first worker; seed whatever makes "
                    "the tasks, and leave their files alone during a run");
}

esp_status esp_lease_start(esp_lease *lease, esp_arena *arena, json_object **reply,
                           esp_error *err) {
    const esp_workers_config *config = &lease->pool->config;
    worker *w = lease->worker;
    stop_worker(w);
    ESP_NEED(w->arena = esp_arena_new());
    ESP_TRY(esp_process_start(w->arena, config->command, config->limits, &w->process, err));
    if (!config->greeting.len) return ESP_OK;
    ESP_TRY(ask(w, config->greeting, ESP_ERR_INPUT, arena, reply, err));
    return check_introduction(lease->pool, arena, *reply, err);
}

esp_status esp_lease_ask_any(esp_lease *lease, esp_str request, esp_arena *arena,
                             json_object **reply, esp_error *err) {
    if (lease->worker->process) {
        const esp_status status = esp_lease_ask(lease, request, arena, reply, err);
        /* A worker that left between episodes has failed none of them. */
        if (!status || !esp_process_left_early(lease->worker->process)) return status;
    }
    ESP_TRY(esp_lease_start(lease, arena, reply, err));
    return esp_lease_ask(lease, request, arena, reply, err);
}

/* All workers are dismissed before any is waited for, so that they share one grace period. */
static void close_pool(void *object) {
    esp_workers *pool = object;
    for (size_t i = 0; i < pool->workers.len; i++) {
        const worker *w = pool->workers.items[i];
        if (w->holder) w->holder->worker = NULL;
        if (w->process) esp_process_dismiss(w->process);
    }
    for (size_t i = 0; i < pool->workers.len; i++) stop_worker(pool->workers.items[i]);
    pthread_cond_destroy(&pool->freed);
    pthread_mutex_destroy(&pool->lock);
}

esp_status esp_workers_open(esp_arena *arena, esp_workers_config config, esp_workers **out,
                            esp_error *err) {
    esp_workers *pool;
    ESP_ALLOC(arena, pool, 1);
    *pool = (esp_workers){config, PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER};
    ESP_TRY(esp_arena_child(arena, &pool->arena, err));
    *out = pool;
    return esp_arena_defer(arena, close_pool, pool, err);
}
