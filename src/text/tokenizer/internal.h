/* What a tokenizer is made of. Text meets the parts in this order. */
#pragma once

#include "text/tokenizer.h"
#include "text/tokenizer/added.h"
#include "text/tokenizer/bpe.h"
#include "text/tokenizer/splitter.h"
#include "text/tokenizer/wordpiece.h"

typedef struct {
    esp_str bytes; /* `ptr` is NULL for an id that no token has */
    bool special;
} esp_token_info;

/* One stretch of a pair's layout. */
typedef struct {
    esp_ids ids;
    int text; /* in place of those: 1 for the first text, 2 for the second */
    int32_t segment;
} esp_pair_part;

struct esp_tokenizer {
    esp_added_set before_normalizing;
    esp_normalizer normalizer;
    esp_added_set after_normalizing;
    esp_splitter splitter;
    esp_bpe bpe; /* under WordPiece, just the vocabulary */
    esp_wordpiece wordpiece;
    esp_ids prefix, suffix; /* what the post-processor adds */
    ESP_VEC(esp_pair_part) pair;
    int32_t mask;

    ESP_VEC(esp_token_info) tokens; /* by id */
    ESP_VEC(esp_added_token) added;
    esp_string_map added_index; /* by content */
    /* For quoting: the special tokens by content, and by normal form those that other text can
     * turn into. */
    esp_added_set specials, normalized_specials;
};

/* Reads the post-processor, once all tokens are in. */
esp_status esp_framing_load(esp_tokenizer *tok, esp_arena *arena, json_object *stage,
                            esp_error *err);

/* The files beside tokenizer.json; each is NULL if the folder lacks it. */
typedef struct {
    json_object *tokenizer_config, *special_tokens_map, *model_config;
} esp_tokenizer_config;

esp_status esp_tokenizer_config_read(esp_arena *arena, const char *folder,
                                     esp_tokenizer_config *out, esp_error *err);
/* Edits the `root` of tokenizer.json where the config overrides it. */
esp_status esp_tokenizer_config_apply(const esp_tokenizer_config *config, esp_arena *arena,
                                      json_object *root, esp_error *err);
/* Adds the tokens that the config names. */
esp_status esp_tokenizer_config_add_tokens(const esp_tokenizer_config *config, esp_arena *arena,
                                           esp_tokenizer *tok, esp_error *err);

/* Adds a token given as an object, or changes the flags of one with the same content. One given as
 * bare text is special. */
esp_status esp_tokenizer_add(esp_tokenizer *tok, esp_arena *arena, json_object *entry, bool special,
                             esp_error *err);
