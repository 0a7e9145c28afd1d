/* Tokens' log-probabilities, in the forms of the two routes. */
#pragma once

#include "engine/scheduler.h"

/* A reply's tokens from `first` on. */
typedef struct {
    const esp_tokenizer *tokenizer;
    const esp_reply *reply;
    size_t first, rivals;
} esp_token_run;

void esp_put_chat_logprobs(esp_buf *out, esp_token_run run);
/* *offset counts the characters so far. */
void esp_put_text_logprobs(esp_buf *out, esp_token_run run, int64_t *offset);
