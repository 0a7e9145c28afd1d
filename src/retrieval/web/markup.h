/* libxml2 parses HTML 4. This rewrites a page so that it reads the result as a browser reads the
 * original, and in time that grows only with the page's length. */
#pragma once

#include "base/str.h"

typedef enum {
    ESP_TAG_INLINE, /* or unknown: it means nothing for the text */
    ESP_TAG_BLOCK,
    ESP_TAG_LINE, /* ends a line */
    ESP_TAG_CELL, /* ends a word */
    ESP_TAG_PRE,
    ESP_TAG_TITLE,
    ESP_TAG_ASIDE, /* its content is not what the page is about */
    ESP_TAG_FORM,
    ESP_TAG_CODE, /* its content is not markup, and not for reading */
    ESP_TAG_KINDS,
} esp_tag_kind;

/* `name` is in lower case. */
esp_tag_kind esp_tag_kind_of(const char *name);

/* `page` is UTF-8. The result has no comments, code, attributes or inline tags. */
esp_status esp_markup_simplify(esp_arena *arena, esp_str page, esp_str *out, esp_error *err);
