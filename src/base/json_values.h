/* json-c's values, from text and back to it. Its own parser and printer go on after a failed
 * allocation, with part of a string or of the output left out, so what is stored avoids them. */
#pragma once

#include "base/str.h"

#include <json.h>

typedef struct {
    json_object *value; /* the caller's to release; NULL for null, and after a problem */
    size_t end;         /* of the value, or where the problem is */
    enum json_tokener_error problem; /* json_tokener_continue if the text is cut off */
} esp_json_built;

/* Reads the value that valid UTF-8 starts with. Fails only for want of memory. */
esp_status esp_json_build(esp_str text, int deepest, esp_json_built *out, esp_error *err);

/* A writer like those of json.h. Numbers keep the spelling that they were read in. */
void esp_put_value(esp_buf *b, const char *key, json_object *value);
/* The same as text of its own; NULL when out of memory. */
const char *esp_json_print(esp_arena *arena, json_object *value);
/* As json-c spells it with those flags, for text that stored runs hold a digest of. It lasts as
 * long as the value. NULL when out of memory. */
const char *esp_json_print_as_digested(json_object *value, int flags);
/* Appends valid JSON with each member and item on a line of its own. */
void esp_json_indent(esp_buf *b, esp_str json);
