/* The decoder's forward and backward passes over rows of a token tree. Sampling, scoring and
 * learning all run this code. */
#pragma once

#include "model/adapter.h"

typedef struct {
    int64_t rows;
    const int32_t *tokens, *depths, *slots; /* of each row */
    const esp_segment *segments;
    int64_t segment_count;
    int64_t pages;          /* above every page in use */
    const int32_t *outputs; /* the rows whose final hidden states are wanted */
    int64_t output_count;
} esp_input;

/* Memory for one pass at a time, kept between passes. Use one for each role whose forward pass
 * must outlive another's. */
typedef struct esp_workspace esp_workspace;
esp_status esp_workspace_new(esp_arena *arena, esp_device *dev, esp_workspace **out,
                             esp_error *err);

typedef enum {
    ESP_PASS_CACHED, /* reads earlier tokens from a cache, and adds its own to it */
    ESP_PASS_SCORE,  /* the input is a whole tree */
    ESP_PASS_LEARN,  /* the same, keeping what esp_backward needs */
} esp_pass_kind;

/* The bytes that a pass takes, and that a cache of `pages` takes. */
size_t esp_pass_bytes(esp_policy policy, esp_pass_kind kind, const esp_input *input);
size_t esp_cache_bytes(const esp_model *model, int64_t pages);

/* Gives the outputs' hidden states after the final norm, valid until the next pass. `cache` has
 * input->pages pages, and is NULL unless the pass is ESP_PASS_CACHED. */
esp_status esp_forward(esp_workspace *space, esp_policy policy, esp_pass_kind kind,
                       const esp_input *input, void *cache, esp_mat *hidden, esp_error *err);

/* After ESP_PASS_LEARN: where the caller puts the gradient of the hidden states. */
esp_mat esp_hidden_grad(const esp_workspace *space);
/* Adds to the gradient of each trainable parameter. Uses up the pass, whose input must still be
 * alive. */
esp_status esp_backward(esp_workspace *space, esp_error *err);
