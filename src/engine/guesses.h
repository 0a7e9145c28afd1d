/* Several tokens in one pass. A reply's guesses hang below its last token, in the cache's own tree,
 * and go through the model with it. Each is then held against the draw that plain decoding would
 * have made at that depth, so the reply is the same whatever was guessed. */
#pragma once

#include "engine/answers.h"

/* Start with the first two. */
typedef struct {
    esp_scheduler *scheduler;
    size_t each; /* the most guesses for one reply in this step */
    ESP_VEC(struct esp_sprout) sprouts;
} esp_guessing;

/* Guesses fill only the rows that would cost little more than the replies' own. */
size_t esp_guesses_allowed(const esp_ticket *oldest, size_t replies);

/* For the ticket that was entered last among the readers. Adds rows up to `most_rows`. */
esp_status esp_guesses_plant(esp_guessing *guessing, esp_tree_rows *rows, size_t most_rows,
                             esp_readers *readers, esp_error *err);
/* Makes the draws, extends each reply, takes wrong guesses out of the cache, and makes new ones. */
esp_status esp_guesses_reap(esp_guessing *guessing, const esp_readers *readers, esp_mat hidden,
                            esp_error *err);
