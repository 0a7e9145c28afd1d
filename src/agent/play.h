/* What strategies are written with. Where the environment or an endpoint fails, each of these ends
 * the episode as failed, and that is no error. */
#pragma once

#include "agent/agent.h"

/* How a ReAct actor is asked to reply. */
#define ESP_REACT_WORDING                                                                          \
    .request = "Think briefly if it helps, then end your reply with \"Action:\" and one command.", \
    .action_prefix = "Action: "
#define ESP_ACT_WORDING .request = "Reply with one command.", .action_prefix = ""

/* Turns such a failure into a failed episode, and passes any other on. */
esp_status esp_play_absorb(esp_play *play, esp_status status, esp_error *err);

/* Gives up the environment's episode, if there is one, and begins that of the episode's task. */
esp_status esp_play_begin(esp_play *play, esp_error *err);
/* Has a role write a reply, and counts its cost. */
esp_status esp_play_ask(esp_play *play, esp_speaker speaker, esp_question question, esp_answer *out,
                        esp_error *err);
/* Has `role`, the actor or one in its place, write the next reply of `view`: the episode itself, or
 * a level or a side of it. Raises view->dropped as far as the context needs. */
esp_status esp_play_reply(esp_play *play, const esp_role *role, esp_episode *view, int64_t window,
                          esp_rng rng, esp_turn *out, esp_error *err);
/* Takes the turn's reply to the environment, and records what came of it. In a planned episode the
 * caller has found its action. */
esp_status esp_play_step(esp_play *play, esp_turn turn, esp_error *err);
/* Adds a turn with what the environment made of it, unless that has failed the episode. */
esp_status esp_play_record(esp_play *play, esp_turn turn, const esp_step *step, esp_error *err);
/* The reply that takes an action, as the agent is asked to word it. */
esp_status esp_play_phrase(const esp_play *play, esp_str action, esp_arena *arena, esp_str *out,
                           esp_error *err);
/* One turn of the actor or the expert. */
esp_status esp_play_act(esp_play *play, esp_error *err);
/* A random one of the valid actions, as --noise asks. */
esp_status esp_play_stray(esp_play *play, esp_names valid, esp_str *action, esp_error *err);
/* The whole episode, where the environment plays it. */
esp_status esp_play_delegate(esp_play *play, esp_error *err);
/* Turns until the episode ends, with a thought before each that is due one. */
esp_status esp_play_out(esp_play *play, esp_error *err);

/* The first turn to show next, when those from `first` to `turns` did not fit. A quarter go at
 * once, since each drop costs the cached context. */
static inline size_t esp_drop_oldest(size_t first, size_t turns) {
    return first + (turns - first + 3) / 4;
}
