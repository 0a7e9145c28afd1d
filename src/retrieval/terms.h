/* Text as the terms that lexical search matches: words in lower case, less stop words, stemmed. */
#pragma once

#include "base/str.h"

/* ASCII is what the published figures use. In Unicode, words are letters and digits of any script,
 * without their accents, and each ideograph is a word. */
typedef enum { ESP_TERMS_ASCII, ESP_TERMS_UNICODE } esp_alphabet;

/* Remembers the stems of the first words that it meets. One thread at a time. */
enum { ESP_REMEMBERED_WORDS = 1 << 16 };
typedef struct esp_analyser esp_analyser;
esp_status esp_analyser_new(esp_arena *arena, esp_alphabet alphabet, esp_analyser **out,
                            esp_error *err);

typedef struct {
    uint64_t key; /* of the stem */
    esp_str stem;
    esp_str written; /* in the text; in a bag, the first that has this stem */
    int64_t count;
} esp_word;
typedef ESP_VEC(esp_word) esp_words;

/* Appends the text's terms in their order, each with a count of 1. A stem lasts while both the
 * analyser and the arena do. */
esp_status esp_words_of(esp_analyser *analyser, esp_arena *arena, esp_str text, esp_words *out,
                        esp_error *err);

/* Distinct terms, in the order of their keys. */
typedef struct {
    esp_words terms;
    int64_t length; /* the sum of their counts */
} esp_bag;
esp_status esp_bag_of(esp_analyser *analyser, esp_arena *arena, esp_str text, esp_bag *out,
                      esp_error *err);
int64_t esp_bag_count(const esp_bag *bag, uint64_t key);
/* The same for texts with the same terms, in any order. */
uint64_t esp_bag_key(const esp_bag *bag);
