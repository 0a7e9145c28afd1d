/* Playing the first tasks of a split, and summing up how it went. */
#pragma once

#include "agent/journal.h"
#include "agent/subtask.h"
#include "agent/tally.h"

typedef struct {
    esp_split split;
    int64_t episodes; /* 0 for each task once, or 100 if there is no end to them */
    esp_rng rng;
    const char *label; /* of the progress bar; optional */
    /* Optional: sees each episode, in order. */
    esp_status (*visit)(void *context, const esp_episode *episode, esp_error *err);
    void *context;
    esp_journal *journal;         /* optional */
    int64_t first_number;         /* of its episodes in the journal, which evaluations may share */
    const esp_subtasks *subtasks; /* optional: played in place of the split's tasks */
} esp_evaluation;

esp_status esp_evaluate(const esp_agent *agent, const esp_evaluation *plan, esp_tally *out,
                        esp_error *err);

/* The task and stream of one branch of a task, as a function of `rng` alone. */
esp_episode esp_episode_for(esp_split split, int64_t index, esp_rng rng, int64_t branch);
