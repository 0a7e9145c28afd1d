/* GLIDER's critic: Q and V heads on the policy's own hidden states, and slow copies of both. No
 * gradient goes from them into the model. */
#pragma once

#include "model/mlp.h"
#include "train/trainer.h"

typedef struct {
    esp_params params;
    esp_mlp q, v; /* v has no layers in the released form */
} esp_head_pair;

typedef struct {
    esp_head_pair online, target;
    esp_tape *tape;
    const char *source; /* the file that they were read from; NULL if they are new */
} esp_glider_heads;

esp_status esp_glider_heads_new(esp_arena *arena, esp_device *dev, int64_t dim, bool has_v,
                                esp_rng rng, esp_glider_heads *out, esp_error *err);
/* Goes on from those of the model's run, if it has any, and has the loop train and keep them. */
esp_status esp_glider_heads_open(esp_trainer *trainer, bool has_v, esp_glider_heads *out,
                                 esp_error *err);
/* target = (1 - rate) target + rate online */
void esp_glider_heads_follow(esp_glider_heads *heads, double rate);
