/* A value head: one number from a token's final hidden state, v = w h + b. */
#pragma once

#include "model/params.h"

#define ESP_HEAD_FILE "value_head.safetensors"

typedef struct {
    esp_params params;
    esp_param *weight, *bias;
    bool was_read; /* and is not new */
} esp_head;

/* A trainable head. It is read from `folder`, which is optional, if that has one. */
esp_status esp_head_open(esp_arena *arena, esp_device *dev, int64_t dim, const char *folder,
                         esp_rng rng, esp_head **out, esp_error *err);
esp_status esp_head_save(const esp_head *head, const char *folder, esp_error *err);

/* A value for each row of `hidden`. */
esp_status esp_head_forward(const esp_head *head, esp_mat hidden, float *values, esp_error *err);
/* Sets dhidden, and adds to the head's gradients. */
esp_status esp_head_backward(const esp_head *head, esp_mat hidden, const float *dvalues,
                             esp_mat dhidden, esp_error *err);
