/* The architectures, and reading a model's config.json. */
#pragma once

#include "base/json.h"
#include "compute/ops.h"

/* A layer's projections. Those that read the same input are neighbours, and write side by side. */
typedef enum {
    ESP_Q,
    ESP_K,
    ESP_V,
    ESP_O,
    ESP_GATE,
    ESP_UP,
    ESP_DOWN,
    ESP_PROJECTIONS
} esp_projection;

/* What a family's checkpoints call their tensors. A part that the family lacks is NULL: without K
 * and V, Q produces all three, and without UP the MLP has no gate. */
typedef struct {
    const char *prefix; /* of every name but the head's; some checkpoints leave it out */
    const char *tokens, *positions, *segments, *layers, *final_norm, *head;
    /* With a first norm, that is the first layer's attention norm. Each later one, and the final
     * norm, is then stored with the layer before it. */
    const char *first_norm, *attention_norm, *mlp_norm;
    const char *projections[ESP_PROJECTIONS];
    bool transposed; /* projections are stored [inputs, outputs] */
} esp_naming;

typedef struct {
    const char *type; /* config.json's model_type */
    const esp_naming *naming;
    int64_t vocab, dim, layers, heads, kv_heads, head_dim, mlp_dim;
    int64_t max_positions, segments;
    /* Tokens see those after them too, and each half of a layer adds to its input as that is after
     * the norm. So BERT's norm at the end of one half is here the norm at the start of the next. */
    bool encoder;
    bool biased[ESP_PROJECTIONS];
    bool tied;       /* the head is the token embedding */
    bool layer_norm; /* centered, with a bias; else RMSNorm */
    bool qk_norm;
    float norm_epsilon, gain_offset, embed_scale;
    esp_activation activation;
    int64_t *windows;   /* of each layer; 0 for full attention */
    float *frequencies; /* head_dim / 2 rotary frequencies; NULL with learned positions */
    float rope_base;    /* from which they came, before any scaling */
} esp_config;

esp_status esp_config_read(esp_arena *arena, json_object *json, esp_config *out, esp_error *err);

/* The widths of all query heads, and of all key heads. */
static inline int64_t esp_q_dim(const esp_config *c) { return c->heads * c->head_dim; }
static inline int64_t esp_kv_dim(const esp_config *c) { return c->kv_heads * c->head_dim; }
