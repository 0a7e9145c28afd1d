/* The one tree search: MCTS as MuZero has it or by UCT, a beam over the same tree, and breadth
 * first. What a state is, and what an action does to it, is the business of the caller's evaluator.
 */
#pragma once

#include "base/monitor.h"
#include "base/options.h"
#include "base/rng.h"

typedef enum { ESP_SEARCH_MCTS, ESP_SEARCH_BEAM, ESP_SEARCH_BREADTH } esp_search_algorithm;

typedef struct {
    int algorithm;
    int64_t simulations, budget, depth;
    double exploration, discount;
    int64_t beam, extension, passes;
    double alpha, beta;
} esp_search_config;
extern const esp_option_group esp_search_options;
enum { ESP_USUAL_BEAM_BUDGET = 150 };
/* The evaluations that one search may make where there is no budget, and where there may be one. */
static inline int64_t esp_search_usual_allowance(const esp_search_config *c) {
    return c->algorithm == ESP_SEARCH_MCTS ? INT64_MAX : ESP_USUAL_BEAM_BUDGET;
}
static inline int64_t esp_search_allowance(const esp_search_config *c) {
    return c->budget ? c->budget : esp_search_usual_allowance(c);
}

typedef struct esp_search_node esp_search_node;
struct esp_search_node {
    esp_search_node *parent;
    size_t action; /* among the parent's */
    int64_t depth;

    /* Set by the evaluator. A node with no actions is terminal, and its value is then 0. */
    void *state;
    uint64_t key;  /* the same for equal states; 0 if that cannot be told */
    double reward; /* of the action that led here */
    double value;
    size_t count; /* of its actions */
    float *priors;
    bool success; /* that is verified */

    bool futile; /* it repeats an ancestor's state, or all its children are futile; never chosen
                    again. The evaluator may also say so. */
    esp_search_node **children; /* of each action; NULL until it is chosen */
    int64_t visits;
    double sum, squares; /* of the returns recorded here */
};

/* Fills in a node whose first three members are set. Only the first root has no parent. */
typedef esp_status esp_evaluate_fn(void *context, esp_search_node *node, esp_error *err);

/* Set the members above `root`, and call esp_search_begin. */
typedef struct {
    esp_arena *arena;
    const esp_search_config *config;
    esp_evaluate_fn *evaluate;
    void *context;
    const esp_monitor *monitor;
    int64_t left;  /* evaluations that it may still make; the caller may renew that */
    bool replays;  /* one counts as many as its node is deep */
    bool thorough; /* it goes on after a success, as training needs */
    /* MCTS needs no priors: a node takes its actions in order, while it has fewer children than
     * 2 sqrt(visits), and otherwise descends by UCT. */
    bool widens;

    esp_search_node *root;   /* the caller may move it down */
    esp_search_node *solved; /* the first success */
} esp_search;

/* Evaluates a new root at that depth, which is its first visit and costs nothing. */
esp_status esp_search_begin(esp_search *search, int64_t depth, esp_error *err);
/* Searches by the configured algorithm. *best ends the path to follow: a success if there is one,
 * and the root only if nothing below it was evaluated. */
esp_status esp_search_run(esp_search *search, esp_search_node **best, esp_error *err);

/* The child, which is evaluated and backed up if it is new; NULL if that cannot be afforded. */
esp_status esp_search_child(esp_search *search, esp_search_node *node, size_t action,
                            esp_search_node **out, esp_error *err);
/* Descends from `from` to a new node or a leaf, and backs up to the root. */
esp_status esp_search_simulate(esp_search *search, esp_search_node *from, esp_error *err);
/* Records `value` at the node, and the returns that follow from it up to the root. */
void esp_search_back_up(const esp_search *search, esp_search_node *node, double value);

bool esp_search_is_leaf(const esp_search *search, const esp_search_node *node);
bool esp_search_is_over(const esp_search *search);
static inline double esp_search_mean(const esp_search_node *n) {
    return n->sum / (double)n->visits;
}
static inline double esp_search_q(const esp_search *search, const esp_search_node *child) {
    return child->reward + search->config->discount * esp_search_mean(child);
}
/* -1 for a futile child, which so comes after all others. */
static inline int64_t esp_search_visits(const esp_search_node *node, size_t action) {
    const esp_search_node *child = node->children[action];
    return !child ? 0 : child->futile ? -1 : child->visits;
}
/* Each action's selection score. Gives the best one. `scores` is optional. */
size_t esp_search_select(const esp_search *search, const esp_search_node *node, double *scores);
/* The most visited action; of those, the likeliest. */
size_t esp_search_favourite(const esp_search_node *node);
/* The child of `from` that leads to `to`, or NULL if none does. */
esp_search_node *esp_search_toward(const esp_search_node *from, esp_search_node *to);

/* For training: mixes Dirichlet noise into the root's priors, and gives each action's share of
 * visits^(1 / temperature). */
esp_status esp_search_add_noise(esp_search *search, double share, double concentration,
                                esp_rng *rng, esp_error *err);
void esp_search_shares(const esp_search_node *node, double temperature, double *out);

/* beam.c */

/* The policy's entropy as a share of the most that it could be, and the returns' deviation. */
double esp_search_entropy(const esp_search_node *node);
double esp_search_spread(const esp_search_node *node);
/* Of the path from the root. `in_beam` adds the bonus for spread. */
double esp_search_path_score(const esp_search *search, const esp_search_node *last, bool in_beam);
esp_status esp_search_beam(esp_search *search, esp_search_node **best, esp_error *err);
