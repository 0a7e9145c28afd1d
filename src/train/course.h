/* What the methods that learn from a corpus share: its blocks, and those of each step. */
#pragma once

#include "train/corpus.h"
#include "train/feed.h"

typedef struct {
    int64_t accumulation_steps;
    esp_names more_data;
    const char *eval_split;
} esp_course_config;
extern const esp_option_group esp_course_options;
#define ESP_COURSE_OPTIONS &esp_corpus_options, &esp_course_options

typedef struct {
    const esp_course_config *config;
    esp_corpus *learned, *held_out; /* the second is NULL without --eval-data */
} esp_course;

/* For a method's `start`: reads --data and --eval-data. `bare` is as in esp_corpus_config. */
esp_status esp_course_load(esp_trainer *trainer, bool bare, esp_course *out, esp_error *err);
/* For its `open`: adds to the hash, and sets the trainer's tasks and the run's length. */
esp_status esp_course_open(esp_trainer *trainer, const esp_course *course, esp_hash *hash,
                           esp_error *err);
/* For its `gather`: the next step's blocks. An epoch's last step may have fewer. */
esp_status esp_course_draw(esp_trainer *trainer, const esp_course *course, esp_arena *arena,
                           esp_indices *out, esp_error *err);

/* Adds a passage as one sample. */
esp_status esp_batch_add_passage(esp_batch *batch, esp_passage passage, esp_error *err);
