/* The episodes that an evaluation has finished, so that it can resume. A journal is JSON Lines: its
 * version and settings, and then each episode as it ends, with its number. */
#pragma once

#include "agent/transcript.h"
#include "compute/world.h"

typedef struct esp_journal esp_journal;

/* `settings` is a JSON object. With `resume`, an existing journal must have the same, and its
 * episodes are kept; otherwise it is emptied. Every rank reads it, and rank 0 writes. */
esp_status esp_journal_open(esp_arena *arena, const char *path, esp_str settings, bool resume,
                            esp_world *world, esp_journal **out, esp_error *err);
/* How many episodes it holds. */
int64_t esp_journal_count(const esp_journal *journal);
/* Reads one of those that it held when it was opened. */
esp_status esp_journal_find(const esp_journal *journal, int64_t number, esp_arena *arena,
                            esp_episode *out, bool *found, esp_error *err);
/* A failed episode is left out, so that resuming tries it again. One thread at a time. */
esp_status esp_journal_add(esp_journal *journal, int64_t number, const esp_episode *episode,
                           esp_error *err);
