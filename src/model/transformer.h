/* The forward and backward passes over rows of a token tree. Sampling, scoring and learning all run
 * this code. For an encoder, each segment of the input is a whole text. */
#pragma once

#include "model/adapter.h"

/* What a forward pass leaves for the backward pass, a row for each token: every layer's input, and
 * all the activations of the last `kept` layers. The backward pass computes the other layers again.
 * Rows do not depend on their batch, so neither `kept` nor who filled them changes a gradient. */
typedef struct {
    esp_mat rows;
    int64_t kept;
} esp_stash;

size_t esp_stash_row_bytes(esp_policy policy, int64_t kept);
esp_stash esp_stash_at(void *memory, esp_policy policy, int64_t rows, int64_t kept);

typedef struct {
    int64_t rows;
    const int32_t *tokens, *depths, *slots; /* of each row */
    const esp_segment *segments;
    int64_t segment_count;
    int64_t pages;          /* above every page in use */
    const int32_t *outputs; /* the rows whose final hidden states are wanted */
    int64_t output_count;
    esp_stash stash; /* optional */
    /* Each row's row of the stash. NULL gives a pass that learns a stash of as many rows to itself,
     * to lay out as it likes. */
    const int32_t *places;
    /* For an encoder. */
    const int32_t *token_types; /* each row's segment id; NULL for all 0 */
    bool fills_masks;           /* the outputs go through the mask head, up to its vocabulary */
} esp_input;

/* Memory for one pass at a time, kept between passes. Use one for each role whose forward pass
 * must outlive another's. */
typedef struct esp_workspace esp_workspace;
esp_status esp_workspace_new(esp_arena *arena, esp_device *dev, esp_workspace **out,
                             esp_error *err);
/* Has the next pass work in `memory`, of esp_pass_bytes, in place of the workspace's own. */
void esp_workspace_lend(esp_workspace *space, void *memory);

typedef enum {
    ESP_PASS_CACHED, /* reads earlier tokens from a cache, and adds its own to it */
    ESP_PASS_SCORE,  /* the input is a whole tree */
    ESP_PASS_LEARN, /* the same, before esp_backward; without a stash it makes one that keeps all */
    ESP_PASS_RECALL, /* the same, but earlier passes with these weights have filled the stash */
} esp_pass_kind;

/* The bytes that a pass takes beside its stash, and that a cache of `pages` takes. */
size_t esp_pass_bytes(esp_policy policy, esp_pass_kind kind, const esp_input *input);
size_t esp_cache_bytes(const esp_model *model, int64_t pages);

/* Gives the outputs' hidden states after the final norm, valid until the next pass. `cache` is
 * NULL unless the pass is ESP_PASS_CACHED. Its pages lie one after another. */
esp_status esp_forward(esp_workspace *space, esp_policy policy, esp_pass_kind kind,
                       const esp_input *input, void *cache, esp_mat *hidden, esp_error *err);

/* After a pass that learns: where the caller puts the gradient of the hidden states, and room for
 * the targets' `mean`, which is absent if the head is trained. */
esp_mat esp_hidden_grad(const esp_workspace *space);
esp_mat esp_head_mean(const esp_workspace *space);
/* Adds to the gradient of each trainable parameter. Uses up the pass, whose input must still be
 * alive. */
esp_status esp_backward(esp_workspace *space, esp_error *err);
