/* How a world model reads. A state or an action is kept as a descriptor: bytes that are its
 * features or its slot, or else its text. A featurizer turns descriptors into what the networks
 * take. */
#pragma once

#include "base/memo.h"
#include "base/set.h"
#include "model/world_model.h"
#include "role/encoder.h"
#include "role/role.h"

#include <pthread.h>

typedef enum {
    ESP_INPUT_KIND_FEATURES, /* the environment's */
    ESP_INPUT_KIND_WORDS,    /* hashed words and pairs of words */
    ESP_INPUT_KIND_MODEL,    /* a frozen model's vector for the text */
} esp_input_kind;
const char *esp_input_kind_name(esp_input_kind input_kind);

/* Threads may share one. */
typedef struct {
    esp_input_kind input_kind;
    esp_wm_shape shape;
    esp_role reader;      /* for the last kind */
    esp_encoder *encoder; /* if its model is one; `encoding` guards it */
    pthread_mutex_t encoding;

    pthread_mutex_t lock; /* guards the vectors, which are kept by their text */
    esp_memo *vectors;
} esp_featurizer;

esp_status esp_featurizer_new(esp_arena *arena, esp_input_kind input_kind, int64_t slots,
                              esp_role reader, esp_featurizer **out, esp_error *err);

/* A percept for each descriptor, in the arena. The caller says whether it is a job of the reader's
 * engine; if not, no job may be running. */
esp_status esp_featurizer_perceive(esp_featurizer *featurizer, esp_arena *arena,
                                   const esp_str *descriptors, size_t count, bool of_actions,
                                   bool in_job, esp_percept **out, esp_error *err);

/* Forgets the vectors that were not asked for since the last sweep. No job may be running. */
esp_status esp_featurizer_sweep(esp_featurizer *featurizer, esp_error *err);
