/* LoRA adapters, in PEFT's files. Any number of them may share one base. */
#pragma once

#include "model/head.h"
#include "model/model.h"

/* y += B (scale A) x; both are NULL for a projection that is not adapted. */
typedef struct {
    esp_param *a, *b;
} esp_lora;

typedef struct {
    const esp_model *base;
    int64_t rank;
    double alpha;
    bool rank_stabilised; /* the scale is alpha / sqrt(rank); else alpha / rank */
    esp_lora (*layers)[ESP_PROJECTIONS];
    esp_params params;
} esp_adapter;

/* Whoever computes: a model, and optionally an adapter on it. With a head it is a critic, and gives
 * a value wherever a model would give the next token's log-probability. */
typedef struct {
    esp_model *model;
    esp_adapter *adapter;
    esp_head *head;
} esp_policy;

/* Those that would learn: the adapter's, or else the model's. */
static inline esp_params *esp_policy_params(esp_policy policy) {
    return policy.adapter ? &policy.adapter->params : &policy.model->params;
}

/* The weights that one token's forward pass reads. */
size_t esp_policy_bytes_read(esp_policy policy);

static inline bool esp_same_policy(esp_policy a, esp_policy b) {
    return a.model == b.model && a.adapter == b.adapter && a.head == b.head;
}

/* A trainable adapter that changes nothing yet. `targets` is "all", or the last parts of the
 * projections' names with commas between, such as "q_proj,v_proj". */
esp_status esp_adapter_create(esp_arena *arena, const esp_model *base, int64_t rank, double alpha,
                              const char *targets, esp_rng rng, esp_adapter **out, esp_error *err);
/* A trainable one of the same shape, all zeros. */
esp_status esp_adapter_like(esp_arena *arena, const esp_adapter *other, esp_adapter **out,
                            esp_error *err);
esp_status esp_adapter_load(esp_arena *arena, const esp_model *base, const char *folder,
                            bool trainable, esp_adapter **out, esp_error *err);
/* The base model that an adapter's folder names. */
esp_status esp_adapter_base_name(esp_arena *arena, const char *folder, const char **out,
                                 esp_error *err);
/* Writes a trainable adapter into an existing folder. */
esp_status esp_adapter_save(const esp_adapter *adapter, const char *base_name, const char *folder,
                            esp_error *err);
/* Only its adapter_config.json. */
esp_status esp_adapter_save_config(esp_arena *arena, const esp_adapter *adapter,
                                   const char *base_name, const char *folder, esp_error *err);
/* Adds a trainable adapter into the weights of its trainable base. */
void esp_adapter_merge(const esp_adapter *adapter, esp_model *base);
