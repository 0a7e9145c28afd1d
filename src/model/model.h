/* A transformer's parameters: declared from its configuration, loaded, and saved. */
#pragma once

#include "model/config.h"
#include "model/params.h"

typedef struct {
    const char *module; /* the name without ".weight"; NULL where the family has no such part */
    esp_param *weight, *bias;
} esp_module;

typedef struct {
    esp_module attention_norm, mlp_norm, q_norm, k_norm;
    esp_module projections[ESP_PROJECTIONS];
} esp_layer;

typedef struct {
    esp_config config;
    json_object *json;  /* config.json */
    const char *folder; /* NULL for a new model */
    esp_tensors tensors;
    esp_params params;
    esp_module tokens, positions, final_norm, head; /* a tied head is the same as `tokens` */
    /* Of an encoder. It has each of the two heads only if its checkpoint does. */
    esp_module segments;
    esp_module transform, transform_norm; /* come before `head`, to fill masks */
    esp_module pooler, classifier;
    esp_layer *layers;
    esp_block *angles; /* rotary cosines and sines by depth, filled as deep as was needed */
    int64_t angle_rows;
} esp_model;

typedef enum {
    ESP_PRECISION_AUTO,
    ESP_PRECISION_F32,
    ESP_PRECISION_BF16,
    ESP_PRECISION_F16,
    ESP_PRECISION_Q8,
    ESP_PRECISION_Q4, /* the embeddings and the head keep 8 bits */
} esp_precision;
#define ESP_PRECISION_CHOICES "auto|f32|bf16|f16|q8|q4"

/* Checks a Hugging Face folder, but takes no device memory until esp_model_load, so that the caller
 * can first see whether it fits. With AUTO, frozen weights keep their precision and trainable ones
 * are fp32. */
esp_status esp_model_open(esp_arena *arena, esp_device *dev, const char *folder,
                          esp_precision precision, bool trainable, esp_model **out, esp_error *err);
/* The same for a config.json alone, as if its checkpoint held arbitrary bf16 weights. They are
 * quick to make, and only good for timing. */
esp_status esp_model_invent(esp_arena *arena, esp_device *dev, json_object *config,
                            esp_precision precision, bool trainable, esp_model **out,
                            esp_error *err);
esp_status esp_model_load(esp_model *model, esp_error *err);

/* A trainable model with random weights, for the contents of a config.json. */
esp_status esp_model_create(esp_arena *arena, esp_device *dev, json_object *config, esp_rng rng,
                            esp_model **out, esp_error *err);

/* Writes a trainable model's config.json and fp32 weights into an existing folder. */
esp_status esp_model_save(const esp_model *model, const char *folder, esp_error *err);
/* Only its config.json, for weights of that type. */
esp_status esp_model_save_config(esp_arena *arena, const esp_model *model, esp_dtype dtype,
                                 const char *folder, esp_error *err);

/* The rotary angles of depths 0 to count - 1, a row each. */
esp_status esp_model_angles(esp_model *model, int64_t count, esp_mat *out, esp_error *err);
