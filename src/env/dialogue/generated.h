/* Small invented cases. The complaint names a family of eight conditions, and three symptoms tell
 * them apart: which to ask about next depends on the last reply. The other symptoms are noise. */
#pragma once

#include "base/file.h"
#include "env/dialogue/case.h"
#include "env/env.h"

enum { ESP_GENERATED_TURNS = 5 };

int64_t esp_generated_count(esp_split split);
/* A case is known by its family and its symptoms. Each eight tasks from 0 have each key once. */
size_t esp_generated_find(esp_split split, int64_t index);
/* Fact i is about symptom i. The opening is the short one if `terse`, and else as in a file. */
esp_status esp_generated_case(esp_arena *arena, size_t id, bool terse, esp_case *out,
                              esp_error *err);

/* In these, `told` has a bit for each fact that the asker has heard, and only those are used. */

/* The next symptom to ask about; NULL if there is none. */
const char *esp_generated_telling(size_t id, uint64_t told);
const char *esp_generated_untold(uint64_t told, esp_rng *rng);
/* The letter of a likeliest condition. */
char esp_generated_guess(size_t id, uint64_t told, esp_rng *rng);

/* Every question and answer that makes sense. */
esp_status esp_generated_replies(esp_arena *arena, const char *prefix, esp_names *out,
                                 esp_error *err);
