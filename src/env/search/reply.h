/* What a reply asks for: a search or an answer, between tags. */
#pragma once

#include "base/str.h"

/* The spaces make a word the same token here as in a passage. */
#define ESP_SEARCH_REPLY(query) "<search> " query " </search>"
#define ESP_ANSWER_REPLY(answer) "<answer> " answer " </answer>"

typedef struct {
    enum { ESP_ASKS_NOTHING, ESP_ASKS_SEARCH, ESP_ASKS_ANSWER } kind;
    esp_str text; /* trimmed, and not empty */
} esp_tagged_reply;

esp_tagged_reply esp_tagged_reply_parse(esp_str reply);
