/* Models and data sets from the Hugging Face Hub, kept in the cache that huggingface_hub uses. */
#pragma once

#include "base/file.h"
#include "base/monitor.h"

/* Whether `name` has the form of a Hub id: NAME or OWNER/NAME, optionally with @REVISION. */
bool esp_hub_is_id(const char *name);

/* Gives the snapshot folder of a model, after downloading what the cache lacks of its
 * configuration, tokenizer, chat template and safetensors weights (or, for a PEFT repository, its
 * adapter). With no network, a complete cached snapshot serves. */
esp_status esp_hub_model(esp_arena *arena, const char *id, const esp_monitor *monitor,
                         const char **folder, esp_error *err);

typedef struct {
    const char *id;
    const char *config; /* NULL for the only one, or the one called "default" */
    const char *split;
    const char *split_flag; /* that chose it, for messages */
} esp_hub_split;

/* Appends the Parquet files of a data set's split, after downloading those that the cache lacks.
 * With no network, the cached ones serve. */
esp_status esp_hub_dataset(esp_arena *arena, esp_hub_split wanted, const esp_monitor *monitor,
                           esp_names *files, esp_error *err);
