/* What a tokenizer is made of. Text meets the parts in this order. */
#pragma once

#include "text/tokenizer.h"
#include "text/tokenizer/added.h"
#include "text/tokenizer/bpe.h"
#include "text/tokenizer/splitter.h"

typedef struct {
    esp_str bytes; /* `ptr` is NULL for an id that no token has */
    bool special;
} esp_token_info;

struct esp_tokenizer {
    esp_added_set before_normalizing;
    esp_normalizer normalizer;
    esp_added_set after_normalizing;
    esp_splitter splitter;
    esp_bpe bpe;
    esp_ids prefix, suffix; /* what the post-processor adds */

    ESP_VEC(esp_token_info) tokens; /* by id */
    ESP_VEC(esp_added_token) added;
    esp_string_map added_index; /* by content */
    /* For quoting: the special tokens by content, and by normal form those that other text can
     * turn into. */
    esp_added_set specials, normalized_specials;
};

/* The files beside tokenizer.json; each is NULL if the folder lacks it. */
typedef struct {
    json_object *tokenizer_config, *special_tokens_map, *model_config;
} esp_tokenizer_config;

esp_status esp_tokenizer_config_read(esp_arena *arena, const char *folder,
                                     esp_tokenizer_config *out, esp_error *err);
/* Edits the `root` of tokenizer.json to put prefix spaces where the config asks for them. */
esp_status esp_tokenizer_config_apply(const esp_tokenizer_config *config, esp_arena *arena,
                                      json_object *root, esp_error *err);
/* Adds the tokens that the config names. */
esp_status esp_tokenizer_config_add_tokens(const esp_tokenizer_config *config, esp_arena *arena,
                                           esp_tokenizer *tok, esp_error *err);

/* Adds a token given as an object, or changes the flags of one with the same content. One given as
 * bare text is special. */
esp_status esp_tokenizer_add(esp_tokenizer *tok, esp_arena *arena, json_object *entry, bool special,
                             esp_error *err);
