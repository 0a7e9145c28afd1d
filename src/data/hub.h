/* Models from the Hugging Face Hub, kept in the cache that huggingface_hub uses. */
#pragma once

#include "base/arena.h"
#include "base/monitor.h"

/* Whether `name` has the form of a Hub id: NAME or OWNER/NAME, optionally with @REVISION. */
bool esp_hub_is_id(const char *name);

/* Gives the snapshot folder of a model, after downloading what the cache lacks of its
 * configuration, tokenizer, chat template and safetensors weights (or, for a PEFT repository, its
 * adapter). With no network, a complete cached snapshot serves. */
esp_status esp_hub_model(esp_arena *arena, const char *id, const esp_monitor *monitor,
                         const char **folder, esp_error *err);
