/* Having a model cut episodes into sub-tasks. */
#pragma once

#include "agent/levels/logbook.h"

/* An environment with a task of one turn for each entry: the model reads the episode, and replies
 * with its pieces. If those join to the original, the turn succeeds, and its observation is the cut
 * episode's record. Otherwise that is the reason. */
esp_status esp_cutter_env(esp_arena *arena, const esp_logbook *book, esp_digest digest,
                          esp_env **out, esp_error *err);

#define ESP_CUT_UNREADABLE "unreadable"
#define ESP_CUT_UNJOINED "not_joining"
