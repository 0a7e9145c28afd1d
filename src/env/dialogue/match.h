/* Finding the fact that a question is about, by the words that they share. */
#pragma once

#include "env/dialogue/case.h"

/* The index of the best fact, the first of equals; ESP_NOT_FOUND if none is good enough. */
esp_status esp_match_fact(const esp_texts *facts, esp_str question, size_t *out, esp_error *err);
/* The longest word of `fact` that counts in a match and that `known` lacks; empty if none is. */
esp_str esp_telling_word(esp_str fact, esp_str known);
