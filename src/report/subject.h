/* What a report is about: each run, evaluation and other stage that its paths name. */
#pragma once

#include "base/json.h"
#include "train/run.h"

typedef struct {
    const char *path; /* NULL if there is no such log */
    uint64_t bytes;
    esp_buf index; /* the members that tell the page what it has of the log */
} esp_subject_log;

typedef struct {
    const char *name;
    const char *command;
    const esp_yaml *config; /* of a run */
    json_object *options;   /* that a recipe gave it */
    json_object *result;    /* that it printed */
    bool needs_scoring;     /* there are only its episodes */
    bool unfinished;
    esp_subject_log logs[ESP_LOGS];
} esp_subject;

typedef struct {
    esp_names titles; /* of the paths */
    ESP_VEC(esp_subject) subjects;
    bool unfinished;
    uint64_t mark; /* changes when they do */
} esp_survey;

esp_status esp_survey_take(esp_arena *arena, esp_names paths, esp_survey *out, esp_error *err);
/* Adds a subject's name, options and result to an open object. */
void esp_subject_put(esp_buf *out, const esp_subject *subject);
