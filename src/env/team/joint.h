/* Asking one model about a whole team's turn, and finding each role's part in what it writes. */
#pragma once

#include "env/env.h"

/* A team's task as it stands. */
typedef struct {
    const esp_env *env;
    void *episode;
    const esp_str *prompts;
} esp_brief;

/* For a coordinator, who writes every role's reply. */
esp_status esp_joint_prompt(esp_brief brief, esp_arena *arena, esp_str *out, esp_error *err);
/* What a coordinator is to write. */
esp_status esp_joint_reply(esp_brief brief, const esp_str *replies, esp_arena *arena, esp_str *out,
                           esp_error *err);
/* For a role that follows others. `replies` has no `ptr` for those that are still to write. */
esp_status esp_stage_prompt(esp_brief brief, size_t role, const esp_str *replies, esp_arena *arena,
                            esp_str *out, esp_error *err);
/* For a role that is to replace its draft. */
esp_status esp_revision_prompt(esp_brief brief, size_t role, const esp_str *drafts,
                               esp_arena *arena, esp_str *out, esp_error *err);

/* What the role's first opening tag and the nearest closing one hold, trimmed; with no `ptr` if
 * either is missing. Case, and spaces inside the brackets, do not matter. */
esp_str esp_joint_part(esp_brief brief, size_t role, esp_str reply);
/* Each role's part, by the tags and the task's own rules. A missing one is empty, and clears
 * *whole. */
esp_status esp_joint_split(esp_brief brief, esp_str reply, esp_arena *arena, esp_str *parts,
                           bool *whole, esp_error *err);
