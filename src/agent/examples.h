/* Worked episodes for the actor's system message, one for each kind of environment. */
#pragma once

#include "base/monitor.h"
#include "base/str.h"

typedef struct {
    esp_str kind; /* such as "alfworld"; empty if it suits any */
    esp_str text;
} esp_example;
typedef ESP_VEC(esp_example) esp_examples;

esp_status esp_examples_load(esp_arena *arena, const char *path, const esp_monitor *monitor,
                             esp_examples *out, esp_error *err);
/* Empty if there is none for that environment. */
esp_str esp_examples_for(const esp_examples *examples, const char *env);
