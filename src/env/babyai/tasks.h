/* From a level's name, a split and an index to one game. */
#pragma once

#include "env/babyai/levels.h"
#include "env/env.h"

/* Takes "GoToLocal" or "BabyAI-GoToLocal-v0". */
esp_status esp_babyai_find_level(esp_arena *arena, const char *name, const babyai_level **out,
                                 esp_error *err);

/* Equal for games that start from the same layout with the same mission. */
uint64_t esp_babyai_hash(const babyai_game *game);

esp_status esp_babyai_make_task(const babyai_level *level, esp_split split, int64_t index,
                                babyai_game *out, esp_error *err);
