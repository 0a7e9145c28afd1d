/* Going on from the middle of an episode, in any environment. */
#pragma once

#include "agent/play.h"

#include <pthread.h>

/* When the thinker is called in a sub-task, if the strategy has one. */
typedef enum { ESP_THINK_NEVER, ESP_THINK_ONCE, ESP_THINK_OFTEN } esp_thinking;

/* A moment in an episode. Set an episode's `origin` to it before esp_agent_play, and that episode
 * starts with the same turns. They are in its context, but not in its trace. */
typedef struct esp_origin {
    const esp_episode *episode; /* must outlive the branches, and stand still while they start */
    size_t turns;               /* how many had been played */
    void *snapshot;             /* optional; without one, a branch replays those turns */
    pthread_mutex_t lock;

    /* Optional: makes a branch a sub-task, which ends when progress rises or after this many turns.
     */
    int64_t steps;
    esp_thinking thinking;
} esp_origin;

/* Any moment of an episode that was played earlier, before its end. */
esp_origin esp_origin_at(const esp_episode *episode, size_t turns);
/* The present moment, with a snapshot in `arena` if the environment has them. */
esp_status esp_origin_now(const esp_play *play, esp_arena *arena, esp_origin *out, esp_error *err);
/* Whether a branch has more progress than there ever was up to its origin. */
bool esp_origin_passed(const esp_origin *origin, const esp_episode *branch);

/* For the agent: brings an episode and its environment to the origin. A replay fails the episode
 * where the environment does not say what it said before. */
esp_status esp_origin_restore(esp_origin *origin, esp_play *play, esp_error *err);
