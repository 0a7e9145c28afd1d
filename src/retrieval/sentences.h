/* Cutting a text into sentences, and packing those into chunks. Both are views of the text. */
#pragma once

#include "base/str.h"

typedef ESP_VEC(esp_str) esp_sentences;

/* A sentence ends at . ! or ? before a space and a capital or a digit (but not after "Dr." and its
 * like), and at a blank line; or else where `starts` says, if it is not empty. Without those, one
 * over `limit` bytes is cut at a space.
 */
esp_status esp_split_sentences(esp_arena *arena, esp_str text, esp_ids starts, size_t limit,
                               esp_sentences *out, esp_error *err);

typedef struct {
    esp_str text;
    size_t first, count; /* of the sentences */
} esp_text_chunk;
typedef ESP_VEC(esp_text_chunk) esp_text_chunks;
enum { ESP_CHUNK_BYTES = 1000 };

/* Each has at most `limit` bytes, or one sentence. With `overlap` it starts with the last sentence
 * of the one before, if a new one then fits. */
esp_status esp_pack_chunks(esp_arena *arena, esp_sentences sentences, size_t limit, bool overlap,
                           esp_text_chunks *out, esp_error *err);

/* The start of a text, up to `limit` bytes, ending at a space or else at a whole character. */
esp_str esp_text_head(esp_str text, size_t limit);
/* Appends a text with one space for each run of white space. */
void esp_buf_add_spaced(esp_buf *out, esp_str text);
