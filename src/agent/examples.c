#include "agent/examples.h"

#include "agent/history.h"
#include "agent/transcript.h"

static esp_str kind_of(esp_str env) {
    env.len = ESP_MIN(env.len, esp_str_find(env, ESP_STR(":"), 0));
    return env;
}

static esp_str find(const esp_examples *examples, esp_str kind) {
    for (size_t i = 0; i < examples->len; i++)
        if (!examples->items[i].kind.len || esp_str_equal(examples->items[i].kind, kind))
            return examples->items[i].text;
    return (esp_str){0};
}

esp_str esp_examples_for(const esp_examples *examples, const char *env) {
    return find(examples, kind_of(esp_cstr(env)));
}

typedef struct {
    esp_arena *arena;
    const esp_monitor *monitor;
    esp_examples *examples;
} collector;

static esp_status add(void *context, const esp_episode *e, esp_str env, esp_error *err) {
    const collector *c = context;
    esp_example example = {kind_of(e->labels.member.len ? e->labels.member : env)};
    if (!e->success || find(c->examples, example.kind).len) return ESP_OK;
    ESP_TRY(esp_episode_refuse_test(e, err));
    const esp_history history = {
        e, e->turns.len, .preface = ESP_STR("Another task, as an example:"), .replies = true};
    ESP_NEED(example.kind.ptr = esp_strdup(c->arena, example.kind));
    ESP_TRY(esp_history_write(&history, c->arena, &example.text, err));
    ESP_PUSH(c->arena, *c->examples, example);
    esp_note(c->monitor, "the actor gets a worked episode of %zu turns in %s", e->turns.len,
             example.kind.len ? example.kind.ptr : "every environment");
    return ESP_OK;
}

esp_status esp_examples_load(esp_arena *arena, const char *path, const esp_monitor *monitor,
                             esp_examples *out, esp_error *err) {
    ESP_TRY(esp_episodes_visit(path, monitor, add, &(collector){arena, monitor, out}, err));
    if (out->len) return ESP_OK;
    return esp_fail(err, ESP_ERR_INPUT,
                    "%s has no successful episode; make one with collect --expert", path);
}
