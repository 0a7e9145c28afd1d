/* The names of the kinds of task, and --alfworld.kinds. */
#pragma once

#include "env/alfworld/library.h"

typedef unsigned alf_kinds; /* a bit for each alf_kind */

/* As results are broken down. */
esp_str esp_alf_kind_label(int kind);

/* Reads a list with commas; NULL is all. A kind that it names must have a game in the library. */
esp_status esp_alf_kinds_read(const char *list, const alf_library *library, alf_kinds *out,
                              esp_error *err);

static inline bool alf_is_among(const alf_entry *game, alf_kinds kinds) {
    return kinds >> game->file.start.goal.kind & 1;
}

/* Adds the games of those kinds to `out`, in their order. */
esp_status esp_alf_select(esp_arena *arena, const alf_shelf *games, alf_kinds kinds, alf_shelf *out,
                          esp_error *err);
