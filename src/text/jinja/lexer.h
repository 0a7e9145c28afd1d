/* Source text to tokens, with trim_blocks and lstrip_blocks on. */
#pragma once

#include "text/jinja/value.h"

typedef enum {
    TOKEN_END_OF_FILE,
    TOKEN_TEXT,
    TOKEN_PRINT_OPEN,
    TOKEN_PRINT_CLOSE,
    TOKEN_TAG_OPEN,
    TOKEN_TAG_CLOSE,
    TOKEN_NAME,
    TOKEN_OPERATOR,
    TOKEN_LITERAL,
} jinja_token_kind;

typedef struct {
    jinja_token_kind kind;
    int line;
    esp_str text;
    jinja_value literal;
} jinja_token;

typedef ESP_VEC(jinja_token) jinja_tokens;

/* The last token is TOKEN_END_OF_FILE. After a failure, *line is where it happened. */
esp_status esp_jinja_lex(esp_arena *arena, esp_str source, jinja_tokens *out, int *line,
                         esp_error *err);
