/* What an asker's reply means. */
#pragma once

#include "text/thinking.h"

#define ESP_QUESTION_MARK "Question:"
#define ESP_ANSWER_MARK "Final Answer:"

typedef enum {
    ESP_REPLY_QUESTION,
    ESP_REPLY_ANSWER,
    ESP_REPLY_MALFORMED,
    ESP_REPLY_MALFORMED_ANSWER, /* which still ends the dialogue */
} esp_reply_kind;

typedef struct {
    esp_reply_kind kind;
    esp_str text; /* of the question or the answer, trimmed */
} esp_parsed_reply;

esp_parsed_reply esp_reply_parse(esp_str reply, bool must_think);
