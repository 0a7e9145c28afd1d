/* The learned ranker: a small network from a result's features to the logit of its relevance. */
#pragma once

#include "base/json.h"
#include "model/mlp.h"

/* Each is against the original question. */
enum {
    ESP_RANK_COSINE,
    ESP_RANK_LENGTH,   /* ln(1 + terms) */
    ESP_RANK_COVERAGE, /* the share of the question's idf that it holds */
    ESP_RANK_AUTHORITY,
    ESP_RANK_BM25, /* over the best in the pool */
    ESP_RANK_FUSION,
    ESP_RANK_TITLE, /* the title's coverage */
    ESP_RANK_CROSS, /* the cross-encoder's logit, or 0 */
    ESP_RANK_CROSSED,
    ESP_RANK_FEATURES
};
#define ESP_RANK_FEATURE_NAMES "cosine|length|coverage|authority|bm25|fusion|title|cross|crossed"
typedef struct {
    float of[ESP_RANK_FEATURES];
} esp_rank_features;

typedef struct {
    esp_params params;
    esp_mlp network;
    esp_rank_features means, deviations; /* a feature whose deviation is 0 is not used */
} esp_ranker;

/* With random weights, which can learn. */
esp_status esp_ranker_new(esp_arena *arena, esp_device *dev, esp_rng rng, esp_ranker **out,
                          esp_error *err);
void esp_ranker_standardise(esp_ranker *ranker, const esp_rank_features *rows, size_t count);
/* The scores, as a column that is empty if the tape failed. */
esp_view esp_ranker_score(const esp_ranker *ranker, esp_tape *tape, const esp_rank_features *rows,
                          size_t count);

/* Cross-entropy of the scores' softmax against the grades' shares, unless all are 0, plus the mean
 * binary cross-entropy. Adds `weight` times its gradient to `grad`. */
double esp_ranker_loss(const float *scores, const float *grades, size_t count, double weight,
                       float *grad);

/* The standardisation, as members of an open JSON object. */
void esp_ranker_put(const esp_ranker *ranker, esp_buf *out);
esp_status esp_ranker_get(esp_ranker *ranker, const json_object *object, esp_error *err);

/* A user's trust in web sites: a JSON object from the ends of host names to numbers from 0 to 1. */
esp_status esp_authority_load(esp_arena *arena, const char *path, json_object **out,
                              esp_error *err);
/* That of the longest end that matches whole labels, or 0.5. The table is optional. */
double esp_authority(json_object *table, esp_str url);
