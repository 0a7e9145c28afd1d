/* The BPE model: a vocabulary, and ranked merges that turn a word into tokens. */
#pragma once

#include "text/tokenizer/document.h"
#include "text/tokenizer/tables.h"

#include <stdatomic.h>

typedef struct {
    bool byte_level, byte_fallback, fuse_unk, ignore_merges;
    int32_t size;          /* one more than the largest id */
    int32_t unk;           /* here and below, -1 stands for none */
    esp_string_map ids;    /* by spelling */
    esp_string_map words;  /* by the word that a token matches: its bytes, or else its spelling */
    int32_t byte_ids[256]; /* of one-byte words */
    int32_t fallback_ids[256]; /* of <0x00> to <0xFF> */
    esp_pair_map ranks;
    int32_t *merged; /* by rank */
    /* By id: whether merging the token's word is known to give just that token. Most words then
     * cost one look-up. Threads fill this in as they go, and no result depends on it. */
    atomic_bool *is_whole_word;
} esp_bpe;

esp_status esp_bpe_load(esp_arena *arena, const esp_tokenizer_document *doc, bool byte_level,
                        esp_bpe *out, esp_error *err);
/* Only `ids` and `size`, for another model. */
esp_status esp_bpe_load_vocab(esp_arena *arena, const esp_tokenizer_document *doc, esp_bpe *bpe,
                              esp_error *err);

/* A token within a word, linked to its neighbours by index. A merge keeps the left symbol, and
 * sets the right one's id to -1. */
typedef struct {
    int32_t id, previous, next;
} esp_symbol;

static inline void esp_symbol_merge(esp_symbol *symbols, int32_t at, int32_t id) {
    esp_symbol *left = &symbols[at], *right = &symbols[left->next];
    *left = (esp_symbol){id, left->previous, right->next};
    right->id = -1;
    if (left->next >= 0) symbols[left->next].previous = at;
}

/* One thread's working memory. Start with `{arena}`. */
typedef struct {
    esp_arena *arena;
    ESP_VEC(esp_symbol) symbols;
    esp_merge_queue queue;
} esp_bpe_memory;

/* Appends the tokens of a word to `out`, growing it in `arena`. Takes O(n log n). */
esp_status esp_bpe_encode(const esp_bpe *bpe, esp_bpe_memory *memory, esp_str word,
                          esp_arena *arena, esp_ids *out, esp_error *err);
