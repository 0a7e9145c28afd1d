/* Takes a batch through the model as trees of a bounded size. The gradient does not depend on
 * where the batch is cut. */
#pragma once

#include "base/monitor.h"
#include "train/batch.h"

typedef struct {
    esp_workspace *space;
    int64_t tree_tokens;        /* the most in one tree, unless a single branch has more */
    uint64_t memory;            /* for one pass */
    const esp_monitor *monitor; /* optional: lets a stop come between two passes */
    int64_t tokens_computed;
} esp_learner;

/* The largest useful tree that a learning pass can take within `memory`. */
int64_t esp_learner_plan(esp_policy policy, uint64_t memory);

/* Fails, with the estimate, if the longest of the batch's branches cannot be learned in memory. */
esp_status esp_learner_check(const esp_learner *learner, esp_policy policy, const esp_batch *batch,
                             esp_error *err);

/* Fills `logp` for the batch's tokens. */
esp_status esp_learner_score(esp_learner *learner, esp_policy policy, const esp_batch *batch,
                             float *logp, esp_error *err);

/* Reads batch->logp of items [begin, end), which no joined item straddles. Sets their dlogp, and
 * returns their part of the loss. */
typedef double esp_loss_fn(const void *state, esp_batch *batch, size_t begin, size_t end);

/* Adds the loss's gradient to the policy's. */
esp_status esp_learner_learn(esp_learner *learner, esp_policy policy, esp_batch *batch,
                             esp_loss_fn *loss, const void *state, double *out, esp_error *err);
