/* agent:COMMAND: a program of the user's plays each episode, and calls the model as it would call
 * OpenAI's, at an address of that episode's own. */
#include "base/process.h"
#include "base/wait.h"
#include "env/record_env.h"
#include "serve/routes.h"

#include "base/json_values.h"

#include <inttypes.h>
#include <stdio.h>

#define LOOK_SECONDS 0.1

typedef struct {
    const char *tasks;
    int64_t workers;
    bool echo;
} outside_config;

#define FIELD(f) ESP_FIELD(outside_config, f)
static const esp_option options[] = {
    {FIELD(tasks), .value = "FILE", .input = true, .incidental = true,
     .help = "Records, of which the program gets one with each task. Without them, tasks are just "
             "numbers, and have no end."},
    {FIELD(workers), .initial = "16", .min = 1, .max = 4096, .incidental = true,
     .help = "The most copies of the program that run at once."},
    {FIELD(echo), .incidental = true, .help = "Shows what it writes to standard error."},
};
static const esp_option_group group = ESP_GROUP("agent", "agent", outside_config, options);

typedef struct episode episode;

typedef struct {
    esp_record_env record_env;
    const char *command;
    esp_process_limits limits;
    esp_listener *listener;
    pthread_mutex_t lock; /* guards the rest, and each episode's last two */
    pthread_cond_t changed;
    int64_t free_workers;
    episode *running;
    esp_arena *offer_arena;
    esp_served_model
        offer; /* of the last episode's actor, whose template need not be tried again */
} outside_env;

struct episode {
    outside_env *env;
    esp_str input;
    char prefix[40]; /* of its paths, which no one else can guess */
    esp_served_model offer;
    esp_service service;
    episode *next;
    size_t calls; /* under way */
};

static void end_call(void *object) {
    episode *e = object;
    pthread_mutex_lock(&e->env->lock);
    if (!--e->calls) pthread_cond_broadcast(&e->env->changed);
    pthread_mutex_unlock(&e->env->lock);
}

static void handle(void *context, esp_call *call) {
    outside_env *env = context;
    esp_error error;
    pthread_mutex_lock(&env->lock);
    episode *e = env->running;
    while (e && !esp_str_starts(esp_cstr(call->path), esp_cstr(e->prefix))) e = e->next;
    if (e) e->calls++;
    pthread_mutex_unlock(&env->lock);
    if (!e)
        esp_call_refuse(
            call, 404, "unknown_url",
            "no episode under way has this address; use $OPENAI_BASE_URL as it is given");
    else if (esp_arena_defer(call->arena, end_call, e, &error))
        esp_call_refuse(call, 503, NULL, error.message);
    else
        esp_service_answer(&e->service, call->path + strlen(e->prefix), call);
}

static esp_status enter(episode *e, esp_error *err) {
    outside_env *env = e->env;
    esp_status status = ESP_OK;
    pthread_mutex_lock(&env->lock);
    while (!(status = esp_check_stop(env->limits.monitor, err)) && !env->free_workers)
        esp_wait(&env->changed, &env->lock, LOOK_SECONDS);
    if (!status) {
        env->free_workers--;
        e->next = env->running;
        env->running = e;
    }
    pthread_mutex_unlock(&env->lock);
    return status;
}

/* The program is gone by now, but the replies that it asked for are still finished. */
static void leave(episode *e) {
    outside_env *env = e->env;
    pthread_mutex_lock(&env->lock);
    episode **link = &env->running;
    while (*link != e) link = &(*link)->next;
    *link = e->next;
    env->free_workers++;
    pthread_cond_broadcast(&env->changed);
    while (e->calls) pthread_cond_wait(&env->changed, &env->lock);
    pthread_mutex_unlock(&env->lock);
}

static esp_status read_reward(esp_arena *arena, esp_str line, esp_step *out, esp_error *err) {
    json_object *value;
    const esp_status status = esp_json_parse(arena, line, &value, err);
    const json_object *reward = esp_json_is_number(value) ? value : esp_json_get(value, "reward");
    *out = (esp_step){ESP_STR(""), json_object_get_double(reward), .state = ESP_TERMINATED};
    if (status || !esp_json_is_number(reward) || !isfinite(out->reward))
        return esp_fail(err, ESP_ERR_IO,
                        "ended its output with \"%.*s\"; make the last line its reward: a finite "
                        "number, or an object with \"reward\"",
                        ESP_STR_BRIEF(line));
    out->success = out->reward >= 1;
    ESP_TRY(esp_json_bool(value, "success", &out->success, err));
    out->progress = out->success ? 1 : out->reward;
    ESP_TRY(esp_json_real(value, "progress", &out->progress, err));
    out->progress = fmin(fmax(out->progress, 0), 1);
    return ESP_OK;
}

/* A real key is left alone, since the program may call other services with it. */
static esp_status set_variables(esp_arena *arena, const episode *e, esp_names *out,
                                esp_error *err) {
    static const char *const addresses[] = {"OPENAI_BASE_URL", "OPENAI_API_BASE"};
    static const char *const exceptions[] = {"no_proxy", "NO_PROXY"};
    for (size_t i = 0; i < 2; i++) {
        const char *own = esp_variable(exceptions[i]) ? esp_variable(exceptions[i])
                                                      : esp_variable(exceptions[!i]);
        const bool is_all = own && !strcmp(own, "*");
        ESP_PUSH(arena, *out,
                 esp_format(arena, "%s=%s%s/v1", addresses[i], esp_listener_url(e->env->listener),
                            e->prefix));
        ESP_PUSH(arena, *out,
                 esp_format(arena, "%s=%s%s%s", exceptions[i], is_all ? "" : "127.0.0.1",
                            own && !is_all ? "," : "", own ? own : ""));
    }
    if (!esp_variable("OPENAI_API_KEY")) ESP_PUSH(arena, *out, "OPENAI_API_KEY=none");
    for (size_t i = 0; i < out->len; i++) ESP_NEED(out->items[i]);
    return ESP_OK;
}

static esp_status run_program(esp_arena *arena, episode *e, esp_step *out, esp_error *err) {
    esp_process_limits limits = e->env->limits;
    esp_process *process;
    esp_str line;
    ESP_TRY(set_variables(arena, e, &limits.variables, err));
    ESP_TRY(esp_process_start(arena, e->env->command, limits, &process, err));
    esp_status status = esp_process_finish(process, e->input, esp_ledger_last_active,
                                           e->service.ledger, &line, err);
    if (!status) status = read_reward(arena, line, out, err);
    if (status && status != ESP_ERR_INTERRUPTED) esp_process_abandon(process, err);
    return status;
}

static esp_status make_offer(episode *e, const esp_codec *codec, esp_error *err) {
    outside_env *env = e->env;
    esp_status status = ESP_OK;
    pthread_mutex_lock(&env->lock);
    e->offer = env->offer;
    if (e->offer.codec != codec) {
        e->offer = (esp_served_model){"espalier", codec};
        status = esp_reply_format_find(env->offer_arena, codec, &e->offer.reply_format, err);
    }
    if (!status) env->offer = e->offer;
    pthread_mutex_unlock(&env->lock);
    return status;
}

static esp_status delegate(void *state, const esp_role *actor, esp_ledger *ledger, esp_step *out,
                           esp_error *err) {
    episode *e = state;
    esp_rng secret[2];
    for (size_t i = 0; i < ESP_COUNT(secret); i++) ESP_TRY(esp_rng_fresh(&secret[i], err));
    snprintf(e->prefix, sizeof e->prefix, "/%016" PRIx64 "%016" PRIx64, secret[0].state,
             secret[1].state);
    ESP_TRY(make_offer(e, &actor->lm->codec, err));
    e->service = (esp_service){&e->offer, 1, actor, time(NULL), .ledger = ledger};
    ESP_TRY(enter(e, err));
    const esp_status status = ESP_WITH_ARENA(run_program, e, out, err);
    leave(e);
    if (status && status != ESP_ERR_INTERRUPTED)
        esp_error_set(err, "the agent \"%.100s\" %.900s", e->env->command, err->message);
    return status;
}

static esp_status count(esp_env *env, esp_split split, int64_t *out, esp_error *err) {
    *out = 0;
    return ((esp_record_env *)env)->records ? esp_record_env_count(env, split, out, err) : ESP_OK;
}

static esp_status begin(esp_env *base, esp_task task, esp_arena *arena, void **state,
                        esp_opening *out, esp_error *err) {
    episode e = {(outside_env *)base};
    esp_buf line = {arena};
    esp_put_open(&line, NULL, '{');
    esp_put_int(&line, "task", task.index);
    esp_put_int(&line, "seed", task.seed);
    esp_put_text(&line, "split", esp_split_name(task.split));
    if (e.env->record_env.records) {
        json_object *record;
        ESP_TRY(esp_record_env_take(&e.env->record_env, task, arena, &record, err));
        esp_put_value(&line, "record", record);
    }
    esp_buf_text(&line, "}\n");
    ESP_TRY(esp_buf_finish(&line, &e.input, err));
    ESP_NEED(*state = esp_arena_copy(arena, &e, 1, sizeof e));
    *out = (esp_opening){.observation = ESP_STR("")};
    return ESP_OK;
}

static esp_status step(void *state, esp_str action, esp_arena *arena, esp_step *out,
                       esp_error *err) {
    (void)state, (void)action, (void)arena, (void)out;
    return esp_fail(err, ESP_ERR_UNSUPPORTED, ESP_NO_STEPS);
}

static esp_status hash(esp_env *env, esp_hash *digest, esp_error *err) {
    return ((esp_record_env *)env)->records ? esp_record_env_hash(env, digest, err) : ESP_OK;
}

static esp_status open_outside(esp_arena *arena, const esp_env_args *args, esp_env **out,
                               esp_error *err) {
    static const esp_env_ops ops = {sizeof ops, count,        begin,
                                    step,       .hash = hash, .delegate = delegate};
    const outside_config *c = args->config;
    esp_env_args file = *args;
    outside_env *env;
    ESP_ALLOC(arena, env, 1);
    *env = (outside_env){{{&ops, .rules = {.whole_reply = true}}},
                         args->argument,
                         {args->timeout, ESP_MAX_RECORD, "--env-timeout", args->monitor, c->echo},
                         NULL,
                         PTHREAD_MUTEX_INITIALIZER,
                         PTHREAD_COND_INITIALIZER,
                         c->workers};
    *out = &env->record_env.base;
    ESP_TRY(esp_arena_child(arena, &env->offer_arena, err));
    file.argument = c->tasks;
    env->record_env.is_verbatim = true;
    if (c->tasks) ESP_TRY(esp_record_env_open(&env->record_env, arena, &file, "tasks", NULL, err));
    ESP_TRY(esp_listener_open(arena, (esp_listener_config){"127.0.0.1", 0, NULL, handle, env},
                              &env->listener, err));
    return esp_listener_start(env->listener, err);
}

const esp_env_kind esp_env_agent = {
    .name = "agent",
    .argument = "COMMAND",
    .help = "An agent of yours that calls OpenAI's API. It runs once for each episode, and prints "
            "its reward.",
    .options = &group,
    .open = open_outside,
};
