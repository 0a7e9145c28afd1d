/* GLIDER's two levels (Hu et al. 2025). Each sees an episode as a shorter one of its own, which is
 * built here for playing, for learning and for files alike, so that the three cannot differ. */
#pragma once

#include "agent/episode.h"

typedef struct {
    const char *instruction;
    bool sees_commands;
} esp_planner_config;

typedef struct {
    const char *instruction, *model;
    int64_t max_turns;
} esp_executor_config;

extern const esp_option_group esp_planner_options, esp_executor_options;

typedef struct {
    const esp_planner_config *planner;
    const esp_executor_config *executor;
} esp_levels;

typedef enum { ESP_FLAT, ESP_PLANNER, ESP_EXECUTOR, ESP_LEVELS } esp_level;

#define ESP_EXECUTOR_REMINDER "That was no command. Write one, a semicolon, and True or False."
#define ESP_COMMANDS_LABEL "Group action: "
#define ESP_LATEST_LABEL "Current observation: "
#define ESP_SUBTASK_LABEL "Subtask: "

/* The command before the first semicolon that true or false follows, from the start of its line.
 * It is empty if there is none. */
esp_str esp_executor_command(esp_str reply, bool *finished);

/* One past a leg's last turn. */
size_t esp_leg_end(const esp_episode *episode, size_t leg);

/* A view points into its episode, which may be under way. Its goal is the level's header. */

/* Whether it ended and was not cut off. A log that names no ending has one only if it succeeded. */
static inline bool esp_episode_has_ended(const esp_episode *e) {
    return e->end == ESP_END_TERMINATED || e->forfeited || (!e->end && e->success);
}
/* Some logs reward only the episode as a whole. That goes to the last turn, which there must be. */
void esp_episode_place_reward(esp_episode *episode);

/* A turn for each leg, with the sum of its rewards. */
esp_status esp_planner_view(const esp_levels *levels, const esp_episode *episode, esp_arena *arena,
                            esp_episode *out, esp_error *err);
/* A leg's turns, with the reward 1 for finishing it. One that just stops was cut off. */
esp_status esp_executor_view(const esp_levels *levels, const esp_episode *episode, size_t leg,
                             esp_arena *arena, esp_episode *out, esp_error *err);
/* The episode without its legs. An executor's replies become bare commands. */
esp_status esp_flat_view(const esp_episode *episode, esp_arena *arena, esp_episode *out,
                         esp_error *err);
/* The same, and without the turns that the environment never saw. */
esp_status esp_commands_view(const esp_episode *episode, esp_arena *arena, esp_episode *out,
                             esp_error *err);

/* Makes a level's header a message of its own, as the plain layout has it. In a chat it opens the
 * first user message, since some templates take no system message. */
void esp_view_suit(esp_episode *view, const esp_role *reader);
