/* How a world model reads. A state or an action is kept as a clue: bytes that are its features or
 * its slot, or else its text. Senses turn clues into what the networks take. */
#pragma once

#include "base/set.h"
#include "model/world_model.h"
#include "role/encoder.h"
#include "role/role.h"

#include <pthread.h>

typedef enum {
    ESP_SENSE_FEATURES, /* the environment's */
    ESP_SENSE_WORDS,    /* hashed words and pairs of words */
    ESP_SENSE_MODEL,    /* a frozen model's vector for the text */
} esp_sense;
const char *esp_sense_name(esp_sense sense);

/* Threads may share one. */
typedef struct {
    esp_sense sense;
    esp_wm_shape shape;
    esp_role reader;      /* for the last sense */
    esp_encoder *encoder; /* if its model is one; `encoding` guards it */
    pthread_mutex_t encoding;

    pthread_mutex_t lock; /* guards the vectors, which are kept by their text */
    esp_arena *arena;
    esp_set texts;
    ESP_VEC(const float *) vectors;
} esp_senses;

esp_status esp_senses_new(esp_arena *arena, esp_sense sense, int64_t slots, esp_role reader,
                          esp_senses **out, esp_error *err);

/* A percept for each clue, in the arena. The caller says whether it is a job of the reader's
 * engine; if not, no job may be running. */
esp_status esp_senses_perceive(esp_senses *senses, esp_arena *arena, const esp_str *clues,
                               size_t count, bool of_actions, bool in_job, esp_percept **out,
                               esp_error *err);
