/* A team: who answers for each role, and the turn that all of its strategies are made of. */
#pragma once

#include "agent/episode.h"

typedef struct {
    esp_names agents;
    int64_t num_agents;
    int collaboration_mode;
} esp_team_config;
enum { ESP_DECENTRALIZED, ESP_CENTRALIZED };

/* The keys are CoMLRL's, which has these modes only for its comparators. */
typedef struct {
    int64_t comparator_centralized_agent_index, comparator_centralized_max_new_tokens;
    esp_names comparator_order;
    int64_t comparator_discussion_rounds;
} esp_modes_config;
extern const esp_option_group esp_team_options, esp_modes_options;

typedef struct {
    size_t size;
    esp_role *roles; /* optional: else the actor is each. All sample as the actor does */
    const esp_modes_config *modes;
    size_t order[ESP_MOST_ROLES]; /* of a pipeline */
} esp_team;

struct esp_agent;
struct esp_play;

/* Reads a list of roles' numbers, which may also have commas between them. Each is named once. */
esp_status esp_team_read_roles(esp_names list, size_t size, const char *flag, size_t *out,
                               size_t *count, esp_error *err);
/* Sets a team's size and order, and checks the modes' options against that size. */
esp_status esp_team_init(esp_team *team, size_t size, const esp_modes_config *modes,
                         esp_error *err);
/* Fails unless the agent's strategy and team suit its environment. */
esp_status esp_team_check(const struct esp_agent *agent, esp_error *err);

/* Adds each role's model, except for `known`, which counts only by its place. */
esp_status esp_team_hash(const esp_team *team, const esp_lm *known, const esp_monitor *monitor,
                         esp_hash *hash, esp_error *err);

/* Has a role's model reply on `side`, within `tokens` unless that is 0. */
esp_status esp_team_ask(struct esp_play *play, size_t role, esp_episode *side, int64_t tokens,
                        esp_rng rng, esp_turn *out, esp_error *err);
/* Each role replies to its own prompt, or the expert replies for all. */
esp_status esp_team_draft(struct esp_play *play, esp_turn *replies, esp_error *err);
/* Takes a reply of each role to the environment, and records what came of them. */
esp_status esp_team_step(struct esp_play *play, const esp_turn *replies, bool unparsed,
                         esp_error *err);
/* Drafts and steps; in a task for one player, that player's turn. */
esp_status esp_team_act(struct esp_play *play, esp_error *err);

/* All that each role saw at `turn`, labelled, and with `replies` also what it wrote. Of each prompt
 * only the last `most` bytes are kept. */
esp_status esp_team_describe(const esp_episode *episode, size_t turn, int64_t window, bool replies,
                             size_t most, esp_buf *out, esp_error *err);
