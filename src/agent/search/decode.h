/* Decoding by tree search, in which an action is a short run of tokens. */
#pragma once

#include "agent/search/search.h"
#include "role/role.h"

/* For a job of the model's engine. A node's actions are its best runs by beam search. With a
 * `critic`, its value is the critic's and the reply follows the search. With NULL, it is
 * exp(mean log-probability) once finished greedily, and the reply is the best so finished. */
esp_status esp_decode_by_search(const esp_role *role, const esp_lm *critic,
                                const esp_search_config *config, esp_arena *arena, esp_ids prompt,
                                esp_reply *out, esp_error *err);
