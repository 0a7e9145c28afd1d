/* What a request may want of each token's logits beyond a plain draw. This is done on the host, and
 * computes those logits again. Like top-k, none of it changes a token's log-probability. */
#pragma once

#include "engine/answers.h"

typedef struct {
    int32_t token;
    float amount;
} esp_nudge;

typedef struct esp_steering {
    int64_t rivals;            /* the likeliest tokens to record in each place */
    ESP_VEC(esp_nudge) nudges; /* are added to logits */
    double presence;           /* is taken from those of the reply's earlier tokens */
    double frequency;          /* the same, for each time */
    double min_p;              /* the least chance, as a share of the likeliest token's */
    const esp_form *form;      /* optional; it needs the request's tokenizer */
} esp_steering;

bool esp_steering_is_idle(const esp_steering *steering);

/* Revises the draws of the tickets that have steering. Those take no guesses. */
esp_status esp_steer(const esp_readers *readers, esp_arena *arena, esp_mat hidden, esp_tape *tape,
                     int32_t *tokens, float *logp, esp_error *err);
