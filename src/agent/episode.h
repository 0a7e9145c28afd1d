/* An episode: what happened, and how the actor sees it. */
#pragma once

#include "env/env.h"
#include "role/role.h"

typedef struct {
    esp_str observation; /* before the reply */
    esp_str reply, action;
    const int32_t *ids; /* the reply as it was sampled; NULL if no model wrote it */
    size_t id_count;
    double reward, progress;
    bool rejected;
    bool cut_off;      /* the reply reached the token limit */
    bool unparsed;     /* it named no action, so the environment never saw it */
    uint8_t move;      /* an esp_move */
    int32_t dropped;   /* the oldest turns that the context had no room for */
    esp_str reasoning; /* what an endpoint gave apart from the reply */
} esp_turn;

typedef enum { ESP_ACTOR, ESP_THINKER, ESP_SPEAKERS } esp_speaker;
static inline const char *esp_speaker_name(esp_speaker s) {
    return s == ESP_ACTOR ? "actor" : "thinker";
}

/* One call of the thinker. */
typedef struct {
    size_t turn;      /* how many had been played */
    size_t dropped;   /* the oldest of those, which its context had no room for */
    esp_str text;     /* all that it wrote */
    esp_str guidance; /* what the actor gets; empty if the text is malformed */
    bool no_room;     /* even with every turn dropped, so it wrote nothing */
    int64_t tokens_read, tokens_sampled;
} esp_thought;

/* The turns that serve one of a planner's sub-tasks. They last until the next leg's. */
typedef struct {
    size_t turn;        /* how many had been played */
    esp_str text;       /* the sub-task */
    const int32_t *ids; /* as it was sampled; NULL if no local model wrote it */
    size_t id_count;
    int32_t dropped; /* the oldest legs, which the planner's context had no room for */
    bool cut_off;    /* the text reached the token limit */
    bool finished;   /* its last turn completes the sub-task, or the executor said so */
} esp_leg;

typedef enum {
    ESP_END_NONE, /* still running */
    ESP_END_TERMINATED,
    ESP_END_TRUNCATED, /* by the environment */
    ESP_END_TURN_LIMIT,
    ESP_END_CONTEXT_FULL,
    ESP_END_PROGRESSED, /* a sub-task was solved */
    ESP_END_MALFORMED,  /* or was given up, for a malformed thought */
    ESP_END_FAILED,     /* the environment broke, so there is no reward */
} esp_end;

/* Each is optional. */
typedef struct {
    esp_str member; /* of a mixture */
    esp_str difficulty;
    esp_str version;  /* of the environment */
    esp_str strategy; /* in a comparison of several */
} esp_labels;

typedef struct esp_episode {
    esp_task task;
    esp_rng rng;
    esp_arena *arena;
    struct esp_origin *origin; /* optional: see branch.h */

    esp_labels labels;
    esp_str system, goal;
    esp_str instructions; /* the environment's */
    ESP_VEC(esp_turn) turns;
    ESP_VEC(esp_thought) thoughts;
    ESP_VEC(esp_leg) legs;
    esp_str observation; /* the latest */
    esp_end end;
    const char *failure;
    double reward, progress;
    bool success;
    esp_trace trace;                     /* of the role that may learn */
    int64_t tokens_read, tokens_sampled; /* by all roles */
    double seconds[ESP_SPEAKERS];        /* spent waiting for each; not stored */
    int64_t max_turns;
    int32_t dropped; /* for the next turn */
    bool instructed; /* the system message has the strategy's request */
    bool dialogue;   /* its turns say which move each was */
    bool forfeited;  /* it ran out of context, which its environment's rules call a loss */
    bool planned; /* its legs were played, and not cut afterwards: the replies are an executor's */
    bool scattered; /* a program of the user's played it, and its turns are not all that the model
                       read */
    bool headed;    /* its system message states the task, so no observation need stay in view */

    /* Where a strategy makes several attempts at a task, this is the best. */
    int64_t attempt;    /* from 1; 0 if there is just one */
    esp_str reflection; /* on this attempt */
    ESP_VEC(struct esp_episode) others;

    /* Of a team's task: each role's side, with its prompts, replies and trace. The turns above then
     * hold only what came of them. */
    ESP_VEC(struct esp_episode) roles;
    bool fresh;      /* each observation stands alone, as a role's prompts do */
    int32_t misread; /* calls of a generation mode whose replies could not be parsed */
    double verdict;  /* on the turns since the origin: an oracle's, or their reward; not stored */

    int64_t simulated;   /* steps that a search took in copies of the environment */
    int64_t evaluations; /* states that a model judged for it */
    esp_str game;        /* what a world model is to learn from; not stored */
} esp_episode;

/* A task for one player is a team's with one role, whose side is the episode itself. */
static inline size_t esp_episode_roles(const esp_episode *e) { return ESP_MAX(e->roles.len, 1); }
static inline const esp_episode *esp_episode_side(const esp_episode *e, size_t role) {
    return e->roles.len ? &e->roles.items[role] : e;
}
/* Gives it a side for each role, with these first prompts. */
esp_status esp_episode_add_sides(esp_episode *episode, const esp_str *prompts, size_t roles,
                                 esp_error *err);

const char *esp_end_name(esp_end end);

/* Fails for an episode of the test split, from which nothing may be learned. */
esp_status esp_episode_refuse_test(const esp_episode *episode, esp_error *err);

/* What the agent saw before `turn`, which may be the next one. */
esp_str esp_episode_observation(const esp_episode *episode, size_t turn);

/* The highest progress within the first `turns`. */
double esp_episode_peak(const esp_episode *episode, size_t turns);
/* How many of the first `turns` came after the last rise in progress. */
size_t esp_episode_stall(const esp_episode *episode, size_t turns);
static inline bool esp_progress_rose(double now, double before) { return now > before + 1e-9; }

/* The text after the reply's last "Action:", or the whole reply, trimmed. */
esp_str esp_reply_action(esp_str reply);
/* The same, but all of it where the rules ask for that. */
esp_str esp_reply_action_under(const esp_env_rules *rules, esp_str reply);
/* The rest of the line after the last "Action:", trimmed; empty if there is none. */
esp_str esp_reply_action_line(esp_str reply);

#define ESP_ADVICE_LABEL "Advice: "

/* The oldest turn that the actor sees at `turn`. */
size_t esp_episode_first_seen(const esp_episode *episode, size_t turn, int64_t window);
/* The messages that precede the reply of `turn`, which may be the next one: the system message,
 * the goal, and the last `window` turns (all of them if it is negative). Where there is no goal,
 * the first observation serves as one. Guidance follows the observation that it was given at, and
 * the newest stays in view. */
esp_status esp_episode_dialogue(const esp_episode *episode, size_t turn, int64_t window,
                                esp_arena *arena, esp_dialogue *out, esp_error *err);
