/* The training loop, and what a method gives it. */
#pragma once

#include "agent/evaluate.h"
#include "data/records.h"
#include "model/optimizer.h"
#include "role/role_set.h"
#include "train/collapse.h"
#include "train/learner.h"
#include "train/run.h"

typedef struct {
    const char *method, *data, *out;
    bool resume;
    int64_t seed, steps, epochs, sampled_tokens, batch_size, updates;
    double importance_cap;
    bool shuffle;
    int overlong;
    int64_t micro_batch_tokens;
    int64_t save_every, keep_checkpoints, episodes_every;
    int64_t eval_every, eval_episodes;
    const char *eval_env, *eval_data;
    double eval_temperature;
} esp_train_config;
enum { ESP_OVERLONG_REFUSE, ESP_OVERLONG_TRUNCATE };
extern const esp_option_group esp_train_options;

typedef struct esp_trainer esp_trainer;

/* For a method whose own networks learn. The run's model, if it has one, stays as it is. The
 * method's `start` adds their groups and names the `product`, and its `gather` sets `rounds`. */
typedef struct {
    bool model_is_optional;
    /* Adds one update's gradients, which are summed over the ranks. The loss and the figures that
     * it adds to `log` are those of all ranks. */
    esp_status (*learn)(esp_trainer *trainer, void *state, esp_batch *log, double *loss,
                        esp_error *err);
    /* Writes what makes a folder with the groups' weights a model. Checkpoints get that too. */
    esp_status (*describe)(const void *state, const char *folder, esp_error *err);
    /* Optional. The files of a checkpoint, for state that is too large for `save`. */
    esp_status (*write)(const void *state, const char *folder, esp_error *err);
    esp_status (*read)(void *state, const char *folder, esp_error *err);
    bool model_writes; /* text for the method, with or without a chat template */
} esp_networks;

/* A method says where a batch comes from, what each token weighs, and what the loss is. It learns
 * either from records, with `read`, or from whatever `gather` grows or finds.
 *
 * Among several ranks, each runs `read`, `gather` and `weigh` on the whole batch, and so keeps the
 * same state. `loss` sees only the rank's own items, which alone have logp and logp_ref, and what
 * it adds to any group's gradients and to metrics is summed over the ranks. */
typedef struct {
    const char *name, *help;
    const esp_option_group *const *options; /* ends with NULL */
    const char *const *defaults;            /* its own: key, value, ..., NULL; optional */
    bool takes_subtasks; /* --data and --eval-data may name some, though it gathers */
    bool for_teams;      /* each role of a team's task may learn */
    bool takes_pairs;    /* with `open`: from --data, or else from --env */
    bool either_source;  /* the same, of text; its model writes either way */
    bool also_plays;     /* with `open`: it needs --env beside --data */

    /* Optional. Before anything is opened: says who learns, and sets the defaults that follow. */
    esp_status (*settle)(esp_options *options, esp_speaker *learner, esp_error *err);
    /* Optional. Makes the state that the rest are given. */
    esp_status (*start)(esp_trainer *trainer, void **state, esp_error *err);
    /* For one that gathers from --data, which its `start` loaded: checks it, adds it to the hash,
     * and sets the trainer's `tasks`. `validate` then gives the loss on --eval-data. */
    esp_status (*open)(esp_trainer *trainer, void *state, esp_hash *hash, esp_error *err);
    esp_status (*validate)(esp_trainer *trainer, void *state, double *loss, esp_error *err);
    esp_status (*read)(esp_trainer *trainer, json_object *record, esp_batch *batch, esp_error *err);
    esp_status (*gather)(esp_trainer *trainer, void *state, esp_batch *batch, esp_error *err);
    /* Sets the weights and advantages of a sealed batch. */
    esp_status (*weigh)(void *state, esp_batch *batch, esp_error *err);
    esp_loss_fn *loss;
    const esp_networks *networks; /* in place of those two */
    /* Optional. After each optimiser update. */
    void (*updated)(void *state);
    /* Optional. After the step's last one. */
    esp_status (*stepped)(esp_trainer *trainer, void *state, esp_batch *batch, esp_error *err);
    /* Optional, for one that decides the run's length: the steps still to come, at a guess, and 0
     * only at the end. --steps may end it sooner. */
    int64_t (*steps_left)(const void *state);
    /* Optional. The members of a JSON object, kept in each checkpoint. */
    void (*save)(const void *state, esp_buf *out);
    esp_status (*load)(void *state, const json_object *saved, esp_error *err);
} esp_method;

/* For a method whose groups take turns. All zeros follows the run. */
typedef struct {
    bool resting;
    int64_t step, steps; /* of the schedule */
} esp_pace;

/* Parameters with an optimiser of their own. Those of the role that learns are the first. */
typedef struct {
    const char *name, *rate_flag;
    esp_optimizer optimizer;
    const char *norm_name; /* in the log */
    int64_t
        idle_steps; /* the first ones, in which it stays as it is; its schedule starts after them */
    esp_pace pace;
    const esp_lm
        *player; /* a role's model, which checkpoints keep whole in a folder of this name */
} esp_group;

/* Parameters that are kept as NAME.safetensors. */
typedef struct {
    const char *name;
    esp_params *params;
} esp_named_params;

/* A further model that learns, such as a critic. Its result is the run's folder of that name. */
typedef struct {
    const char *name;
    const esp_lm *lm;
} esp_companion;

/* What one of those is to learn in a step: a sealed and weighed batch, with the step's tasks. */
typedef struct {
    const char *name; /* of its loss in the log */
    size_t group;     /* that has its model's weights */
    esp_policy policy;
    esp_batch *batch;
    esp_loss_fn *loss;
    const void *state;
} esp_objective;

struct esp_trainer {
    /* Set by the caller. */
    esp_arena *arena;
    const esp_options *options; /* resolved values are written back, for config.yaml */
    const esp_method *method;
    esp_lm *lm;        /* of the agent's traced role; networks may have none */
    esp_agent agent;   /* with an environment if the method gathers */
    esp_env *eval_env; /* optional */
    const esp_monitor *monitor;
    esp_world *world; /* optional; the agent's too */

    /* Set by a method's `start`: the loop then fills each batch's logp_ref. */
    bool wants_reference;
    esp_subtasks subtasks, eval_subtasks; /* and how to play these; the loop opens their records */
    int64_t mini_batches;
    bool logs_trees;
    ESP_VEC(esp_named_params) extra_params; /* have no optimiser, and are in each checkpoint */
    ESP_VEC(esp_named_params) results;      /* are in the run's folder, beside the model */
    const char *product; /* optional: the folder that the run is for, if not the model's */
    /* Added by its `gather` or `weigh`, for that step. */
    int64_t rounds; /* of `learn`, in each of --updates */
    ESP_VEC(esp_objective) objectives;
    bool wants_checkpoint; /* after it, whatever --save-every says */
    esp_hash *partners; /* its `start` adds the further frozen roles that decide what is learned */

    esp_train_config *config;
    void *state;
    const esp_records *records, *eval_records;
    bool learns_test_split; /* and has warned of it */
    int64_t tasks;          /* or records; 0 if there is no end to them */
    esp_policy reference;
    esp_learner learner;
    esp_demand demand; /* on the room: of the largest batch of records, or of the last episodes */
    uint64_t episode_bytes; /* what the last ones took outside it */
    uint64_t announced;     /* the last estimate of memory that the user was given */
    ESP_VEC(esp_group) groups;
    ESP_VEC(esp_companion) companions;
    esp_shards *shards;
    esp_run_folder *run;
    int64_t step;    /* the last one finished */
    int64_t draws;   /* batches of tasks taken so far */
    int64_t sampled; /* tokens, in the steps finished */
    int64_t saved_step, skipped_updates;
    esp_buf marked;          /* the counters and the method's state at the end of that step */
    bool mid_step;           /* the weights have changed since */
    esp_buf episodes, trees; /* the step's lines for the logs */
    esp_collapse_watch collapse;
};

static inline esp_role *esp_trainer_role(esp_trainer *t) {
    return esp_agent_role(&t->agent, t->agent.traced);
}

/* For loading further roles beside the run's model. */
static inline esp_role_set esp_role_set_of(const esp_trainer *t) {
    const esp_machine_config *machine = esp_options_get(t->options, &esp_machine_options);
    return (esp_role_set){t->arena, *machine, t->monitor, t->lm};
}

/* The run's random stream for that purpose. */
static inline esp_rng esp_trainer_rng(const esp_trainer *t, const char *purpose) {
    return esp_rng_named(esp_rng_seed((uint64_t)t->config->seed), purpose);
}
static inline bool esp_trainer_plays(const esp_trainer *t) { return t->agent.env; }

static inline bool esp_group_learns(const esp_trainer *t, const esp_group *group) {
    return t->step >= group->idle_steps && !group->pace.resting;
}

/* Whether the step under way is one whose episodes and trees are logged. */
static inline bool esp_trainer_logs_play(const esp_trainer *t) {
    return t->step % t->config->episodes_every == 0;
}

static inline void esp_trainer_log_episode(esp_trainer *t, const esp_episode *e) {
    if (esp_trainer_logs_play(t)) esp_episode_log(e, &t->agent, t->step + 1, &t->episodes);
}

/* The run's length. Under --sampled-tokens it is a forecast, until they are used up. */
int64_t esp_trainer_last_step(const esp_trainer *trainer);

/* For a method's `start`: has the loop update and checkpoint further parameters, such as a head. */
esp_status esp_trainer_add_group(esp_trainer *trainer, const char *name, esp_params *params,
                                 const esp_optimizer_config *config, const char *rate_flag,
                                 esp_error *err);
/* The same for a model that was opened beside the first. */
esp_status esp_trainer_add_model(esp_trainer *trainer, const char *name, const esp_lm *lm,
                                 const esp_optimizer_config *config, const char *rate_flag,
                                 esp_error *err);

/* For the `start` of a method that credits turns, among which a planner's replies have no place. */
esp_status esp_trainer_refuse_plans(const esp_trainer *trainer, esp_error *err);

/* Item `position` of endless passes over `count` tasks or records, each in its own order, which
 * `order` decides. With the count 0 there is no end to them. */
int64_t esp_trainer_nth(const esp_trainer *trainer, const char *order, int64_t count,
                        int64_t position);
/* The next batch of task or record numbers. Each epoch has its own order and may end on a short
 * batch. `rng` is that batch's stream. */
typedef ESP_VEC(int64_t) esp_indices;
esp_status esp_trainer_draw(esp_trainer *trainer, esp_arena *arena, esp_indices *out, esp_rng *rng,
                            esp_error *err);
/* For a method's `read`: checks a record's trace against the context, and adds it. */
esp_status esp_trainer_add_record(const esp_trainer *trainer, esp_trace *trace, esp_joining joining,
                                  esp_batch *batch, esp_error *err);

/* Trains to the last step, and writes the result. An interruption saves first. `summary` gets a
 * JSON object. */
esp_status esp_train(esp_trainer *trainer, esp_buf *summary, esp_error *err);
