#include "train/trainer.h"

#include "train/checkpoint.h"
#include "train/feed.h"
#include "train/forecast.h"
#include "train/importance.h"
#include "train/ranks.h"

#include <inttypes.h>
#include <math.h>

enum { MOST_SKIPPED_UPDATES = 5 /* in a row */ };

esp_status esp_trainer_add_group(esp_trainer *t, const char *name, esp_params *params,
                                 const esp_optimizer_config *config, esp_error *err) {
    esp_group group = {name};
    if (params != t->lm->trained) ESP_TRY(esp_budget_afford(&t->lm->budget, params, err));
    params->shards = t->shards;
    ESP_TRY(esp_optimizer_new(t->arena, params, config, &group.optimizer, err));
    ESP_PUSH(t->arena, t->groups, group);
    return ESP_OK;
}

/* A run stores one size, so it is the one that fits on every rank. */
static esp_status settle_tree_size(esp_trainer *t, esp_error *err) {
    int64_t *least = &t->config->micro_batch_tokens;
    esp_str mine = {(const char *)&t->learner.tree_tokens, sizeof *least}, *all;
    ESP_TRY(esp_world_share(t->world, t->arena, mine, &all, err));
    *least = t->learner.tree_tokens;
    for (int r = 0; r < esp_ranks(t->world); r++)
        *least = ESP_MIN(*least, *(const int64_t *)all[r].ptr);
    t->learner.tree_tokens = *least;
    return ESP_OK;
}

static esp_status start_learner(esp_trainer *t, esp_error *err) {
    esp_lm *lm = t->lm;
    ESP_TRY(esp_shards_open(t->arena, t->world, lm->dev, t->monitor, &t->shards, err));
    ESP_TRY(esp_trainer_add_group(t, esp_speaker_name(t->agent.traced), lm->trained,
                                  esp_options_get(t->options, &esp_optimizer_options), err));
    if (t->method->start) ESP_TRY(t->method->start(t, &t->state, err));
    if (t->wants_reference) ESP_TRY(esp_lm_reference(lm, &t->reference, err));
    ESP_TRY(esp_feed_load(t, err));
    ESP_TRY(
        esp_learner_new(t->arena, lm, t->config->micro_batch_tokens, t->monitor, &t->learner, err));
    return settle_tree_size(t, err);
}

/* An endpoint counts by its model's name alone, so that a resumed run may find it elsewhere. */
static esp_status identify_partner(esp_trainer *t, const char **out, esp_error *err) {
    const esp_role *role =
        esp_agent_role(&t->agent, t->agent.traced == ESP_ACTOR ? ESP_THINKER : ESP_ACTOR);
    const char *name;
    esp_hash *hash;
    if (!esp_role_is_cast(role)) return ESP_OK;
    ESP_TRY(esp_role_identify(role, t->monitor, t->arena, &name, err));
    ESP_TRY(esp_hash_new(t->arena, ESP_SHA256, &hash, err));
    esp_hash_add(hash, esp_cstr(role->endpoint ? strchr(name, '#') : name));
    const esp_digest digest = esp_hash_finish(hash);
    ESP_NEED(*out = esp_strdup(t->arena, esp_cstr(digest.hex)));
    return esp_world_match(t->world, esp_cstr(*out), "the frozen role's model", ESP_SAME_FILES,
                           err);
}

/* Nothing is written until every input has been checked. */
static esp_status start(esp_trainer *t, esp_error *err) {
    esp_digest model, data;
    t->config = esp_options_get(t->options, &esp_train_options);
    ESP_TRY(start_learner(t, err));
    ESP_TRY(esp_feed_open(t, &data, err));
    ESP_TRY(esp_lm_fingerprint(t->lm, t->monitor, &model, err));
    ESP_TRY(esp_world_match(t->world, esp_cstr(model.hex), "the model", ESP_SAME_FILES, err));
    esp_run_inputs inputs = {model.hex, data.hex};
    if (t->agent.traced != ESP_ACTOR) inputs.role = esp_speaker_name(t->agent.traced);
    ESP_TRY(identify_partner(t, &inputs.partner, err));
    ESP_TRY(esp_run_open(t->arena, t->config->out, !esp_rank(t->world), inputs, &t->run, err));
    ESP_TRY(esp_checkpoint_restore(t, err));
    ESP_TRY(esp_checkpoint_mark(t, err));
    if (t->step > t->config->steps)
        return esp_fail(err, ESP_ERR_INPUT,
                        "%s has made %" PRId64 " steps already; ask for at least as many",
                        t->config->out, t->step);
    ESP_TRY(esp_world_wait(t->world, err));
    ESP_TRY(esp_run_begin(t->run, t->options, inputs, err));
    esp_note(t->monitor, "%s: training %.3g million of the weights, on %s with %d thread%s",
             t->method->name, (double)esp_params_count(t->lm->trained) / 1e6, t->lm->dev->name,
             t->lm->dev->threads, t->lm->dev->threads == 1 ? "" : "s");
    if (t->world)
        esp_note(t->monitor,
                 "%d ranks share each step and the optimiser; threads and memory are rank 0's",
                 esp_ranks(t->world));
    esp_forecast_start(t);
    if (t->step) esp_note(t->monitor, "resuming after step %" PRId64, t->step);
    return ESP_OK;
}

typedef struct {
    const esp_trainer *trainer;
    esp_importance *importance; /* only while the weights are those that sampled */
} objective;

static double corrected_loss(const void *state, esp_batch *batch, size_t begin, size_t end) {
    const objective *o = state;
    if (o->importance)
        esp_importance_correct(batch, begin, end, o->trainer->config->importance_cap,
                               o->importance);
    return o->trainer->method->loss(o->trainer->state, batch, begin, end);
}

static esp_status update(esp_trainer *t, esp_batch *batch, esp_importance *importance,
                         esp_error *err) {
    const int64_t step = t->step + 1;
    double loss;
    esp_metrics_split(batch, t->world);
    ESP_TRY(esp_learner_learn(&t->learner, t->lm->policy, batch, corrected_loss,
                              &(objective){t, importance}, &loss, err));
    ESP_TRY(esp_metrics_join(batch, t->world, err));
    ESP_TRY(esp_world_sum(t->world, &loss, 1, err));
    if (!isfinite(loss))
        return esp_fail(err, ESP_ERR_NUMERIC,
                        "the loss of step %" PRId64 " is not finite; the checkpoints are unharmed. "
                        "Start again with a lower --lr, or check the model's weights",
                        step);
    *esp_batch_metric(batch, "loss") += loss;
    t->mid_step = true;
    t->learner.monitor = NULL; /* only a whole step can be saved */
    bool skipped = false;
    for (size_t i = 0; i < t->groups.len; i++) {
        esp_optimizer *o = &t->groups.items[i].optimizer;
        double rate = esp_learning_rate(o->config, step, t->config->steps), norm;
        ESP_TRY(esp_optimizer_step(o, rate, &norm, err));
        skipped |= !isfinite(norm);
        if (!isfinite(norm))
            esp_warn(t->monitor,
                     "step %" PRId64 " left the %s as it was: its gradient is not finite", step,
                     t->groups.items[i].name);
        if (i) continue;
        *esp_batch_metric(batch, "grad_norm") += norm;
        *esp_batch_metric(batch, "lr") += rate;
    }
    t->skipped_updates = skipped ? t->skipped_updates + 1 : 0;
    if (t->skipped_updates == MOST_SKIPPED_UPDATES)
        return esp_fail(
            err, ESP_ERR_NUMERIC,
            "%d gradients in a row were not finite; the checkpoints are unharmed. Start "
            "again with a lower --lr",
            MOST_SKIPPED_UPDATES);
    return esp_device_check(t->lm->dev, err);
}

/* The figures that updates add to are the means over them. */
static esp_status learn(esp_trainer *t, esp_batch *batch, esp_error *err) {
    size_t first = batch->metric_count;
    t->learner.tokens_computed = 0;
    esp_importance sums = {0};
    for (int64_t i = 0; i < t->config->updates; i++)
        ESP_TRY(update(t, batch, i ? NULL : &sums, err));
    double all[] = {(double)t->learner.tokens_computed, sums.tokens, sums.gap, sums.capped};
    ESP_TRY(esp_world_sum(t->world, all, ESP_COUNT(all), err));
    *esp_batch_metric(batch, "tokens_computed") = all[0];
    for (size_t i = first; i < batch->metric_count; i++)
        batch->metrics[i].value /= (double)t->config->updates;
    *esp_batch_metric(batch, "tokens_trained") = (double)batch->tokens;
    if (t->records) return ESP_OK;
    *esp_batch_metric(batch, "logp_gap") = all[2] / ESP_MAX(all[1], 1);
    *esp_batch_metric(batch, "importance_capped") = all[3] / ESP_MAX(all[1], 1);
    return ESP_OK;
}

static void put_metrics(esp_buf *out, const char *key, int64_t step, const esp_batch *batch) {
    esp_put_open(out, key, '{');
    esp_put_int(out, "step", step);
    for (size_t i = 0; i < batch->metric_count; i++)
        esp_put_real(out, batch->metrics[i].name, batch->metrics[i].value);
    esp_put_close(out, '}');
}

static void describe(const esp_batch *batch, const char *const *names, esp_buf *out) {
    for (; *names; names++)
        for (const esp_metric *m = batch->metrics; m < batch->metrics + batch->metric_count; m++)
            if (!strcmp(m->name, *names))
                esp_buf_printf(out, "%s%s %.3f", out->len ? ", " : "", m->name, m->value);
}

static esp_status record_step(esp_trainer *t, const esp_batch *batch, esp_error *err) {
    esp_buf line = {batch->arena}, detail = {batch->arena}, validation = {batch->arena};
    put_metrics(&line, NULL, t->step, batch);
    esp_buf_char(&line, '\n');
    ESP_TRY(esp_run_log(t->run, ESP_LOG_EPISODES, &t->episodes, err));
    ESP_TRY(esp_run_log(t->run, ESP_LOG_METRICS, &line, err));
    describe(batch,
             (const char *[]){"eval_loss", "eval_solved", "eval_success", "eval_score", NULL},
             &validation);
    if (validation.len)
        esp_note(t->monitor, "step %" PRId64 ": %.*s", t->step, ESP_STR_ARG(validation));
    describe(batch,
             (const char *[]){t->records ? "loss" : "reward",
                              t->agent.traced == ESP_ACTOR ? "success" : "solved", NULL},
             &detail);
    esp_str text;
    ESP_TRY(esp_buf_finish(&detail, &text, err));
    esp_report(t->monitor, (esp_progress){"train", "steps", t->step, t->config->steps, text.ptr});
    return ESP_OK;
}

static bool is_due(const esp_trainer *t, int64_t every) {
    return t->step == t->config->steps || (every && t->step % every == 0);
}

static esp_status take_step(esp_trainer *t, esp_batch *batch, esp_error *err) {
    const double began = esp_now();
    t->episodes = (esp_buf){batch->arena};
    ESP_TRY(esp_check_stop(t->monitor, err));
    ESP_TRY(esp_feed_next(t, batch, err));
    *esp_batch_metric(batch, "gather_seconds") = esp_now() - began;
    ESP_TRY(learn(t, batch, err));
    t->step++;
    t->learner.monitor = t->monitor;
    *esp_batch_metric(batch, "seconds") = esp_now() - began;
    esp_error validation;
    esp_status status = ESP_OK;
    if (is_due(t, t->config->eval_every)) {
        ESP_TRY(esp_world_wait(t->world, err));
        status = esp_world_settle(t->world, esp_feed_validate(t, batch, &validation), &validation);
    }
    ESP_TRY(record_step(t, batch, err));
    ESP_TRY(esp_checkpoint_mark(t, err));
    if (is_due(t, t->config->save_every)) ESP_TRY(esp_checkpoint_save(t, err));
    if (status) *err = validation;
    return status;
}

static esp_status save_and_publish(esp_trainer *t, esp_error *err) {
    ESP_TRY(esp_checkpoint_save(t, err));
    return esp_checkpoint_publish(t, err);
}

/* Keeps what was learned before a failure, and says so in its message. Weights that have diverged
 * would only push a good checkpoint out. */
static esp_status rescue(esp_trainer *t, esp_status status, esp_error *err) {
    esp_error second;
    double unsound = !t->step || t->mid_step || status == ESP_ERR_NUMERIC; /* on any rank */
    if (esp_world_sum(t->world, &unsound, 1, &second) || unsound > 0) return status;
    if (esp_world_settle(t->world, save_and_publish(t, &second), &second))
        return esp_fail(err, status, "%.500s\nsaving failed: %.500s", err->message, second.message);
    return esp_fail(err, status, "%.900s\nstep %" PRId64 " is saved; --resume goes on from there",
                    err->message, t->step);
}

esp_status esp_train(esp_trainer *t, esp_buf *summary, esp_error *err) {
    const double began = esp_now();
    esp_arena *arena;
    ESP_TRY(start(t, err));
    ESP_TRY(esp_arena_child(t->arena, &arena, err));
    esp_report(t->monitor, (esp_progress){"train", "steps", t->step, t->config->steps});
    esp_batch batch = {arena};
    ESP_TRY(esp_world_wait(t->world, err));
    while (t->step < t->config->steps) {
        esp_arena_clear(arena);
        batch = (esp_batch){arena};
        esp_status status = esp_world_settle(t->world, take_step(t, &batch, err), err);
        if (status) return rescue(t, status, err);
    }
    ESP_TRY(esp_checkpoint_publish(t, err));
    ESP_TRY(esp_run_finish(t->run, err));
    double computed = (double)esp_engine_rows_computed(t->agent.engine);
    ESP_TRY(esp_world_sum(t->world, &computed, 1, err));
    esp_put_open(summary, NULL, '{');
    esp_put_text(summary, "method", t->method->name);
    esp_put_text(summary, "out", t->config->out);
    esp_put_int(summary, "steps", t->step);
    esp_put_real(summary, "seconds", esp_now() - began);
    esp_put_int(summary, "sampler_tokens_computed", (int64_t)computed);
    put_metrics(summary, "last", t->step, &batch);
    esp_put_close(summary, '}');
    return ESP_OK;
}
