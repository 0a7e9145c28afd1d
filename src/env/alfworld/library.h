/* The games of a folder, by split. Immutable once open, so threads may share it. */
#pragma once

#include "env/alfworld/load.h"
#include "env/env.h"

#define ALF_GAME "game.tw-pddl"
#define ALF_GAME_LIMIT ((size_t)8 << 20)
#define ALF_INSTALLED "installed" /* as a path, stands for the games in the user's cache */

typedef struct {
    const char *name; /* its last two folders: "pick_and_place_simple-Mug-None-Desk-308/trial_T1" */
    esp_digest digest;
    alf_file file;
} alf_entry;
typedef ESP_VEC(const alf_entry *) alf_shelf; /* sorted by name */

typedef struct {
    alf_types types;
    alf_shelf splits[ESP_SPLIT_TEST + 1];
    const char *version;
} alf_library;

bool esp_alf_is_game(const char *path);

/* `path` is a folder that holds ALFWorld's splits, as folders or archives, or a zip that holds
 * their folders at any depth. Any other folder, archive or single game becomes the test split. */
esp_status esp_alf_library_open(esp_arena *arena, const char *path, const esp_monitor *monitor,
                                alf_library *out, esp_error *err);
