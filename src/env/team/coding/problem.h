/* A programming problem, from a record in HumanEval's layout or in MBPP's. */
#pragma once

#include "base/json.h"

typedef struct {
    const json_object *record;
    esp_str name, signature;
    esp_str preamble; /* the imports and functions that it gives */
    esp_str text;     /* those, the signature and a docstring */
    esp_str solution; /* the reference's function; empty if there is none */
} esp_problem;

esp_status esp_problem_read(const json_object *record, esp_arena *arena, esp_problem *out,
                            esp_error *err);
