/* Cutting an episode into sub-tasks by rules, each of which knows a command that ends one. */
#pragma once

#include "agent/episode.h"
#include "base/regex.h"

typedef struct {
    pcre2_code *match; /* from the start of the command, after which the reply is on a new line */
    bool progress;     /* the command must also bring the episode further than it has been */
    esp_str subtask;   /* its name, with $1 for the first group */
} esp_rule;

typedef struct {
    ESP_VEC(esp_rule) list;
    esp_str rest; /* names the turns after the last such command */
} esp_rules;

/* `name` is a file, or that of a built-in set. */
esp_status esp_rules_open(esp_arena *arena, const char *name, esp_rules *out, esp_error *err);
/* The built-in set for an environment, given as name:argument. */
const char *esp_rules_for(esp_str env);

/* Gives legs to an episode that has none, and no unparsed turn. */
esp_status esp_rules_cut(const esp_rules *rules, esp_episode *episode, esp_error *err);
