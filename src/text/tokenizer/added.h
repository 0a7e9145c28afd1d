/* Added tokens, which are found in the text before it is split. */
#pragma once

#include "text/tokenizer/normalizer.h"

typedef struct {
    esp_str content;
    int32_t id;
    bool special;        /* can be quoted */
    bool normalized;     /* is looked for after normalising, not before */
    bool lstrip, rstrip; /* takes in the white space on that side */
    bool single_word;    /* does not count beside a word character */
} esp_added_token;

/* A trie of spellings. All zeros is empty. */
typedef struct {
    ESP_VEC(struct esp_added_node) nodes;
    uint32_t first[256]; /* the node after each first byte, or 0 */
} esp_added_set;

/* The token is borrowed. */
esp_status esp_added_insert(esp_arena *arena, esp_added_set *set, esp_str spelling,
                            const esp_added_token *token, esp_error *err);
/* Whether `text` starts with a spelling, or could once more text follows. */
bool esp_added_may_start(const esp_added_set *set, esp_str text);

/* Cuts a text into tokens and the plain text between them. Start with `{set, source}`. */
typedef struct {
    const esp_added_set *set;
    esp_marked_text source;
    size_t begin, end;            /* of the plain text, which may be empty */
    const esp_added_token *token; /* the one that follows it; NULL at the end of the source */
    size_t searched, consumed, spaces_end;
} esp_added_scan;

/* Moves to the next stretch of plain text and its token; false when none is left. */
bool esp_added_next(esp_added_scan *scan);
