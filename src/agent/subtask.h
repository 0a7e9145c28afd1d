/* A sub-task: a stored moment of an episode, from which to make progress within some turns. */
#pragma once

#include "agent/branch.h"
#include "data/records.h"

typedef struct {
    int64_t easy_steps, hard_steps;
} esp_difficulty_config;
extern const esp_option_group esp_difficulty_options;
esp_status esp_difficulty_check(const esp_difficulty_config *config, esp_error *err);

typedef enum { ESP_EASY, ESP_MEDIUM, ESP_HARD, ESP_ENDED_EARLY, ESP_CLASSES } esp_class;
const char *esp_class_name(esp_class class);
/* By how an actor did on it in `hard_steps`. */
esp_class esp_subtask_class(const esp_difficulty_config *config, const esp_episode *branch);

/* Appends a line of JSON for the moment after `turns`. `class` and `steps` are optional. */
void esp_subtask_write(const esp_episode *episode, size_t turns, esp_str env, const char *class,
                       int64_t steps, esp_buf *out);

/* A file of them, and how they are to be played. */
typedef struct {
    const esp_records *records;
    int64_t steps; /* for one that names none, or for all if `same_steps` */
    esp_thinking thinking;
    bool same_steps;
} esp_subtasks;

/* A failure names the file and the line. */
esp_status esp_subtask_read(const esp_subtasks *subtasks, size_t index, esp_arena *arena,
                            esp_origin **out, esp_error *err);
