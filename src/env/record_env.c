#include "env/record_env.h"

static esp_status get(const esp_record_env *s, size_t index, esp_arena *arena, json_object **out,
                      esp_error *err) {
    return (s->is_verbatim ? esp_records_get_verbatim : esp_records_get)(s->records, index, arena,
                                                                         out, err);
}

esp_status esp_record_env_open(esp_record_env *s, esp_arena *arena, const esp_env_args *args,
                               const char *tasks, esp_record_check *check, esp_error *err) {
    esp_records *records;
    esp_arena *scratch;
    ESP_TRY(esp_records_open(arena, args->argument, args->monitor, &records, err));
    ESP_TRY(esp_arena_child(arena, &scratch, err));
    s->records = records;
    s->splits = (esp_splits){args->argument, tasks, args->monitor};
    for (size_t i = 0; i < esp_records_count(records); i++, esp_arena_clear(scratch)) {
        json_object *record;
        ESP_TRY(esp_check_stop(args->monitor, err));
        ESP_TRY(get(s, i, scratch, &record, err));
        if (check) ESP_TRY(esp_records_blame(records, i, check(s, record, scratch, err), err));
        ESP_TRY(
            esp_records_blame(records, i, esp_splits_add(&s->splits, arena, record, i, err), err));
    }
    return ESP_OK;
}

esp_status esp_record_env_take(esp_record_env *s, esp_task task, esp_arena *arena,
                               json_object **record, esp_error *err) {
    size_t index;
    ESP_TRY(esp_splits_find(&s->splits, task, &index, err));
    return get(s, index, arena, record, err);
}

esp_status esp_record_env_count(esp_env *env, esp_split split, int64_t *out, esp_error *err) {
    return esp_splits_count(&((esp_record_env *)env)->splits, split, out, err);
}

esp_status esp_record_env_hash(esp_env *env, esp_hash *hash, esp_error *err) {
    const esp_record_env *s = (const esp_record_env *)env;
    return esp_records_hash(s->records, hash, s->splits.monitor, err);
}
