/* One episode's lookahead: the evaluators that let the tree search play an environment. */
#pragma once

#include "agent/play.h"

/* A node's state. */
typedef struct {
    esp_ids numbers;     /* of its actions, among the mind's */
    const float *latent; /* with a world model */

    /* A state that was only imagined has none of these. */
    esp_names actions;
    esp_str sight; /* its clue, with a world model */
    uint64_t key;
    esp_str observation;
    esp_turn turn; /* that led here, in a simulation */
    void *env;     /* a snapshot, where the environment has them */
    double paid;   /* the rewards so far */
} esp_scene;

typedef struct {
    esp_play *play;
    const esp_lookahead *lookahead;
    esp_search search;
    bool latent;
    bool astray; /* without snapshots: the play's environment was used for a simulation */

    esp_arena *arena, *scratch;
    esp_tape *tape;
    esp_set actions;           /* the clues of all that it has met */
    ESP_VEC(float) embeddings; /* of the first of those */
} esp_mind;

esp_status esp_mind_open(esp_arena *arena, esp_play *play, bool latent, esp_mind *out,
                         esp_error *err);
/* The real state as it stands, in the search's arena. It has no actions if the game is over. */
esp_status esp_mind_look(esp_mind *mind, esp_scene **out, esp_error *err);
/* Forgets the tree, and starts one from the real state. */
esp_status esp_mind_begin(esp_mind *mind, esp_error *err);
/* Takes a real step. */
esp_status esp_mind_move(esp_mind *mind, const char *action, esp_error *err);
/* Turns a failure of the environment into a failed episode, and passes any other on. */
esp_status esp_mind_absorb(esp_play *play, esp_status status, esp_error *err);

/* The episode as it would be at a simulated node. */
esp_status esp_mind_imagine(const esp_mind *mind, const esp_search_node *node, esp_episode *out,
                            esp_error *err);

/* judge.c: both set the node's value and priors. */
esp_status esp_mind_judge(esp_mind *mind, esp_search_node *node, esp_error *err);
/* This one makes all of a node, by the dynamics. */
esp_status esp_mind_dream(esp_mind *mind, esp_search_node *node, esp_error *err);
