/* A drafter guesses, from a model's hidden state, the tokens that will follow the one just chosen.
 * It is a head for each offset, as in Medusa (Cai et al. 2024), or a world model of text. */
#pragma once

#include "model/model.h"
#include "model/world_model.h"

/* Its weights are NAME.safetensors, and the rest is NAME.json. A run has both in NAME/. */
#define ESP_DRAFT_NAME "draft"

enum {
    ESP_DRAFT_DEPTHS = 8,
    ESP_DRAFT_RANKS = 8, /* guesses for each depth */
    ESP_MOST_GUESSES = 64,
};

/* A node of the tree of guesses. It holds the guess of that rank for its depth, both from 0. */
typedef struct {
    int32_t parent; /* an earlier node, or -1 for the token that was chosen */
    int32_t depth, rank;
    double chance; /* that the whole path to it is right */
} esp_guess;

typedef struct {
    const esp_model *model;
    int64_t depths;
    esp_ids tokens; /* the only ones that it guesses */
    /* How often each guess was right, on text that it did not learn from. */
    double accuracy[ESP_DRAFT_DEPTHS][ESP_DRAFT_RANKS];
    esp_guess tree[ESP_MOST_GUESSES]; /* the likeliest first */
    size_t nodes;
    size_t lookup; /* a repeat of this many tokens is expected to go on as it did; 0 for never */

    esp_params *params;
    esp_wm *world; /* in place of the heads */
    esp_param *weights[ESP_DRAFT_DEPTHS], *biases[ESP_DRAFT_DEPTHS];
    /* A row for each of its tokens: of the model's output matrix, or the world model's action. */
    esp_param output;
} esp_drafter;

/* Trainable heads that start by repeating the model's own prediction, or a random world model. */
esp_status esp_drafter_new(esp_arena *arena, const esp_model *model, int64_t depths, esp_ids tokens,
                           bool world, esp_rng rng, esp_drafter **out, esp_error *err);
size_t esp_drafter_bytes(const esp_drafter *drafter);
/* After a world model's weights have changed. */
esp_status esp_drafter_refresh(esp_drafter *drafter, esp_tape *tape, esp_error *err);
/* Grows the tree, always by the node whose path is likeliest. Gives the tokens to expect of a pass.
 */
double esp_drafter_shape(esp_drafter *drafter, size_t nodes);

/* h + SiLU(W h + b) */
esp_var esp_drafter_head(const esp_drafter *drafter, esp_tape *tape, int64_t depth, esp_var hidden);
/* The model's input embeddings, as a world model of text perceives actions. */
esp_view esp_drafter_embed(const esp_drafter *drafter, esp_tape *tape, const int32_t *tokens,
                           size_t count);

typedef struct {
    int32_t tokens[ESP_DRAFT_DEPTHS][ESP_DRAFT_RANKS]; /* -1 where there are too few */
} esp_ranking;
/* For each row of `hidden`, on the tape, which chose chosen[row]: the likeliest tokens of the first
 * `depths`. */
esp_status esp_drafter_rank(const esp_drafter *drafter, esp_tape *tape, esp_var hidden,
                            const int32_t *chosen, int64_t depths, esp_ranking *out,
                            esp_error *err);
/* A world model's mean log-probability of tokens that follow a hidden state in the host's memory.
 */
esp_status esp_drafter_imagine(const esp_drafter *drafter, esp_tape *tape, const float *hidden,
                               esp_ids tokens, double *out, esp_error *err);

/* draft_file.c */

/* `name` and `adapter`, which is optional, say where its model is. */
esp_status esp_drafter_describe(const esp_drafter *drafter, const char *name, const char *adapter,
                                const char *folder, esp_error *err);
/* Its folder, if `name` is a drafter's folder, run or checkpoint; else NULL. *model, which is
 * optional, is the one that it was made for. */
esp_status esp_drafter_find(esp_arena *arena, const char *name, const char **folder,
                            const char **model, esp_error *err);
/* Fails if it was made for a model with other weights. Adapters do not matter. */
esp_status esp_drafter_load(esp_arena *arena, const esp_model *model, const char *name,
                            esp_drafter **out, esp_error *err);
