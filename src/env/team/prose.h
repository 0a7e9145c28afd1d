/* The reward of the writing tasks. It measures how two texts relate, and never reads their source.
 */
#pragma once

#include "base/str.h"

typedef enum { ESP_TLDR, ESP_ARXIV } esp_genre;
#define ESP_BEST_PROSE 2.98 /* 0.5 + 1 + 0.5 + 0.4 * 0.95 + 0.6 */

typedef struct {
    size_t words[2];        /* between white space */
    double length, variety; /* reply 1 over reply 0: in characters, and in distinct words */
    int transitions;        /* the kinds of transition phrase that the genre's replies have */
    double overlap;         /* Jaccard's index of their words, less stop words */
} esp_prose;

esp_status esp_prose_measure(esp_genre genre, const esp_str replies[2], esp_arena *arena,
                             esp_prose *out, esp_error *err);
/* *levels gets how many of the four were passed. */
double esp_prose_reward(esp_genre genre, esp_prose prose, int *levels);
