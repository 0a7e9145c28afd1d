/* The think block that some models put before their answer. */
#pragma once

#include "base/str.h"

#define ESP_THINK_OPEN ESP_STR("<think>")
#define ESP_THINK_CLOSE ESP_STR("</think>")

/* What follows any thinking, trimmed; nothing if a think block is never closed. */
static inline esp_str esp_after_thinking(esp_str reply) {
    const size_t at = esp_str_find_last(reply, ESP_THINK_CLOSE);
    if (at != ESP_NOT_FOUND) reply = esp_str_from(reply, at + ESP_THINK_CLOSE.len);
    return esp_str_find(reply, ESP_THINK_OPEN, 0) == ESP_NOT_FOUND ? esp_str_trim(reply)
                                                                   : ESP_STR("");
}
