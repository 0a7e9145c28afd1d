/* Takes a batch through the model as trees of a bounded size. The gradient does not depend on
 * where the batch is cut. */
#pragma once

#include "base/monitor.h"
#include "role/lm.h"
#include "train/batch.h"

typedef struct {
    esp_workspace *space;
    int64_t tree_tokens; /* the most in one tree, unless a single branch has more */
    /* Optional: the sampler's, between its runs. Passes then work in its room and within its limit,
     * and take from it the activations that sampling left. */
    esp_cache *cache;
    const esp_monitor *monitor; /* optional: lets a stop come between two passes */
    int64_t tokens_computed;
    int64_t tokens_recalled; /* those of them that needed no forward pass of their own */
} esp_learner;

/* The largest useful tree that fits in the budget's room. */
int64_t esp_largest_tree(esp_policy policy, const esp_budget *budget);
/* A learner that shares the model's room. With `tree_tokens` 0, it takes that size. */
esp_status esp_learner_new(esp_arena *arena, const esp_lm *lm, int64_t tree_tokens,
                           const esp_monitor *monitor, esp_learner *out, esp_error *err);

/* Raises `demand` to that of each pass that learning the batch would take, and fails if one would
 * not fit. */
esp_status esp_learner_demand(esp_learner *learner, esp_policy policy, const esp_batch *batch,
                              esp_demand *demand, esp_error *err);

/* Fails, with the estimate, if an item from `first` on cannot be learned in memory even alone. */
esp_status esp_learner_check(const esp_learner *learner, esp_policy policy, const esp_batch *batch,
                             size_t first, esp_error *err);

/* Fills `logp` for the batch's tokens. */
esp_status esp_learner_score(esp_learner *learner, esp_policy policy, const esp_batch *batch,
                             float *logp, esp_error *err);

/* Reads batch->logp of items [begin, end), which no joined item straddles. Sets their dlogp, and
 * returns their part of the loss. */
typedef double esp_loss_fn(const void *state, esp_batch *batch, size_t begin, size_t end);

/* Adds the loss's gradient to the policy's. */
esp_status esp_learner_learn(esp_learner *learner, esp_policy policy, esp_batch *batch,
                             esp_loss_fn *loss, const void *state, double *out, esp_error *err);
