/* Chats as other trainers' data sets spell them: ShareGPT and Alpaca. */
#pragma once

#include "base/json.h"

/* Gives such a record the members that ours have, and keeps its own. */
esp_status esp_dialect_translate(esp_arena *arena, json_object *record, esp_error *err);
/* The role of one who speaks in ShareGPT's chats; NULL for a name that it does not have. */
const char *esp_dialect_role(esp_str speaker);
