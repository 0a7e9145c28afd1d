/* What a role read and wrote, as ids: the record that training uses. */
#pragma once

#include "engine/cache.h"
#include "engine/pass.h"

/* Turns whose contexts extend one another share a branch. A window, or a template that rewrites
 * history, starts a new one, so each reply is scored in the context that it was sampled in. */
typedef struct {
    esp_ids ids;
    esp_ids written;     /* the positions of the replies' tokens */
    esp_ids turns;       /* for each of those, its turn */
    ESP_VEC(float) logp; /* and its log-probability when sampled; empty for given text */
} esp_branch;

typedef struct {
    ESP_VEC(esp_branch) branches;
    int32_t turns;
    int32_t sampler; /* among several ranks, 1 + the one that sampled it; else 0 */
    int64_t written; /* tokens, in all branches */
    esp_claim claim; /* of the last reply that was sampled */
} esp_trace;

/* Adds a turn. `logp` is optional. A reply's token with nothing before it cannot be scored, and
 * does not count as written. */
esp_status esp_trace_add(esp_trace *trace, esp_arena *arena, esp_ids context, const int32_t *reply,
                         const float *logp, size_t len, esp_error *err);
/* Drops the tokens past `len` in each branch. */
void esp_trace_truncate(esp_trace *trace, size_t len);

static inline esp_sequence esp_branch_sequence(const esp_branch *b) {
    return (esp_sequence){b->ids.items, b->ids.len, b->written.items, b->written.len};
}
