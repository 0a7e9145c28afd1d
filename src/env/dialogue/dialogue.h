/* dialogue:FILE: an asker questions a respondent, who knows facts that the opening holds back, and
 * then answers a multiple-choice question. After ATPO (Cao et al. 2026). */
#pragma once

#include "env/dialogue/casebook.h"
#include "role/role.h"

typedef struct {
    int think;
    int64_t turns;
    double reward, forfeit;
    bool instructions;
    int expert;
} esp_dialogue_config;
enum { ESP_THINK_OPTIONAL, ESP_THINK_REQUIRED };
enum { ESP_EXPERT_CAREFUL, ESP_EXPERT_AIMLESS };

typedef struct {
    esp_env base;
    esp_dialogue_config config;
    esp_casebook book;
    const esp_role *patient; /* NULL for the built-in one */
} esp_dialogue_env;

/* It points to nothing that changes, so a copy is a snapshot. The case is read for each call. */
typedef struct {
    const esp_dialogue_env *env;
    size_t id;
    int64_t turns;
    uint64_t told; /* a bit for each of the first facts that the asker has heard */
    esp_rng rng;   /* from the task, its seed and the questions so far */
    bool over;
} esp_dialogue_state;

/* Fails if it is another kind of environment. */
esp_status esp_dialogue_env_of(esp_env *env, esp_dialogue_env **out, esp_error *err);
/* The asker's system message. */
esp_status esp_dialogue_instructions(const esp_dialogue_env *env, const esp_case *c,
                                     esp_arena *arena, esp_str *out, esp_error *err);

/* expert.c: the operations of these names. */
esp_status esp_dialogue_expert(void *state, esp_arena *arena, esp_str *action, esp_error *err);
esp_status esp_dialogue_actions(void *state, esp_arena *arena, esp_names *out, esp_error *err);
