/* A case: what the asker is shown, the facts that the respondent holds back, and the key. */
#pragma once

#include "base/json.h"

typedef ESP_VEC(esp_str) esp_texts;

typedef struct {
    esp_str instructions; /* optional: the system message that came with it */
    esp_str opening;      /* with the problem and the options */
    esp_texts labels;     /* of the options; none if the opening lists them in a way of its own */
    esp_str key, key_text;
    esp_texts facts; /* without their numbers */
} esp_case;

/* Reads ATPO's layout or MediQ's. The case points into the record. */
esp_status esp_case_read(esp_arena *arena, json_object *record, esp_case *out, esp_error *err);
/* Adds the members of ATPO's layout to an open object. */
void esp_case_put(esp_buf *out, const esp_case *c);

/* Composes the opening as that layout has it, and sets the labels and the key's text. */
typedef struct {
    esp_str label, text;
} esp_case_option;
esp_status esp_case_pose(esp_arena *arena, esp_str situation, esp_str problem,
                         const esp_case_option *options, size_t count, esp_case *c, esp_error *err);

/* These two ignore the case of letters. */
bool esp_case_is_key(const esp_case *c, esp_str answer);
/* Where the labels are not known, any one letter or digit passes for one. */
bool esp_case_is_label(const esp_case *c, esp_str answer);
