/* A world model learns from its own games, as in MuZero (Schrittwieser et al. 2020). A step plays
 * games by search, and then learns from a prioritized replay of their positions, with the targets
 *   policy = the shares of the root's visits      value = sum_{j<n} gamma^j r_j + gamma^n V_search
 * L is the weighted sum of the nine losses of unroll.h. In the first steps an expert may play. */
#include "methods/methods.h"
#include "methods/world/replay.h"
#include "methods/world/self_play.h"
#include "train/ranks.h"
#include "train/rollouts.h"

#include <inttypes.h>

enum { USUAL_SOLVER_STEPS = 50 };

typedef struct {
    esp_self_play self_play;
    esp_unroller unroller;
    double exploration; /* its weight at the start */
    esp_games *games;
    esp_unroll_start *excerpts;
    size_t *slots;   /* that they were drawn from */
    esp_rng rng;     /* of the step's updates */
    int64_t unswept; /* moves */
    bool collapsed;
} world_learner;

static esp_status settle(esp_options *options, esp_speaker *learner, esp_error *err) {
    const esp_agent_config *agent = esp_options_get(options, &esp_agent_options);
    (void)learner;
    if (agent->strategy && strcmp(agent->strategy, esp_strategy_mcts.name) != 0)
        return esp_fail(err, ESP_ERR_INPUT, "a world model plays by search; leave out --strategy");
    return esp_options_prefer(options, "strategy", esp_strategy_mcts.name, err);
}

static esp_status perceive(void *featurizer, esp_arena *arena, const esp_str *descriptors,
                           size_t count, bool of_actions, esp_percept **out, esp_error *err) {
    return esp_featurizer_perceive(featurizer, arena, descriptors, count, of_actions, false, out,
                                   err);
}

static esp_status settle_solver(const esp_trainer *t, esp_self_play_config *c, esp_error *err) {
    const esp_status status =
        c->solver_steps ? esp_self_play_try_solver(t->agent.env, err) : ESP_OK;
    if (c->solver_steps < 0 && (!status || status == ESP_ERR_UNSUPPORTED)) {
        const int64_t half = t->config->steps ? (t->config->steps + 1) / 2 : INT64_MAX;
        c->solver_steps = status ? 0 : ESP_MIN(half, USUAL_SOLVER_STEPS);
        return ESP_OK;
    }
    ESP_TRY_AT(status, err, "the expert cannot play, so give --world.solver-steps 0");
    return ESP_OK;
}

static esp_status start(esp_trainer *t, void **state, esp_error *err) {
    esp_self_play_config *c = esp_options_get(t->options, &esp_self_play_options);
    world_learner *w;
    ESP_ALLOC(t->arena, w, 1);
    *state = w;
    w->self_play = (esp_self_play){*t->agent.lookahead, c};
    esp_wm *model = w->self_play.lookahead.model;
    w->unroller =
        (esp_unroller){model, .perceive = perceive, .context = w->self_play.lookahead.featurizer};
    ESP_TRY(esp_losses_resolve(esp_options_get(t->options, &esp_losses_options),
                               &w->unroller.config, err));
    w->exploration = w->unroller.config.exploration;
    ESP_TRY(settle_solver(t, c, err));
    for (const char *const *key =
             (const char *const[]){"latent", "search.algorithm", "search.budget", NULL};
         *key; key++)
        if (!t->eval_env && esp_options_given_now(t->options, *key))
            esp_warn(t->monitor, "--%s is only for validation, since self-play is simulated MCTS",
                     *key);
    ESP_TRY(esp_tape_new(t->arena, model->params.dev, &w->unroller.tape, err));
    ESP_TRY(esp_games_new(t->arena, (size_t)c->replay, c->priority, &w->games, err));
    ESP_ALLOC(t->arena, w->excerpts, c->positions);
    ESP_ALLOC(t->arena, w->slots, c->positions);
    ESP_TRY(esp_lookahead_hash(t->agent.lookahead, t->partners, err));
    t->product = ESP_WM_NAME;
    return esp_trainer_add_group(t, ESP_WM_NAME, &model->params,
                                 esp_options_get(t->options, &esp_optimizer_options), "--lr", err);
}

/* Once the store has turned over, texts that were not read meanwhile are in none of its games. */
static esp_status sweep(world_learner *w, int64_t moves, esp_error *err) {
    w->unswept += moves;
    if (w->unswept < w->self_play.config->replay) return ESP_OK;
    w->unswept = 0;
    return esp_featurizer_sweep(w->self_play.lookahead.featurizer, err);
}

static esp_status gather(esp_trainer *t, void *state, esp_batch *log, esp_error *err) {
    world_learner *w = state;
    const esp_self_play_config *c = w->self_play.config;
    esp_agent agent = t->agent;
    esp_rollouts r;
    esp_tally tally = {0};
    agent.lookahead = &w->self_play.lookahead;
    agent.strategy =
        t->step < c->solver_steps ? &esp_strategy_solver_play : &esp_strategy_self_play;
    ESP_TRY(esp_rollouts_draw(t, log->arena, 1, &r, err));
    ESP_TRY(esp_agent_play(&agent, log->arena, r.episodes, r.count, (esp_play_hooks){0}, err));
    for (size_t i = 0; i < r.count; i++) esp_tally_add(&tally, &r.episodes[i]);
    ESP_TRY(esp_tally_check(&tally, err));
    w->rng = r.rng;

    t->mid_step = true; /* the store is about to change */
    for (const esp_episode *e = r.episodes; e < r.episodes + r.count; e++) {
        esp_trainer_log_episode(t, e);
        if (e->game.len) ESP_TRY(esp_games_add(w->games, (const esp_game *)e->game.ptr, err));
    }
    esp_rollouts_report(t, &tally, esp_tally_mean(&tally, tally.reward), log);
    *esp_batch_metric(log, "moves") = (double)tally.turns;
    *esp_batch_metric(log, "simulated_steps") = (double)tally.simulated;
    t->rounds = (int64_t)ceil((double)tally.turns / c->moves_per_update);
    return sweep(w, tally.turns, err);
}

static esp_status learn(esp_trainer *t, void *state, esp_batch *log, double *loss, esp_error *err) {
    world_learner *w = state;
    const esp_self_play_config *c = w->self_play.config;
    esp_priorities *priorities = &w->games->priorities;
    const size_t count = (size_t)c->positions;
    const double done = (double)t->step / (double)esp_trainer_last_step(t);
    esp_unrolled unrolled;
    for (size_t i = 0; i < count; i++) {
        const size_t slot = w->slots[i] = esp_priority_draw(priorities, i, count, &w->rng);
        w->excerpts[i] = (esp_unroll_start){
            w->games->slots[slot].game, w->games->slots[slot].move,
            esp_priority_weight(priorities, slot, c->correction + (1 - c->correction) * done)};
    }
    w->unroller.config.exploration = w->exploration * (1 - done);
    ESP_TRY(esp_unroll(&w->unroller, w->excerpts, count, esp_rng_named(w->rng, "noise"), &unrolled,
                       err));
    esp_backward_once(t->world, w->unroller.tape);
    for (size_t i = 0; i < count; i++)
        esp_priority_update(priorities, w->slots[i], w->excerpts[i].error);
    esp_unrolled_log(&unrolled, log);
    *loss = unrolled.total;
    return ESP_OK;
}

static esp_status stepped(esp_trainer *t, void *state, esp_batch *log, esp_error *err) {
    (void)err;
    esp_warn_of_collapse(log, t->step + 1, t->monitor, &((world_learner *)state)->collapsed);
    return ESP_OK;
}

static esp_status describe(const void *state, const char *folder, esp_error *err) {
    return esp_wm_card_write(&((const world_learner *)state)->self_play.lookahead, folder, err);
}

static esp_status write_games(const void *state, const char *folder, esp_error *err) {
    return esp_games_write(((const world_learner *)state)->games, folder, err);
}

static esp_status read_games(void *state, const char *folder, esp_error *err) {
    return esp_games_read(((world_learner *)state)->games, folder, err);
}

const esp_method esp_method_world_model = {
    .name = "world-model",
    .help = "Small networks that guide a tree search, learned by self-play. A --model is only "
            "their frozen encoder.",
    .options = (const esp_option_group *const[]){&esp_lookahead_options, &esp_search_options,
                                                 &esp_self_play_options, &esp_losses_options, NULL},
    .defaults = (const char *const[]){"world_model", ESP_UNTRAINED, "lr", "1e-3", "weight_decay",
                                      "0.01", "batch_size", "64", NULL},
    .settle = settle,
    .start = start,
    .gather = gather,
    .networks = &(const esp_networks){true, learn, describe, write_games, read_games},
    .stepped = stepped,
};
