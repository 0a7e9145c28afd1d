/* Cold-start dialogues, each written whole by a teacher who knows the facts and the key. */
#pragma once

#include "env/dialogue/dialogue.h"

/* An environment with the same tasks, each of one turn: the teacher reads a request and replies
 * with a dialogue. If that is sound the episode succeeds, and its last observation is a record for
 * sft, without its newline. Otherwise the last observation is a fault's name. `system` is
 * optional, and replaces the asker's instructions. */
esp_status esp_script_env(esp_arena *arena, esp_dialogue_env *dialogue, const char *system,
                          esp_env **out, esp_error *err);

typedef enum {
    ESP_SCRIPT_UNREADABLE, /* no JSON object with a list of messages */
    ESP_SCRIPT_LENGTH,
    ESP_SCRIPT_ORDER, /* the speakers do not take turns, or the asker is not the last */
    ESP_SCRIPT_FORMAT,
    ESP_SCRIPT_WRONG,
    ESP_SCRIPT_FAULTS,
} esp_script_fault;
const char *esp_script_fault_name(esp_script_fault fault);
