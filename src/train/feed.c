#include "train/feed.h"

#include "role/record.h"
#include "train/memory_forecast.h"
#include "train/ranks.h"

enum { USUAL_STEPS = 100 };

int64_t esp_trainer_nth(const esp_trainer *t, const char *order, int64_t count, int64_t position) {
    const esp_train_config *c = t->config;
    /* Each seed starts elsewhere, so that runs with different seeds see different tasks. */
    if (!count) return c->seed % 1021 * 1000003 + position;
    const esp_rng rng = esp_rng_fork(esp_trainer_rng(t, order), (uint64_t)(position / count));
    return c->shuffle ? (int64_t)esp_rng_permute(rng, position % count, count) : position % count;
}

esp_status esp_trainer_draw(esp_trainer *t, esp_arena *arena, esp_indices *out, esp_rng *rng,
                            esp_error *err) {
    const int64_t draw = t->draws++, size = t->config->batch_size;
    int64_t first = draw * size, count = size;
    *out = (esp_indices){0};
    *rng = esp_rng_fork(esp_trainer_rng(t, "batch"), (uint64_t)draw);
    if (t->tasks) {
        const int64_t per_epoch = esp_ceil_div(t->tasks, size), within = draw % per_epoch * size;
        first = draw / per_epoch * t->tasks + within;
        count = ESP_MIN(size, t->tasks - within);
    }
    for (int64_t i = 0; i < count; i++)
        ESP_PUSH(arena, *out, esp_trainer_nth(t, "order", t->tasks, first + i));
    return ESP_OK;
}

esp_status esp_trainer_add_record(const esp_trainer *t, esp_trace *trace, esp_joining joining,
                                  esp_batch *batch, esp_error *err) {
    for (size_t i = 0; t->config->overlong == ESP_OVERLONG_REFUSE && i < trace->branches.len; i++)
        ESP_TRY(esp_check_context(trace->branches.items[i].ids.len, t->lm->context,
                                  "use --overlong truncate", err));
    esp_trace_truncate(trace, (size_t)t->lm->context);
    if (!trace->written)
        return esp_fail(err, ESP_ERR_INPUT,
                        "the record has no token to learn within the context; give it an assistant "
                        "message or more text, or remove it");
    return esp_batch_add(batch, trace, joining, err);
}

static esp_status read_record(esp_trainer *t, const void *records, size_t index, esp_batch *batch,
                              esp_error *err) {
    json_object *record;
    ESP_TRY(esp_records_get(records, index, batch->arena, &record, err));
    if (records == t->records && !t->learns_test_split && esp_record_is_test(record)) {
        esp_error said;
        t->learns_test_split = true;
        esp_error_set(&said, "a record of the test split is learned too; remove those, or scores "
                             "on it will flatter");
        esp_records_blame(records, index, ESP_ERR_INPUT, &said);
        esp_warn(t->monitor, "%s", said.message);
    }
    return esp_records_blame(records, index, t->method->read(t, record, batch, err), err);
}

static esp_status blame_record(const void *records, size_t index, esp_status status,
                               esp_error *err) {
    return esp_records_blame(records, index, status, err);
}

static esp_dataset dataset_of(const esp_records *records) {
    return (esp_dataset){records, esp_records_count(records), read_record, blame_record};
}

static esp_status check(esp_arena *scratch, esp_trainer *t, const char *path, esp_dataset dataset,
                        bool learned, esp_error *err) {
    const esp_part own = esp_world_part(t->world, esp_rank(t->world), (int64_t)dataset.count);
    esp_progress progress = {"check", "records", 0, own.count};
    double tokens = 0;
    while (progress.done < progress.total) {
        esp_batch batch = {scratch};
        for (int64_t i = 0; i < t->config->batch_size && progress.done < progress.total; i++) {
            const size_t index = (size_t)(own.first + progress.done++), first = batch.items.len;
            ESP_TRY(esp_check_stop(t->monitor, err));
            ESP_TRY(dataset.read(t, dataset.context, index, &batch, err));
            ESP_TRY(dataset.blame(dataset.context, index,
                                  esp_learner_check(&t->learner, t->lm->policy, &batch, first, err),
                                  err));
            esp_report(t->monitor, progress);
        }
        ESP_TRY(esp_batch_keep_own(&batch, t->world, err));
        if (learned)
            ESP_TRY(esp_learner_demand(&t->learner, t->lm->policy, &batch, &t->demand, err));
        tokens += (double)batch.tokens;
        esp_arena_clear(scratch);
    }
    ESP_TRY(esp_world_sum(t->world, &tokens, 1, err));
    if (tokens == 0) return esp_fail(err, ESP_ERR_INPUT, "%s has nothing to learn from", path);
    return ESP_OK;
}

esp_status esp_feed_check(esp_trainer *t, const char *path, esp_dataset dataset, bool learned,
                          esp_error *err) {
    return ESP_WITH_ARENA(check, t, path, dataset, learned, err);
}

static esp_status settle_steps(esp_trainer *t, esp_error *err) {
    esp_train_config *c = t->config;
    if (c->sampled_tokens && !esp_trainer_plays(t))
        return esp_fail(err, ESP_ERR_INPUT, "%s samples nothing; leave out --sampled-tokens",
                        t->method->name);
    if (c->sampled_tokens && t->method->steps_left)
        return esp_fail(err, ESP_ERR_INPUT, "%s goes by rounds; leave out --sampled-tokens",
                        t->method->name);
    if (c->steps || t->method->steps_left || (c->sampled_tokens && !c->epochs)) return ESP_OK;
    if (c->epochs && !t->tasks)
        return esp_fail(err, ESP_ERR_INPUT, "%s has no end of tasks; give --steps, not --epochs",
                        t->agent.env->spec);
    c->steps = c->epochs || t->records || t->method->open
                   ? ESP_MAX(c->epochs, 1) * esp_ceil_div(t->tasks, c->batch_size)
                   : USUAL_STEPS;
    return ESP_OK;
}

static uint64_t memory_of(const esp_trainer *t, const esp_records *records) {
    return esp_budget_of_host(&t->lm->budget, esp_records_memory(records));
}

static esp_status load_file(esp_trainer *t, const char *path, const esp_records **out,
                            esp_error *err) {
    esp_records *records;
    if (t->world && !strcmp(path, "-"))
        return esp_fail(err, ESP_ERR_INPUT,
                        "only rank 0 has the standard input; give a file of records");
    ESP_TRY(esp_records_open(t->arena, path, t->monitor, &records, err));
    *out = records;
    ESP_TRY_AT(esp_budget_spend(&t->lm->budget, memory_of(t, *out), "the records", NULL, err), err,
               "%s", path);
    return ESP_OK;
}

esp_status esp_feed_load(esp_trainer *t, esp_error *err) {
    if (t->method->open) return ESP_OK;
    const bool offline = t->method->read;
    const esp_records **held_out = offline ? &t->eval_records : &t->eval_subtasks.records;
    if (t->config->data)
        ESP_TRY(load_file(t, t->config->data, offline ? &t->records : &t->subtasks.records, err));
    if (!t->config->eval_data) return ESP_OK;
    ESP_TRY(load_file(t, t->config->eval_data, held_out, err));
    t->lm->budget.incidental += memory_of(t, *held_out);
    return ESP_OK;
}

static esp_status check_subtasks(esp_arena *scratch, const esp_trainer *t,
                                 const esp_subtasks *subtasks, esp_error *err) {
    for (size_t i = 0; subtasks->records && i < esp_records_count(subtasks->records); i++) {
        esp_origin *origin;
        ESP_TRY(esp_check_stop(t->monitor, err));
        ESP_TRY(esp_subtask_read(subtasks, i, scratch, &origin, err));
        if (subtasks == &t->subtasks)
            ESP_TRY(esp_records_blame(subtasks->records, i,
                                      esp_episode_refuse_test(origin->episode, err), err));
        esp_arena_clear(scratch);
    }
    return ESP_OK;
}

static esp_status match_eval_records(esp_arena *scratch, esp_trainer *t, const esp_records *records,
                                     esp_error *err) {
    esp_hash *hash;
    ESP_TRY(esp_hash_new(scratch, ESP_SHA256, &hash, err));
    ESP_TRY(esp_records_hash(records, hash, t->monitor, err));
    const esp_digest digest = esp_hash_finish(hash);
    return esp_world_match(t->world, esp_cstr(digest.hex), "--eval-data", ESP_SAME_FILES, err);
}

esp_status esp_feed_open(esp_trainer *t, esp_digest *digest, esp_error *err) {
    const esp_train_config *c = t->config;
    esp_env *env = t->agent.env;
    esp_hash *hash;
    ESP_TRY(esp_hash_new(t->arena, ESP_SHA256, &hash, err));
    if (t->method->read) {
        ESP_TRY(esp_feed_check(t, c->data, dataset_of(t->records), true, err));
        if (c->eval_data)
            ESP_TRY(esp_feed_check(t, c->eval_data, dataset_of(t->eval_records), false, err));
    } else if (t->method->open) {
        ESP_TRY(t->method->open(t, t->state, hash, err));
    } else {
        ESP_TRY(ESP_WITH_ARENA(check_subtasks, t, &t->subtasks, err));
        ESP_TRY(ESP_WITH_ARENA(check_subtasks, t, &t->eval_subtasks, err));
        ESP_TRY(esp_agent_count_tasks(&t->agent, ESP_SPLIT_TRAIN, &t->tasks, err));
    }
    if (env && env->ops->hash) ESP_TRY(env->ops->hash(env, hash, err));
    const esp_records *records = t->records ? t->records : t->subtasks.records;
    const esp_records *held_out = t->eval_records ? t->eval_records : t->eval_subtasks.records;
    if (records) {
        t->tasks = (int64_t)esp_records_count(records);
        ESP_TRY(esp_records_hash(records, hash, t->monitor, err));
    }
    *digest = esp_hash_finish(hash);
    ESP_TRY(esp_world_match(t->world, esp_cstr(digest->hex), "the data", ESP_SAME_FILES, err));
    if (t->world && held_out) ESP_TRY(ESP_WITH_ARENA(match_eval_records, t, held_out, err));
    int64_t unused;
    if (t->eval_env)
        ESP_TRY_AT(t->eval_env->ops->count(t->eval_env, ESP_SPLIT_DEV, &unused, err), err,
                   "validation");
    return settle_steps(t, err);
}

static esp_status divide(const esp_trainer *t, esp_batch *batch, esp_error *err) {
    ESP_TRY(esp_batch_divide(batch, (size_t)t->mini_batches, err));
    return esp_batch_keep_own(batch, t->world, err);
}

static esp_status prepare(esp_trainer *t, esp_batch *batch, esp_error *err) {
    if (!batch->weight) ESP_TRY(esp_batch_seal(batch, err));
    ESP_TRY(t->method->weigh(t->state, batch, err));
    batch->idle = !esp_group_learns(t, &t->groups.items[0]);
    if (batch->idle && !batch->probes.len) batch->items.len = 0;
    ESP_TRY(divide(t, batch, err));
    for (size_t i = 0; i < t->objectives.len; i++)
        ESP_TRY(divide(t, t->objectives.items[i].batch, err));
    if (!t->wants_reference) return ESP_OK;
    return esp_learner_score(&t->learner, t->reference, batch, batch->logp_ref, err);
}

esp_status esp_feed_next(esp_trainer *t, esp_batch *batch, esp_error *err) {
    if (t->method->read) {
        esp_indices indices;
        esp_rng unused;
        ESP_TRY(esp_trainer_draw(t, batch->arena, &indices, &unused, err));
        for (size_t i = 0; i < indices.len; i++)
            ESP_TRY(read_record(t, t->records, (size_t)indices.items[i], batch, err));
        return prepare(t, batch, err);
    }
    if (!esp_trainer_plays(t)) {
        ESP_TRY(t->method->gather(t, t->state, batch, err));
        return prepare(t, batch, err);
    }
    ESP_TRY(esp_budget_note_episodes(&t->lm->budget, t->episode_bytes, err));
    ESP_TRY(esp_cache_keep(t->learner.cache, t->lm->policy, t->demand, err));
    ESP_TRY(t->method->gather(t, t->state, batch, err));
    ESP_TRY(esp_memory_forecast_step(t, batch, err));
    return prepare(t, batch, err);
}

esp_status esp_feed_score(esp_trainer *t, esp_policy policy, const esp_batch *batch, float *out,
                          esp_error *err) {
    esp_batch own = *batch;
    double *sums;
    ESP_ALLOC(own.arena, sums, own.tokens);
    for (size_t i = 0; i < own.tokens; i++) out[i] = 0;
    ESP_TRY(esp_batch_keep_own(&own, t->world, err));
    ESP_TRY(esp_learner_score(&t->learner, policy, &own, out, err));
    for (size_t i = 0; i < own.tokens; i++) sums[i] = out[i];
    ESP_TRY(esp_world_sum(t->world, sums, own.tokens, err));
    for (size_t i = 0; i < own.tokens; i++) out[i] = (float)sums[i];
    return ESP_OK;
}

static esp_status mean_loss(esp_arena *arena, esp_trainer *t, esp_dataset dataset, double *loss,
                            esp_error *err) {
    const size_t count = dataset.count;
    double sum = 0, divisor = 0;
    for (size_t index = 0; index < count; esp_arena_clear(arena)) {
        esp_batch batch = {arena};
        for (int64_t i = 0; i < t->config->batch_size && index < count; i++)
            ESP_TRY(dataset.read(t, dataset.context, index++, &batch, err));
        ESP_TRY(esp_batch_seal(&batch, err));
        ESP_TRY(t->method->weigh(t->state, &batch, err));
        ESP_TRY(esp_batch_keep_own(&batch, t->world, err));
        if (t->wants_reference)
            ESP_TRY(esp_learner_score(&t->learner, t->reference, &batch, batch.logp_ref, err));
        ESP_TRY(esp_learner_score(&t->learner, t->lm->policy, &batch, batch.logp, err));
        sum += batch.divisor * t->method->loss(t->state, &batch, 0, batch.items.len);
        divisor += batch.divisor;
    }
    ESP_TRY(esp_world_sum(t->world, &sum, 1, err));
    *loss = sum / divisor;
    return ESP_OK;
}

esp_status esp_feed_loss(esp_trainer *t, esp_dataset dataset, double *out, esp_error *err) {
    return ESP_WITH_ARENA(mean_loss, t, dataset, out, err);
}

static esp_status validate_by_playing(const esp_trainer *t, esp_env *env,
                                      const esp_subtasks *subtasks, esp_tally *out,
                                      esp_error *err) {
    esp_agent agent = t->agent;
    agent.env = env;
    esp_agent_role(&agent, agent.traced)->sampling.temperature = t->config->eval_temperature;
    agent.executor.sampling.temperature = t->config->eval_temperature;
    const esp_rng rng = esp_trainer_rng(t, "validation");
    const esp_evaluation plan = {ESP_SPLIT_DEV, subtasks ? 0 : t->config->eval_episodes, rng,
                                 .subtasks = subtasks};
    return esp_evaluate(&agent, &plan, out, err);
}

esp_status esp_feed_validate(esp_trainer *t, esp_batch *batch, esp_error *err) {
    if (t->eval_records)
        ESP_TRY(esp_feed_loss(t, dataset_of(t->eval_records), esp_batch_metric(batch, "eval_loss"),
                              err));
    if (t->method->validate && t->config->eval_data)
        ESP_TRY(t->method->validate(t, t->state, esp_batch_metric(batch, "eval_loss"), err));
    esp_tally tally;
    if (t->eval_subtasks.records) {
        ESP_TRY_AT(validate_by_playing(t, t->agent.env, &t->eval_subtasks, &tally, err), err,
                   "validation");
        *esp_batch_metric(batch, "eval_solved") =
            esp_tally_mean(&tally, (double)tally.ends[ESP_END_PROGRESSED]);
    }
    if (!t->eval_env) return ESP_OK;
    ESP_TRY_AT(validate_by_playing(t, t->eval_env, NULL, &tally, err), err, "validation");
    *esp_batch_metric(batch, "eval_success") = esp_tally_mean(&tally, (double)tally.successes);
    *esp_batch_metric(batch, "eval_score") = esp_tally_mean(&tally, tally.score);
    *esp_batch_metric(batch, "eval_progress") = esp_tally_mean(&tally, tally.progress);
    *esp_batch_metric(batch, "eval_failed") = (double)tally.failed;
    return ESP_OK;
}
