/* Scoring sequences as one tree, and sending gradients back through it. The results are those of
 * the separate sequences; a shared prefix is computed once in each direction. */
#pragma once

#include "engine/tree.h"

typedef struct {
    const int32_t *ids;
    size_t len;
    const int32_t *scored; /* the positions to score, rising, from 1 */
    size_t scored_count;
    /* For an encoder: the token that each of those positions, which may be 0, is to predict. */
    const int32_t *labels;
} esp_sequence;

/* How many of its tokens a pass must compute. */
static inline size_t esp_sequence_needs(const esp_sequence *sequence) {
    if (sequence->labels) return sequence->len;
    return sequence->scored_count ? (size_t)sequence->scored[sequence->scored_count - 1] : 0;
}

/* Sequences merged into a tree. A token is included only if a scored one follows it. An
 * encoder's sequences are whole, and share nothing. */
typedef struct {
    esp_arena *arena;
    esp_tree tree;
    ESP_VEC(esp_node)
    readers;        /* for each scored token, in the order added: the node that predicts it */
    esp_ids tokens; /* and the token itself */

    /* Optional, for a pass that learns: a stash to use, and each node's row there (see esp_input).
     */
    esp_stash stash;
    const int32_t *places;
    bool recalled; /* those rows are filled already */
} esp_pack;

/* Makes room for up to `sequences`, of `tokens` in all. */
esp_status esp_pack_new(esp_arena *arena, size_t sequences, size_t tokens, esp_pack *out,
                        esp_error *err);
/* How many nodes adding the sequence would make. */
int64_t esp_pack_cost(const esp_pack *pack, const esp_sequence *sequence);
esp_status esp_pack_add(esp_pack *pack, const esp_sequence *sequence, esp_error *err);
void esp_pack_clear(esp_pack *pack);

/* Adds a whole text for an encoder, and gives the node of its first token. The rest follow it. */
esp_node esp_tree_add_text(esp_tree *tree, const int32_t *ids, size_t len);
/* Makes a row of every node, chunk by chunk. */
esp_status esp_tree_lay_out(esp_arena *arena, const esp_tree *tree, esp_input *out, esp_error *err);

typedef struct {
    float *logp;         /* of the pack's scored tokens, in their order; a critic's values */
    esp_mat hidden;      /* the final hidden states that predict them, each once */
    int32_t *hidden_row; /* for each scored token, its row of `hidden` */

    /* For the backward pass. */
    esp_workspace *space;
    esp_policy policy;
    size_t count;
    esp_targets targets; /* sorted by hidden row */
    int32_t *sorted;     /* where each scored token is among the targets */
    float *by_target;
    double *lse;
} esp_pass;

/* The pack must score something. `out` lives in `arena`, until the workspace's next pass. */
esp_status esp_pass_forward(esp_arena *arena, esp_workspace *space, esp_policy policy,
                            const esp_pack *pack, double temperature, bool learn, esp_pass *out,
                            esp_error *err);
/* Adds to the policy's gradients, given dLoss/dlogp and, unless it is a critic, optionally
 * dLoss/dhidden. */
esp_status esp_pass_backward(const esp_pass *pass, const float *dlogp, esp_mat dhidden,
                             esp_error *err);
