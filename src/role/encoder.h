/* A frozen BERT encoder: vectors for texts, scores for pairs, and logits for masks. Texts are never
 * padded, and on the CPU a result does not depend on the rest of its batch. */
#pragma once

#include "role/lm.h"
#include "role/pooling.h"

/* One thread at a time uses it, and its model's device. */
typedef struct {
    const esp_lm *lm;
    size_t dim;          /* of a vector */
    size_t labels;       /* scores for each pair; 0 if it has no classifier */
    esp_pooling pooling; /* its max_length is set, and a longer input loses its end */
    int64_t tokens, cut; /* so far: tokens computed, and inputs that were too long */

    const esp_monitor *monitor;
    esp_workspace *space;
    esp_block *head;
} esp_encoder;

/* Whether a model's folder, such as an esp_source's, holds an encoder. */
esp_status esp_is_encoder(const char *folder, bool *out, esp_error *err);

esp_status esp_encoder_open(esp_arena *arena, const esp_lm_config *config,
                            const esp_machine_config *machine, const esp_monitor *monitor,
                            esp_encoder **out, esp_error *err);
/* The same over an open model, whose config `accepts` encoders and which is one. */
esp_status esp_encoder_of(const esp_lm *lm, const esp_monitor *monitor, esp_encoder **out,
                          esp_error *err);

/* Fills vectors [count, dim]. Without `unit` they keep the length that pooling gave them. */
esp_status esp_encoder_embed(esp_encoder *encoder, const esp_str *texts, size_t count, bool unit,
                             float *vectors, esp_error *err);
/* Fills scores [count, labels] with the classifier's logits. Without `seconds`, it classifies
 * single texts. */
esp_status esp_encoder_score(esp_encoder *encoder, const esp_str *firsts, const esp_str *seconds,
                             size_t count, float *scores, esp_error *err);

/* Fails unless the model can fill masks. */
esp_status esp_lm_require_masks(const esp_lm *lm, esp_error *err);
/* Fills logits [positions.len, vocabulary] for one input that fits the context. */
esp_status esp_encoder_unmask(esp_encoder *encoder, esp_ids ids, esp_ids positions, float *logits,
                              esp_error *err);
