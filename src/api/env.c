#include "api/env.h"

#include "api/take.h"
#include "env/splits.h"

#include <inttypes.h>
#include <math.h>

struct api_envs {
    esp_env_kind kind;
    esp_arena *arena;
    ESP_VEC(esp_own_env) added; /* under their whole names */
};

typedef struct {
    esp_env base;
    esp_env_ops ops;
    esp_own_env own;
} environment;

typedef struct {
    const esp_own_env *own;
    void *state;
    double progress;
} episode;

/* Calls one of the caller's functions, which may fail without a word. */
#define CALL(own, function, ...)                                                                   \
    do {                                                                                           \
        esp_error_set(err, "it failed, and wrote no message");                                     \
        ESP_TRY_AT((own)->function(__VA_ARGS__, err), err, "%s: " #function, (own)->name);         \
    } while (0)

static esp_status keep(esp_arena *arena, const char *text, esp_str *out, esp_error *err) {
    esp_buf b = {arena};
    if (!text) return ESP_OK;
    esp_buf_add_lossy(&b, esp_cstr(text));
    return esp_buf_finish(&b, out, err);
}

static esp_status observe(const episode *e, esp_arena *arena, const char *text, esp_str *out,
                          esp_error *err) {
    if (text) return keep(arena, text, out, err);
    return esp_fail(err, ESP_ERR_INPUT, "%s gave no observation; set one, if only \"\"",
                    e->own->name);
}

static esp_status count(esp_env *env, esp_split split, int64_t *out, esp_error *err) {
    const esp_own_env *own = &((environment *)env)->own;
    *out = own->count ? own->count(own->context, esp_split_name(split)) : 0;
    if (*out >= 0) return ESP_OK;
    return esp_fail(err, ESP_ERR_INPUT, "%s counts %" PRId64 " %s tasks; give 0 or more", own->name,
                    *out, esp_split_name(split));
}

static void end(void *handle) {
    const episode *e = handle;
    e->own->end(e->state);
}

static esp_status begin(esp_env *env, esp_task task, esp_arena *arena, void **handle,
                        esp_opening *out, esp_error *err) {
    const esp_own_env *own = &((environment *)env)->own;
    const esp_own_task asked = {sizeof asked, esp_split_name(task.split), task.index, task.seed};
    esp_own_opening opening = {sizeof opening};
    episode *e;
    int64_t tasks;
    ESP_TRY(count(env, task.split, &tasks, err));
    if (tasks) ESP_TRY(esp_task_check(task, tasks, own->name, err));
    ESP_ALLOC(arena, e, 1);
    e->own = own;
    CALL(own, begin, own->context, &asked, &e->state, &opening);
    if (own->end) ESP_TRY(esp_arena_defer(arena, end, e, err));
    *handle = e;
    ESP_TRY(keep(arena, opening.goal, &out->goal, err));
    ESP_TRY(keep(arena, opening.instructions, &out->instructions, err));
    return observe(e, arena, opening.observation, &out->observation, err);
}

static esp_status step(void *handle, esp_str action, esp_arena *arena, esp_step *out,
                       esp_error *err) {
    episode *e = handle;
    esp_own_step s = {sizeof s, .progress = e->progress};
    ESP_NEED(action.ptr = esp_strdup(arena, action));
    CALL(e->own, step, e->state, action, &s);
    if (!isfinite(s.reward))
        return esp_fail(err, ESP_ERR_INPUT, "%s gave the reward %g; make it a finite number",
                        e->own->name, s.reward);
    if (!(s.progress >= 0 && s.progress <= 1))
        return esp_fail(err, ESP_ERR_INPUT, "%s gave the progress %g; keep it from 0 to 1",
                        e->own->name, s.progress);
    e->progress = s.success ? 1 : s.progress;
    *out = (esp_step){
        .reward = s.reward, .progress = e->progress, .success = s.success, .rejected = s.rejected};
    out->state = s.truncated ? ESP_TRUNCATED : s.done ? ESP_TERMINATED : ESP_RUNNING;
    return observe(e, arena, s.observation, &out->observation, err);
}

static esp_status actions(void *handle, esp_arena *arena, esp_names *out, esp_error *err) {
    const episode *e = handle;
    *out = (esp_names){0};
    for (const char *const *listed = e->own->actions(e->state); listed && *listed; listed++) {
        esp_str action = {0};
        ESP_TRY(keep(arena, *listed, &action, err));
        ESP_PUSH(arena, *out, action.ptr);
    }
    return ESP_OK;
}

static esp_status expert(void *handle, esp_arena *arena, esp_str *action, esp_error *err) {
    const episode *e = handle;
    const char *text = e->own->expert(e->state);
    if (text) return keep(arena, text, action, err);
    return esp_fail(err, ESP_ERR_UNSUPPORTED,
                    "%s has no expert from this state; leave out --noise, or use --model",
                    e->own->name);
}

static esp_status hash(esp_env *env, esp_hash *digest, esp_error *err) {
    (void)err;
    esp_hash_add(digest, esp_cstr(((environment *)env)->own.fingerprint));
    return ESP_OK;
}

static const esp_own_env *find(const api_envs *envs, const char *name) {
    for (size_t i = 0; i < envs->added.len; i++)
        if (!strcmp(strchr(envs->added.items[i].name, ':') + 1, name)) return &envs->added.items[i];
    return NULL;
}

static esp_status open_own(esp_arena *arena, const esp_env_args *args, esp_env **out,
                           esp_error *err) {
    const esp_own_env *own = find((const api_envs *)args->kinds[0], args->argument);
    environment *env;
    if (!own)
        return esp_fail(err, ESP_ERR_INPUT,
                        "own:%.100s was not added; check the name, or call esp_command_add_env",
                        args->argument);
    ESP_ALLOC(arena, env, 1);
    *env = (environment){{&env->ops},
                         {sizeof env->ops, count, begin, step,
                          .actions = own->actions ? actions : NULL,
                          .expert = own->expert ? expert : NULL, .hash = hash},
                         *own};
    *out = &env->base;
    return ESP_OK;
}

esp_status api_envs_new(esp_arena *arena, const esp_env_kind *const **kinds, api_envs **out,
                        esp_error *err) {
    ESP_VEC(const esp_env_kind *) all = {0};
    ESP_ALLOC(arena, *out, 1);
    **out = (api_envs){{"own", "NAME", .open = open_own}, arena};
    ESP_PUSH(arena, all, &(*out)->kind);
    for (const esp_env_kind *const *k = *kinds; *k; k++) ESP_PUSH(arena, all, *k);
    ESP_PUSH(arena, all, NULL);
    *kinds = all.items;
    return ESP_OK;
}

esp_status api_envs_add(api_envs *envs, const esp_own_env *given, esp_error *err) {
    esp_own_env own;
    ESP_TRY(api_take(&own, sizeof own, API_SIZE_THROUGH(esp_own_env, fingerprint), given,
                     "esp_own_env", err));
    ESP_TRY(api_own_name(envs->arena, given->name, &own.name, err));
    if (!own.begin || !own.step)
        return esp_fail(err, ESP_ERR_INPUT, "%s needs the functions begin and step", own.name);
    if (find(envs, given->name))
        return esp_fail(err, ESP_ERR_INPUT, "%s was added already; choose another name", own.name);
    ESP_NEED(own.fingerprint = esp_strdup(envs->arena, esp_cstr(own.fingerprint)));
    ESP_PUSH(envs->arena, envs->added, own);
    return ESP_OK;
}
