/* What Split and Replace look for: a literal, or a regular expression in Oniguruma's dialect. */
#pragma once

#include "base/json.h"

#include "base/regex.h"

typedef struct {
    esp_str literal; /* if there is no regex */
    pcre2_code *regex;
    bool has_jit;
} esp_pattern;

esp_status esp_pattern_compile(esp_arena *arena, esp_str regex, esp_pattern *out, esp_error *err);
/* Reads the "pattern" of a part of tokenizer.json. */
esp_status esp_pattern_load(esp_arena *arena, json_object *part, esp_pattern *out, esp_error *err);

/* One thread's working memory. Start with `{arena}`. */
typedef struct {
    esp_arena *arena;
    pcre2_match_data *match;
} esp_search_memory;

/* The matches in a text, from left to right. Start with `{pattern, text}`. */
typedef struct {
    const esp_pattern *pattern;
    esp_str text;
    bool found;
    size_t begin, end;
} esp_search;

/* Moves to the next match, or clears `found`, which ends the search. */
esp_status esp_search_next(esp_search *search, esp_search_memory *memory, esp_error *err);
