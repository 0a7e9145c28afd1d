/* How an encoder's tokens become one vector, as a sentence-transformers folder says. */
#pragma once

#include "base/arena.h"

typedef enum { ESP_POOL_MEAN, ESP_POOL_FIRST, ESP_POOL_MAX } esp_pooling_mode;

typedef struct {
    esp_pooling_mode mode;
    int64_t max_length; /* in tokens; 0 if the folder has no limit of its own */
    bool lowers;        /* text is put in lower case before the tokenizer sees it */
} esp_pooling;

/* Any other folder gets the mean. */
esp_status esp_pooling_read(const char *folder, esp_pooling *out, esp_error *err);
/* `states` is [rows, dim]. With `unit`, the vector has length 1 unless it is 0. */
void esp_pool_tokens(float *vector, const float *states, size_t rows, size_t dim,
                     esp_pooling_mode mode, bool unit);
