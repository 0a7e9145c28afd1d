#include "env/splits.h"

#include <inttypes.h>

static esp_status read_split(esp_str name, esp_split *out, esp_error *err) {
    /* The second is MBPP's, for the problems that it keeps out of both other splits. */
    if (esp_str_equal(name, ESP_STR("validation")) || esp_str_equal(name, ESP_STR("prompt")))
        name = ESP_STR("dev");
    for (*out = ESP_SPLIT_TRAIN; *out <= ESP_SPLIT_TEST; ++*out)
        if (esp_str_equal(name, esp_cstr(esp_split_name(*out)))) return ESP_OK;
    return esp_fail(err, ESP_ERR_INPUT, "\"split\" must be train, dev or test, not \"%.*s\"",
                    ESP_STR_BRIEF(name));
}

esp_status esp_splits_add(esp_splits *s, esp_arena *arena, const json_object *record, size_t index,
                          esp_error *err) {
    esp_str name = {0};
    esp_split split = ESP_SPLIT_TRAIN;
    ESP_TRY(esp_json_text(record, "split", &name, err));
    if (name.ptr) ESP_TRY(read_split(name, &split, err));
    s->named |= name.ptr != NULL;
    ESP_PUSH(arena, s->records[split], index);
    return ESP_OK;
}

static esp_split stored_split(const esp_splits *s, esp_split split) {
    return s->named ? split : ESP_SPLIT_TRAIN;
}

esp_status esp_splits_count(esp_splits *s, esp_split split, int64_t *out, esp_error *err) {
    if (!s->named && split != ESP_SPLIT_TRAIN && !atomic_exchange(&s->has_warned, true))
        esp_warn(s->monitor, "%s names no splits, so its %s %s are its training %s", s->path,
                 esp_split_name(split), s->tasks, s->tasks);
    *out = (int64_t)s->records[stored_split(s, split)].len;
    if (*out) return ESP_OK;
    if (s->listed_in)
        return esp_fail(err, ESP_ERR_INPUT,
                        "%s/%s/%s.tsv is missing or empty; add it, or use another split", s->path,
                        s->listed_in, esp_split_name(split));
    return esp_fail(err, ESP_ERR_INPUT,
                    "%s has no record with \"split\": \"%s\"; add some, or use another split",
                    s->path, esp_split_name(split));
}

esp_status esp_task_check(esp_task task, int64_t count, const char *place, esp_error *err) {
    if (task.index >= 0 && task.index < count) return ESP_OK;
    return esp_fail(err, ESP_ERR_INPUT, "%s has no %s task %" PRId64 "; use one from 0 to %" PRId64,
                    place, esp_split_name(task.split), task.index, count - 1);
}

esp_status esp_splits_find(esp_splits *s, esp_task task, size_t *record, esp_error *err) {
    int64_t count;
    ESP_TRY(esp_splits_count(s, task.split, &count, err));
    ESP_TRY(esp_task_check(task, count, s->path, err));
    *record = s->records[stored_split(s, task.split)].items[task.index];
    return ESP_OK;
}
