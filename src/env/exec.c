/* exec:COMMAND, an environment in another process that speaks JSON Lines. A pool of workers serves
 * the episodes, one each at a time. */
#include "base/json.h"
#include "base/process.h"
#include "env/env.h"

#include <pthread.h>
#include <time.h>

typedef struct {
    int64_t workers;
} exec_config;

static const esp_option exec_options[] = {
    {ESP_FIELD(exec_config, workers), .initial = "16", .min = 1, .max = 4096, .incidental = true,
     .help = "The most worker processes at once. Further episodes wait for a free one."},
};
static const esp_option_group exec_group = ESP_GROUP("exec", "exec", exec_config, exec_options);

typedef struct exec_episode exec_episode;

/* A place in the pool. Only its holder touches `arena` and `process`. */
typedef struct {
    exec_episode *holder; /* NULL when free */
    esp_arena *arena;
    esp_process *process; /* NULL until needed, and after a failure */
} worker;

enum { COUNT_UNKNOWN = -1 };

typedef struct {
    esp_env base;
    const char *command;
    esp_process_limits limits;
    worker *workers;
    size_t worker_count;
    _Atomic int64_t task_counts[ESP_SPLIT_TEST + 1];
    atomic_bool has_guessed; /* at success, from a partial reward */
    pthread_mutex_t lock;    /* guards each worker's holder */
    pthread_cond_t freed;
} exec_env;

struct exec_episode {
    exec_env *env;
    worker *worker; /* NULL once the episode has ended or failed */
    bool has_expert, has_actions;
    double total_reward, progress;
};

/* A free worker, by choice one that is already running. */
static worker *find_free(const exec_env *env) {
    worker *unstarted = NULL;
    for (worker *w = env->workers; w < env->workers + env->worker_count; w++) {
        if (w->holder) continue;
        if (w->process) return w;
        if (!unstarted) unstarted = w;
    }
    return unstarted;
}

/* A signal handler cannot wake a condition variable, so waits are short and the flag is polled. */
static void wait_briefly(exec_env *env) {
    struct timespec until;
    clock_gettime(CLOCK_REALTIME, &until);
    until.tv_nsec += 100000000;
    until.tv_sec += until.tv_nsec / 1000000000;
    until.tv_nsec %= 1000000000;
    pthread_cond_timedwait(&env->freed, &env->lock, &until);
}

static esp_status take_worker(exec_episode *episode, esp_error *err) {
    exec_env *env = episode->env;
    esp_status status;
    pthread_mutex_lock(&env->lock);
    while (!(status = esp_check_stop(env->limits.monitor, err))) {
        episode->worker = find_free(env);
        if (episode->worker) {
            episode->worker->holder = episode;
            break;
        }
        wait_briefly(env);
    }
    pthread_mutex_unlock(&env->lock);
    return status;
}

static void return_worker(void *object) {
    exec_episode *episode = object;
    if (!episode->worker) return;
    pthread_mutex_lock(&episode->env->lock);
    episode->worker->holder = NULL;
    pthread_cond_signal(&episode->env->freed);
    pthread_mutex_unlock(&episode->env->lock);
    episode->worker = NULL;
}

static void stop_worker(worker *w) {
    esp_arena_free(w->arena);
    w->arena = NULL;
    w->process = NULL;
}

/* Passes a status on. After a failure nothing is known of the worker's state, so it is stopped. */
static esp_status settle(exec_episode *episode, const char *op, esp_status status, esp_error *err) {
    if (!status) return ESP_OK;
    if (status != ESP_ERR_INTERRUPTED && status != ESP_ERR_MEMORY) {
        esp_error_set(err, "on \"%s\", the worker `%.120s` %s", op, episode->env->command,
                      err->message);
        if (episode->worker->process) esp_process_abandon(episode->worker->process, err);
    }
    stop_worker(episode->worker);
    return_worker(episode);
    return status;
}

/* A reply that breaks the protocol is the worker's failure, and not the user's bad input. */
static esp_status blame_reply(esp_status status, esp_error *err) {
    if (status != ESP_ERR_INPUT) return status;
    return esp_fail(err, ESP_ERR_IO, "gave a bad reply: %s; correct the worker", err->message);
}

static esp_status ask(const exec_episode *episode, const esp_buf *request, esp_arena *arena,
                      json_object **reply, esp_error *err) {
    esp_str sent, line;
    ESP_TRY(esp_buf_finish(request, &sent, err));
    ESP_TRY(esp_process_ask(episode->worker->process, sent, &line, err));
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
    return esp_fail(err, ESP_ERR_IO, "reported an error: %.300s", text);
}

static esp_buf open_request(esp_arena *arena, const char *op) {
    esp_buf request = {arena};
    esp_put_open(&request, NULL, '{');
    esp_put_text(&request, "op", op);
    return request;
}

static void close_request(esp_buf *request) { esp_buf_text(request, "}\n"); }

static esp_status require(const json_object *reply, const char *key, esp_error *err) {
    if (esp_json_get(reply, key)) return ESP_OK;
    return esp_fail(err, ESP_ERR_INPUT, "\"%s\" is missing or null", key);
}

static esp_status read_text(const json_object *reply, const char *key, esp_str *out,
                            esp_error *err) {
    ESP_TRY(require(reply, key, err));
    return esp_json_text(reply, key, out, err);
}

static esp_status read_names(esp_arena *arena, const json_object *reply, const char *key,
                             esp_names *out, esp_error *err) {
    *out = (esp_names){0};
    ESP_TRY(require(reply, key, err));
    const json_object *list = esp_json_get(reply, key);
    bool ok = json_object_is_type(list, json_type_array);
    for (size_t i = 0; ok && i < esp_json_len(list); i++) {
        esp_str name = esp_json_str(json_object_array_get_idx(list, i));
        ok = name.ptr && strlen(name.ptr) == name.len;
        ESP_PUSH(arena, *out, name.ptr);
    }
    return ok ? ESP_OK : esp_fail(err, ESP_ERR_INPUT, "\"%s\" must be a list of texts", key);
}

static esp_status read_opening(exec_episode *episode, esp_split split, const json_object *reply,
                               esp_arena *arena, esp_opening *out, esp_error *err) {
    *out = (esp_opening){0};
    ESP_TRY(read_text(reply, "observation", &out->observation, err));
    ESP_TRY(esp_json_text(reply, "instructions", &out->instructions, err));
    ESP_TRY(esp_json_text(reply, "goal", &out->goal, err));
    esp_names supports = {0};
    if (esp_json_get(reply, "supports"))
        ESP_TRY(read_names(arena, reply, "supports", &supports, err));
    for (size_t i = 0; i < supports.len; i++) {
        episode->has_expert |= esp_str_equal(esp_cstr(supports.items[i]), ESP_STR("expert"));
        episode->has_actions |= esp_str_equal(esp_cstr(supports.items[i]), ESP_STR("actions"));
    }
    int64_t tasks = 0, unknown = COUNT_UNKNOWN;
    ESP_TRY(esp_json_int(reply, "tasks", 1, INT64_C(1) << 53, &tasks, err));
    atomic_compare_exchange_strong(&episode->env->task_counts[split], &unknown, tasks);
    return ESP_OK;
}

static esp_status ask_reset(const exec_episode *episode, const esp_buf *request, esp_arena *arena,
                            json_object **reply, esp_error *err) {
    worker *w = episode->worker;
    if (w->process) {
        esp_status status = ask(episode, request, arena, reply, err);
        /* A worker that left between episodes has failed none of them. */
        if (!status || !esp_process_left_early(w->process)) return status;
        stop_worker(w);
    }
    ESP_NEED(w->arena = esp_arena_new());
    ESP_TRY(
        esp_process_start(w->arena, episode->env->command, episode->env->limits, &w->process, err));
    return ask(episode, request, arena, reply, err);
}

static esp_status exec_begin(esp_env *base, esp_task task, esp_arena *arena, void **out_episode,
                             esp_opening *out, esp_error *err) {
    exec_episode *episode;
    ESP_ALLOC(arena, episode, 1);
    episode->env = (exec_env *)base;
    *out_episode = episode;
    ESP_TRY(esp_arena_defer(arena, return_worker, episode, err));
    ESP_TRY(take_worker(episode, err));
    esp_buf request = open_request(arena, "reset");
    esp_put_int(&request, "task", task.index);
    esp_put_int(&request, "seed", task.seed);
    esp_put_text(&request, "split", esp_split_name(task.split));
    close_request(&request);
    json_object *reply = NULL;
    esp_status status = ask_reset(episode, &request, arena, &reply, err);
    if (!status)
        status = blame_reply(read_opening(episode, task.split, reply, arena, out, err), err);
    return settle(episode, "reset", status, err);
}

static esp_status probe(esp_arena *arena, esp_env *env, esp_task task, esp_error *err) {
    void *episode;
    esp_opening opening;
    return exec_begin(env, task, arena, &episode, &opening, err);
}

static esp_status exec_count(esp_env *base, esp_split split, int64_t *out, esp_error *err) {
    enum { PROBES = 3 }; /* one broken task must not stop the others from being played */
    exec_env *env = (exec_env *)base;
    for (int64_t task = 0; env->task_counts[split] == COUNT_UNKNOWN; task++) {
        esp_status status = ESP_WITH_ARENA(probe, base, (esp_task){split, task}, err);
        if (status && (status == ESP_ERR_INTERRUPTED || task + 1 == PROBES)) return status;
    }
    *out = env->task_counts[split];
    return ESP_OK;
}

static esp_status read_step(exec_episode *episode, const json_object *reply, esp_step *out,
                            esp_error *err) {
    *out = (esp_step){0};
    bool done = false, truncated = false, valid = true;
    ESP_TRY(read_text(reply, "observation", &out->observation, err));
    ESP_TRY(require(reply, "reward", err));
    ESP_TRY(esp_json_real(reply, "reward", &out->reward, err));
    ESP_TRY(require(reply, "done", err));
    ESP_TRY(esp_json_bool(reply, "done", &done, err));
    ESP_TRY(esp_json_bool(reply, "truncated", &truncated, err));
    ESP_TRY(esp_json_bool(reply, "valid", &valid, err));
    out->rejected = !valid;
    out->state = truncated ? ESP_TRUNCATED : done ? ESP_TERMINATED : ESP_RUNNING;
    episode->total_reward += out->reward;
    out->success = out->state == ESP_TERMINATED && episode->total_reward > 0;
    ESP_TRY(esp_json_bool(reply, "success", &out->success, err));
    if (out->success && episode->total_reward < 1 && !esp_json_get(reply, "success") &&
        !atomic_exchange(&episode->env->has_guessed, true))
        esp_warn(episode->env->limits.monitor,
                 "a reward of %g counts as a success, as any above 0 does; have the worker send "
                 "\"success\" if that is wrong",
                 episode->total_reward);
    out->progress = out->success ? 1 : episode->progress;
    ESP_TRY(esp_json_real(reply, "progress", &out->progress, err));
    if (out->progress < 0 || out->progress > 1)
        return esp_fail(err, ESP_ERR_INPUT, "\"progress\" must be from 0 to 1, not %g",
                        out->progress);
    episode->progress = out->progress;
    return ESP_OK;
}

/* Sends `op`, with `action` if there is one, in an episode that is still running. */
static esp_status call(exec_episode *episode, const char *op, const esp_str *action,
                       esp_arena *arena, json_object **reply, esp_error *err) {
    if (!episode->worker) return esp_fail(err, ESP_ERR_INPUT, "the episode is over; begin another");
    esp_buf request = open_request(arena, op);
    if (action) esp_put_str(&request, "action", *action);
    close_request(&request);
    return settle(episode, op, ask(episode, &request, arena, reply, err), err);
}

static esp_status exec_step(void *episode, esp_str action, esp_arena *arena, esp_step *out,
                            esp_error *err) {
    json_object *reply = NULL;
    ESP_TRY(call(episode, "step", &action, arena, &reply, err));
    ESP_TRY(settle(episode, "step", blame_reply(read_step(episode, reply, out, err), err), err));
    if (out->state != ESP_RUNNING) return_worker(episode);
    return ESP_OK;
}

static esp_status fail_unannounced(const exec_episode *episode, const char *op, esp_error *err) {
    return esp_fail(err, ESP_ERR_UNSUPPORTED,
                    "the worker `%.120s` has no \"%s\" operation; add it, and list it under "
                    "\"supports\" in the reset reply",
                    episode->env->command, op);
}

static esp_status exec_actions(void *object, esp_arena *arena, esp_names *out, esp_error *err) {
    exec_episode *episode = object;
    if (!episode->has_actions) return fail_unannounced(episode, "actions", err);
    json_object *reply = NULL;
    ESP_TRY(call(episode, "actions", NULL, arena, &reply, err));
    esp_status status = read_names(arena, reply, "actions", out, err);
    return settle(episode, "actions", blame_reply(status, err), err);
}

static esp_status exec_expert(void *object, esp_arena *arena, esp_str *action, esp_error *err) {
    exec_episode *episode = object;
    if (!episode->has_expert) return fail_unannounced(episode, "expert", err);
    json_object *reply = NULL;
    ESP_TRY(call(episode, "expert", NULL, arena, &reply, err));
    esp_status status = read_text(reply, "action", action, err);
    return settle(episode, "expert", blame_reply(status, err), err);
}

static const esp_env_ops exec_ops = {.size = sizeof(esp_env_ops),
                                     .count = exec_count,
                                     .begin = exec_begin,
                                     .step = exec_step,
                                     .actions = exec_actions,
                                     .expert = exec_expert};

/* All workers are dismissed before any is waited for, so that they share one grace period. */
static void close_pool(void *object) {
    exec_env *env = object;
    for (worker *w = env->workers; w < env->workers + env->worker_count; w++) {
        if (w->holder) w->holder->worker = NULL;
        if (w->process) esp_process_dismiss(w->process);
    }
    for (size_t i = 0; i < env->worker_count; i++) stop_worker(&env->workers[i]);
    pthread_cond_destroy(&env->freed);
    pthread_mutex_destroy(&env->lock);
}

static esp_status exec_open(esp_arena *arena, const esp_env_args *args, esp_env **out,
                            esp_error *err) {
    exec_env *env;
    ESP_ALLOC(arena, env, 1);
    env->base.ops = &exec_ops;
    ESP_NEED(env->command = esp_strdup(arena, esp_cstr(args->argument)));
    env->limits =
        (esp_process_limits){args->timeout, ESP_MAX_RECORD, "--env-timeout", args->monitor};
    env->worker_count = (size_t)((const exec_config *)args->config)->workers;
    ESP_ALLOC(arena, env->workers, env->worker_count);
    for (size_t i = 0; i < ESP_COUNT(env->task_counts); i++) env->task_counts[i] = COUNT_UNKNOWN;
    env->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    env->freed = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
    *out = &env->base;
    return esp_arena_defer(arena, close_pool, env, err);
}

const esp_env_kind esp_env_exec = {
    .name = "exec",
    .argument = "COMMAND",
    .help = "A program of yours, in any language, that speaks JSON Lines.",
    .options = &exec_group,
    .open = exec_open,
};
