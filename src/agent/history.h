/* An episode as one message, for a role that reads it from outside. It holds only what the actor
 * saw and wrote: never a reward or a progress. */
#pragma once

#include "agent/play.h"

typedef struct {
    const esp_episode *episode;
    size_t turns;             /* how many to tell of */
    size_t dropped;           /* the oldest of those, which are left out */
    esp_str preface, request; /* optional: what comes before and after */
    bool replies;             /* the actor's whole replies, and not just its actions */
    bool advice;              /* the guidance given before the last turn's end */
} esp_history;

esp_status esp_history_write(const esp_history *history, esp_arena *arena, esp_str *out,
                             esp_error *err);
/* Has a role answer it, dropping the oldest turns while there is no room. `trace` is optional. */
esp_status esp_history_ask(esp_play *play, esp_speaker speaker, esp_history *history, esp_rng rng,
                           esp_trace *trace, esp_answer *out, esp_error *err);
