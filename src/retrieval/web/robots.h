/* The rules of a robots.txt (RFC 9309). */
#pragma once

#include "base/str.h"

#define ESP_ROBOTS_TOKEN "Espalier"

typedef struct {
    esp_str pattern; /* normalised, so `*` and a final `$` are never literal */
    bool allows;
} esp_robots_rule;
typedef ESP_VEC(esp_robots_rule) esp_robots; /* all zeros allows everything */

/* Keeps the rules that bind `token`. Any bytes are a valid file. */
esp_status esp_robots_parse(esp_arena *arena, esp_str text, const char *token, esp_robots *out,
                            esp_error *err);
/* `target` is a URL's path and query. */
esp_status esp_robots_allow(esp_arena *scratch, const esp_robots *robots, esp_str target, bool *out,
                            esp_error *err);
