/* AgentBoard's task files, and its progress rate (Ma et al. 2024). */
#pragma once

#include "data/records.h"
#include "env/env.h"

enum { ESP_AGENTBOARD_TURNS = 30, ESP_MOST_SUBGOALS = 64 };

typedef enum {
    ESP_SUBGOAL_REGEX,     /* found anywhere in the observation */
    ESP_SUBGOAL_FRAGMENTS, /* one sentence has all the parts between ** or * */
    ESP_SUBGOAL_WORDS,     /* a substring, once both have lost their punctuation */
} esp_subgoal_kind;

/* Immutable once made, so threads may share it. */
typedef struct {
    esp_subgoal_kind kind;
    ESP_VEC(struct esp_subgoal *) list;
} esp_subgoals;

/* Adds a way to meet sub-goal `position`, which is an earlier one or the next. */
esp_status esp_subgoals_add(esp_subgoals *goals, esp_arena *arena, size_t position, esp_str pattern,
                            esp_error *err);
size_t esp_subgoals_count(const esp_subgoals *goals);
/* Sets the bits of the sub-goals that the observation meets: of all, or of the first new one. `met`
 * is all of a scorer's state. */
esp_status esp_subgoals_mark(const esp_subgoals *goals, esp_str observation, bool only_one,
                             uint64_t *met, esp_error *err);
static inline int esp_subgoals_met(uint64_t met) { return __builtin_popcountll(met); }

typedef struct {
    esp_str goal, difficulty;
    esp_subgoals subgoals;
    json_object *info; /* "additional_info" */
} esp_agentboard_task;

typedef struct {
    const esp_records *records; /* NULL if no tasks were asked for; for blame and for hashing */
    ESP_VEC(esp_agentboard_task) tasks;
    bool corrected;
} esp_agentboard;

/* Reads the tasks of the benchmark `name` if --agentboard.tasks is given. */
esp_status esp_agentboard_open(esp_arena *arena, const esp_env_args *args, const char *name,
                               esp_subgoal_kind kind, esp_agentboard *out, esp_error *err);
