/* The public API. A command here is the program's own, with a watcher in place of the terminal. */
#include "api/env.h"
#include "api/loss.h"
#include "api/take.h"
#include "cli/cli.h"

#include <langinfo.h>
#include <pthread.h>

static const cli_command *const offered[] = {&cli_init, &cli_collect, &cli_train, &cli_eval};

struct esp_command {
    esp_arena *arena;
    cli_call call; /* its arena is cleared when the run ends */
    api_envs *envs;
    bool has_run;

    esp_monitor monitor;
    esp_watcher watcher;
    pthread_mutex_t lock; /* around calls of the watcher */
    atomic_bool stop;

    const char *result;
    json_object *parsed;
};

/* The library is linked without cli/terminal.c, so it cannot print. What the offered commands would
 * show is in their results too. */
esp_status cli_print(const esp_buf *text, esp_error *err) {
    (void)text, (void)err;
    return ESP_OK;
}

static void note(void *context, bool warning, const char *text) {
    esp_command *c = context;
    if (!c->watcher.note) return;
    pthread_mutex_lock(&c->lock);
    c->watcher.note(c->watcher.context, warning, text);
    pthread_mutex_unlock(&c->lock);
}

static void progress(void *context, const esp_progress *p) {
    esp_command *c = context;
    if (!c->watcher.progress) return;
    pthread_mutex_lock(&c->lock);
    c->watcher.progress(c->watcher.context, p->label, p->done, p->total,
                        p->detail ? p->detail : "");
    pthread_mutex_unlock(&c->lock);
}

static esp_status find_offered(const char *name, const cli_command **out, esp_error *err) {
    esp_error known = {""};
    for (size_t i = 0; i < ESP_COUNT(offered); i++) {
        if (esp_str_equal(esp_cstr((*out = offered[i])->name), esp_cstr(name))) return ESP_OK;
        esp_error_set(&known, "%s%s%s", known.message, i ? ", " : "", offered[i]->name);
    }
    return esp_fail(err, ESP_ERR_INPUT, "the library has no command \"%.100s\"; use one of %s",
                    name ? name : "", known.message);
}

/* Numbers are read and written on threads of our own, so a locale for this one would not help. */
static esp_status check_locale(esp_error *err) {
    if (!strcmp(nl_langinfo(RADIXCHAR), ".")) return ESP_OK;
    return esp_fail(err, ESP_ERR_UNSUPPORTED,
                    "this locale's numbers have no decimal point, and options and files need one; "
                    "call setlocale(LC_NUMERIC, \"C\")");
}

static esp_status check_ready(const esp_command *c, esp_error *err) {
    if (!c->has_run) return check_locale(err);
    return esp_fail(err, ESP_ERR_INPUT, "a command runs once; make another with esp_command_new");
}

esp_status esp_command_new(esp_arena *arena, const char *name, esp_command **out, esp_error *err) {
    const cli_command *command;
    esp_command *c;
    esp_arena *work;
    *out = NULL;
    ESP_NEED(arena); /* so that the caller need not check esp_arena_new */
    ESP_TRY(check_locale(err));
    ESP_TRY(find_offered(name, &command, err));
    ESP_ALLOC(arena, c, 1);
    *c = (esp_command){arena, .monitor = {c, note, progress, &c->stop},
                       .lock = PTHREAD_MUTEX_INITIALIZER};
    ESP_TRY(esp_arena_child(arena, &work, err));
    ESP_TRY(cli_call_init(&c->call, work, command, &c->monitor, err));
    ESP_TRY(api_envs_new(work, &c->call.env_kinds, &c->envs, err));
    *out = c;
    return ESP_OK;
}

esp_status esp_command_set(esp_command *c, const char *option, const char *value, esp_error *err) {
    ESP_TRY(check_ready(c, err));
    if (!option || !value || *option == '-' || strchr(option, '='))
        return esp_fail(err, ESP_ERR_INPUT,
                        "cannot set \"%.100s\"; give a flag's name without its dashes, and a value",
                        option ? option : "");
    char *flag = esp_format(c->call.arena, "--%s=%s", option, value);
    ESP_NEED(flag);
    return esp_options_parse(&c->call.options, 1, &flag, &c->call.words, err);
}

esp_status esp_command_watch(esp_command *c, const esp_watcher *watcher, esp_error *err) {
    ESP_TRY(check_ready(c, err));
    return api_take(&c->watcher, sizeof c->watcher, API_SIZE_THROUGH(esp_watcher, progress),
                    watcher, "esp_watcher", err);
}

esp_status esp_command_add_env(esp_command *c, const esp_own_env *env, esp_error *err) {
    ESP_TRY(check_ready(c, err));
    return api_envs_add(c->envs, env, err);
}

esp_status esp_command_add_loss(esp_command *c, const esp_own_loss *loss, esp_error *err) {
    cli_call *call = &c->call;
    const esp_method *method;
    ESP_TRY(check_ready(c, err));
    ESP_TRY(api_method_new(call->arena, loss, &method, err));
    for (size_t i = 0; i < call->own_methods.len; i++)
        if (!strcmp(call->own_methods.items[i]->name, method->name))
            return esp_fail(err, ESP_ERR_INPUT, "%s was added already; choose another name",
                            method->name);
    ESP_PUSH(call->arena, call->own_methods, method);
    return ESP_OK;
}

static esp_status perform(esp_command *c, esp_error *err) {
    esp_str result;
    ESP_TRY(esp_check_stop(&c->monitor, err));
    ESP_TRY(cli_perform(&c->call, NULL, err));
    ESP_TRY(esp_buf_finish(&c->call.result, &result, err));
    ESP_TRY(esp_json_parse(c->arena, result, &c->parsed, err));
    ESP_NEED(c->result = esp_strdup(c->arena, result));
    return ESP_OK;
}

esp_status esp_command_run(esp_command *c, esp_error *err) {
    ESP_TRY(check_ready(c, err));
    c->has_run = true;
    const esp_status status = perform(c, err);
    esp_arena_clear(c->call.arena);
    return status;
}

void esp_command_stop(esp_command *c) { atomic_store(&c->stop, true); }

const char *esp_command_result(const esp_command *c) { return c->result; }

/* A member's own name may have dots, as an option's does. */
static json_object *member_at(json_object *object, const char *path) {
    json_object *whole = esp_json_get(object, path);
    if (whole || !json_object_is_type(object, json_type_object)) return whole;
    json_object_object_foreach(object, key, member) {
        const size_t len = strlen(key);
        if (!strncmp(path, key, len) && path[len] == '.') return member_at(member, path + len + 1);
    }
    return NULL;
}

esp_status esp_command_number(const esp_command *c, const char *key, double *out, esp_error *err) {
    if (!c->result)
        return esp_fail(err, ESP_ERR_INPUT, "there is no result until esp_command_run succeeds");
    const json_object *value = key ? member_at(c->parsed, key) : NULL;
    if (!esp_json_is_number(value))
        return esp_fail(err, ESP_ERR_INPUT,
                        "the result has no number \"%.100s\"; esp_command_result shows what it has",
                        key ? key : "");
    *out = json_object_get_double(value);
    return ESP_OK;
}
