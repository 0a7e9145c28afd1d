/* A folder of domains and problems, and which task is which. */
#pragma once

#include "env/agentboard.h"
#include "env/pddl/text.h"

typedef struct {
    const struct pddl_folder *folder;
    const char *path;
    pddl_problem problem;
    esp_str difficulty;
} pddl_task;
typedef ESP_VEC(pddl_task) pddl_tasks;

typedef struct pddl_folder {
    const char *path, *name;
    pddl_domain domain;
    const pddl_family *family; /* optional */
    pddl_wording wording;
    pddl_tasks splits[ESP_SPLIT_TEST + 1];
    bool unsplit;   /* every split has the same problems */
    esp_set shapes; /* of the given problems */
} pddl_folder;

/* Immutable once open. */
typedef struct {
    const char *path;
    esp_half half;
    ESP_VEC(pddl_folder *) folders;
    esp_agentboard board;
    pddl_tasks test;
    esp_digest digest; /* of every file that was read */
} pddl_suite;

/* Checks every file. `wording` is optional: a file, or "plain". */
esp_status esp_pddl_open(esp_arena *arena, const esp_env_args *args, const char *wording,
                         pddl_suite *out, esp_error *err);
/* 0 if the split has no end. */
esp_status esp_pddl_count(const pddl_suite *suite, esp_split split, int64_t *out, esp_error *err);
esp_status esp_pddl_task(const pddl_suite *suite, esp_task task, esp_arena *arena, pddl_task *out,
                         esp_error *err);
