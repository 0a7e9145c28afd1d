/* A form that a text must keep to as it is written: one of some heads, a JSON object, and a tail.
 */
#pragma once

#include "base/str.h"

/* All zeros is a bare object. No head may be the start of another. */
typedef struct {
    const esp_str *heads;
    size_t head_count;
    esp_str tail;
} esp_form;

/* How far a text has come. All zeros is its start. */
typedef struct {
    uint8_t mode, depth, spaces;
    bool in_key;
    uint32_t head, at;   /* the first head that fits; the bytes read of it, the tail or an escape */
    uint64_t arrays;     /* a bit for each open bracket, the innermost lowest */
    const char *literal; /* what is left of true, false or null */
} esp_form_place;

/* False if no text of the form goes on so, and the place is then of no more use. */
bool esp_form_advance(const esp_form *form, esp_form_place *place, esp_str bytes);
bool esp_form_is_complete(const esp_form *form, const esp_form_place *place);

/* The length of the JSON object that `text` starts with; 0 if there is no whole one. */
size_t esp_object_length(esp_str text);
