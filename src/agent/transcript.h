/* An episode's stored form. */
#pragma once

#include "agent/episode.h"

/* Appends a line of JSON. `step` is the training step, or 0. */
void esp_episode_write(const esp_episode *episode, const char *env, int64_t step, esp_buf *out);
/* The same for a run's log, with the tokens that the agent's learner sampled, and their
 * log-probabilities. */
struct esp_agent;
void esp_episode_log(const esp_episode *episode, const struct esp_agent *agent, int64_t step,
                     esp_buf *out);
/* As esp_episode_write, but a value, in which `env` may be NULL. */
void esp_episode_put(esp_buf *out, const char *key, const esp_episode *episode, const char *env,
                     int64_t step);
bool esp_is_episode(const json_object *record);
/* Only `turns`, with an observation and a reply each, must be there. Their ids may be another
 * tokenizer's. */
esp_status esp_episode_read(esp_arena *arena, json_object *record, esp_episode *out,
                            esp_error *err);
/* The same, but it may be a team's. */
esp_status esp_episode_read_any(esp_arena *arena, json_object *record, esp_episode *out,
                                esp_error *err);

/* Sees an episode, which lasts only as long as the call, and its environment's name, if it has one.
 */
typedef esp_status esp_episode_fn(void *context, const esp_episode *episode, esp_str env,
                                  esp_error *err);
/* Goes through a file of episodes, less the failed ones. A failure names the line. */
esp_status esp_episodes_visit(const char *path, const esp_monitor *monitor, esp_episode_fn *visit,
                              void *context, esp_error *err);
