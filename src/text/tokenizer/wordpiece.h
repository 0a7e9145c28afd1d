/* The WordPiece model: a word becomes its longest known start, then the longest known continuation,
 * and so on. */
#pragma once

#include "text/tokenizer/document.h"
#include "text/tokenizer/tables.h"

typedef struct {
    const esp_string_map *starts; /* the whole vocabulary; NULL for a tokenizer of another kind */
    esp_string_map continuations; /* without their prefix */
    int32_t unk;
    int64_t longest_word; /* in characters; a longer one is unknown */
    size_t longest_token; /* in bytes */
} esp_wordpiece;

bool esp_is_wordpiece(const esp_tokenizer_document *doc);
/* `ids` holds the document's vocabulary, and is borrowed. */
esp_status esp_wordpiece_load(esp_arena *arena, const esp_tokenizer_document *doc,
                              const esp_string_map *ids, esp_wordpiece *out, esp_error *err);
/* Appends the tokens of a word to `out`, growing it in `arena`. */
esp_status esp_wordpiece_encode(const esp_wordpiece *model, esp_str word, esp_arena *arena,
                                esp_ids *out, esp_error *err);
