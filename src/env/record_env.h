/* An environment with a task for each record of a file. */
#pragma once

#include "data/records.h"
#include "env/splits.h"

/* The first member of the environment's own struct. */
typedef struct {
    esp_env base;
    const esp_records *records;
    esp_splits splits;
    bool is_verbatim; /* set before it opens, if the records are another program's to read */
} esp_record_env;

typedef esp_status esp_record_check(const esp_record_env *record_env, const json_object *record,
                                    esp_arena *scratch, esp_error *err);
/* Opens the file that the argument names, and gives each record to `check`, if there is one.
 * Messages call them `tasks`. */
esp_status esp_record_env_open(esp_record_env *record_env, esp_arena *arena,
                               const esp_env_args *args, const char *tasks, esp_record_check *check,
                               esp_error *err);
esp_status esp_record_env_take(esp_record_env *record_env, esp_task task, esp_arena *arena,
                               json_object **record, esp_error *err);

/* Its `count` and its `hash`. */
esp_status esp_record_env_count(esp_env *env, esp_split split, int64_t *out, esp_error *err);
esp_status esp_record_env_hash(esp_env *env, esp_hash *hash, esp_error *err);
