/* A query as words that no search server takes for its own syntax. */
#pragma once

#include "base/str.h"

typedef struct {
    const char *text; /* in lower case, and starting with a letter or digit */
    bool is_name;     /* it had a digit, or a capital that did not start the query */
} esp_web_word;
typedef ESP_VEC(esp_web_word) esp_web_words;

/* Takes words until they fill `max_bytes`, with a space between each two. */
esp_status esp_query_words(esp_arena *arena, esp_str query, size_t max_bytes, esp_web_words *out,
                           esp_error *err);
/* The same without repeats, and without English's commonest words unless there are no others. */
esp_status esp_query_keywords(esp_arena *arena, esp_str query, size_t max_bytes, esp_web_words *out,
                              esp_error *err);
/* Joins them with spaces, and percent-encodes that for a URL. */
esp_status esp_words_escape(esp_arena *arena, const esp_web_word *words, size_t count,
                            const char **out, esp_error *err);
