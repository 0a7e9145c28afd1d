/* Making a new small model, with a tokenizer of its own. */
#pragma once

#include "role/lm.h"

typedef struct {
    int64_t vocab_size, dim, layers, heads, kv_heads, mlp_dim, max_context;
} esp_shape_config;
extern const esp_option_group esp_shape_options;

typedef struct {
    int64_t vocab, parameters;
} esp_created;

/* Fills an existing folder with a Qwen3-style model of random weights that transformers loads, and
 * a tokenizer trained on `texts`. */
esp_status esp_lm_create(esp_arena *arena, const esp_shape_config *shape, const esp_str *texts,
                         size_t text_count, esp_rng rng, const char *folder, esp_created *out,
                         esp_error *err);
