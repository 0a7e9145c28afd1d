#include "bench/workload.h"

#include "bench/tree_update.h"
#include "methods/methods.h"

#include <stdlib.h>

int64_t esp_workload_context(const esp_workload *w) {
    const int64_t history = w->fresh ? 0 : (w->turns - 1) * (w->reply_tokens + w->observed_tokens);
    return w->prompt_tokens + history + w->reply_tokens + (w->kind == ESP_WORK_DECODE);
}

typedef struct {
    esp_bench *bench;
    const esp_workload *work;
    esp_learner learner;
    esp_demand demand; /* of the run before */
    /* Of one run. */
    esp_arena **arenas;
    esp_trace *traces;
    esp_timing *timing;
} trial;

static esp_rng stream(const char *purpose, int64_t sequence, int64_t turn) {
    esp_rng rng = esp_rng_named(esp_rng_seed(0), purpose);
    return esp_rng_fork(esp_rng_fork(rng, (uint64_t)sequence), (uint64_t)turn);
}

static esp_status add_random(const trial *t, esp_arena *arena, esp_ids *ids, int64_t count,
                             esp_rng rng, esp_error *err) {
    const uint64_t vocab = (uint64_t)t->bench->lm->policy.model->config.vocab;
    for (int64_t i = 0; i < count; i++) ESP_PUSH(arena, *ids, (int32_t)esp_rng_below(&rng, vocab));
    return ESP_OK;
}

static esp_status make_prompt(const trial *t, esp_arena *arena, int64_t sequence, int64_t turn,
                              esp_ids *ids, esp_error *err) {
    *ids = (esp_ids){0};
    return add_random(t, arena, ids, t->work->prompt_tokens,
                      stream("prompt", t->work->shared ? 0 : sequence, turn), err);
}

/* With no end tokens, so that every reply has its full length. */
static esp_request request_for(const trial *t, esp_ids prompt, int64_t tokens, esp_rng rng) {
    return (esp_request){t->bench->lm->policy, prompt.items, prompt.len, tokens, 1, 1, 0, rng};
}

static void start_clock(const trial *t) {
    t->bench->profile->count = 0;
    t->timing->seconds = -esp_now();
}

static void stop_clock(const trial *t) {
    t->timing->seconds += esp_now();
    const esp_profile *profile = t->bench->profile;
    t->timing->profile = *profile;
    for (size_t i = 0; i < profile->count; i++) t->timing->flop += profile->tallies[i].flop;
}

/* Steps the scheduler itself, so that the clock can start once every prompt is in. A second run
 * finds the prompts in the cache, and decodes the same tokens again. */
static esp_status run_sampler(esp_arena *arena, const trial *t, esp_error *err) {
    const esp_workload *w = t->work;
    const esp_lm *lm = t->bench->lm;
    esp_scheduler *s = esp_engine_scheduler(lm->engine, 0);
    esp_ticket *tickets;
    ESP_ALLOC(arena, tickets, w->sequences);
    if (w->kind == ESP_WORK_PREFILL) esp_cache_clear(&s->cache);
    for (int64_t i = 0; i < w->sequences; i++) {
        esp_ids prompt;
        ESP_TRY(make_prompt(t, arena, i, 0, &prompt, err));
        int64_t tokens = 1 + (w->kind == ESP_WORK_DECODE ? w->reply_tokens : 0);
        esp_request request = request_for(t, prompt, tokens, stream("reply", i, 0));
        ESP_TRY(esp_ticket_init(&tickets[i], &request, arena, err));
    }
    for (int64_t i = 0; i < w->sequences; i++) esp_scheduler_add(s, &tickets[i]);
    int64_t steps = 0;
    for (bool timed = false; s->first; steps += timed) {
        if (!timed && (w->kind == ESP_WORK_PREFILL || tickets[w->sequences - 1].reply.len)) {
            timed = true;
            start_clock(t);
        }
        esp_status status = esp_check_stop(t->bench->monitor, err);
        if (s->crowded)
            status = esp_fail(err, ESP_ERR_INPUT,
                              "the keys and values of the batch do not fit; raise --memory, or "
                              "lower --batch-size");
        const esp_ticket *done =
            status ? esp_scheduler_abort(s, status, err) : esp_scheduler_step(s);
        if (!done || !done->status) continue;
        *err = done->error;
        return done->status;
    }
    stop_clock(t);
    t->timing->tokens =
        w->sequences * (w->kind == ESP_WORK_DECODE ? w->reply_tokens : w->prompt_tokens);
    if (w->kind == ESP_WORK_PREFILL) return ESP_OK;
    const int64_t keys =
        (w->shared ? 1 : w->sequences) * w->prompt_tokens + w->sequences * w->reply_tokens / 2;
    const size_t cached = s->cache.page_bytes * (size_t)keys / ESP_PAGE;
    t->timing->bytes = (double)steps * (double)(esp_policy_bytes_read(lm->policy) + cached);
    return ESP_OK;
}

static esp_status play(void *context, size_t index, esp_error *err) {
    const trial *t = context;
    const esp_workload *w = t->work;
    const int64_t sequence = (int64_t)index;
    esp_arena *arena = t->arenas[index];
    esp_ids ids = {0};
    for (int64_t turn = 0; turn < w->turns; turn++) {
        ESP_TRY(turn && !w->fresh ? add_random(t, arena, &ids, w->observed_tokens,
                                               stream("seen", sequence, turn), err)
                                  : make_prompt(t, arena, sequence, turn, &ids, err));
        esp_request request = request_for(t, ids, w->reply_tokens, stream("reply", sequence, turn));
        esp_reply reply;
        ESP_TRY(esp_engine_generate(t->bench->lm->engine, &request, arena, &reply, err));
        ESP_TRY(
            esp_trace_add(&t->traces[index], arena, ids, reply.ids, reply.logp, reply.len, err));
        ESP_EXTEND(arena, ids, reply.ids, reply.len);
    }
    return ESP_OK;
}

static esp_status gather(trial *t, esp_error *err) {
    const size_t count = (size_t)t->work->sequences;
    const esp_lm *lm = t->bench->lm;
    if (t->work->kind == ESP_WORK_STEP) {
        ESP_TRY(esp_cache_keep(t->learner.cache, lm->policy, t->demand, err));
        ESP_TRY(esp_engine_run(lm->engine, count, count, play, t, err));
        t->demand = esp_cache_demand(t->learner.cache);
        return ESP_OK;
    }
    for (size_t i = 0; i < count; i++) {
        esp_ids ids;
        ESP_TRY(make_prompt(t, t->arenas[i], (int64_t)i, 0, &ids, err));
        ESP_TRY(esp_trace_add(&t->traces[i], t->arenas[i], (esp_ids){0}, ids.items, NULL, ids.len,
                              err));
    }
    return ESP_OK;
}

static esp_status run_learner(esp_arena *arena, trial *t, esp_error *err) {
    const esp_lm *lm = t->bench->lm;
    const int64_t count = t->work->sequences;
    ESP_ALLOC(arena, t->arenas, count);
    ESP_ALLOC(arena, t->traces, count);
    for (int64_t i = 0; i < count; i++) ESP_TRY(esp_arena_child(arena, &t->arenas[i], err));
    esp_batch batch = {arena};
    double loss, norm;
    t->learner.tokens_computed = 0;
    start_clock(t);
    ESP_TRY(gather(t, err));
    for (int64_t i = 0; i < count; i++)
        ESP_TRY(esp_batch_add(&batch, &t->traces[i], ESP_APART, err));
    ESP_TRY(esp_batch_seal(&batch, err));
    esp_batch_weigh(&batch, ESP_PER_TOKEN, 0);
    ESP_TRY(esp_learner_demand(&t->learner, lm->policy, &batch, &t->demand, err));
    /* Any loss costs the same. */
    ESP_TRY(
        esp_learner_learn(&t->learner, lm->policy, &batch, esp_method_sft.loss, NULL, &loss, err));
    ESP_TRY(esp_optimizer_step(t->bench->optimizer, t->bench->optimizer->config->lr, &norm, err));
    ESP_TRY(esp_device_check(lm->dev, err));
    stop_clock(t);
    t->timing->tokens = t->learner.tokens_computed;
    t->timing->estimate = esp_budget_estimate(&lm->budget, lm->policy, t->demand);
    return ESP_OK;
}

static esp_status run_tree(esp_arena *arena, trial *t, esp_error *err) {
    esp_bench *b = t->bench;
    esp_optimizer *const optimizers[] = {b->optimizer, b->critic_optimizers,
                                         b->critic_optimizers + 1};
    esp_tree_update update;
    double norm;
    ESP_TRY(esp_tree_update_prepare(arena, b, t->work, &update, err));
    t->learner.tokens_computed = 0;
    start_clock(t);
    ESP_TRY(esp_tree_update_learn(b, &t->learner, &update, err));
    for (size_t i = 0; i < ESP_COUNT(optimizers); i++)
        ESP_TRY(esp_optimizer_step(optimizers[i], b->optimizer->config->lr, &norm, err));
    ESP_TRY(esp_device_check(b->lm->dev, err));
    stop_clock(t);
    t->timing->tokens = t->learner.tokens_computed;
    return ESP_OK;
}

static int by_seconds(const void *left, const void *right) {
    const esp_timing *a = left, *b = right;
    return (a->seconds > b->seconds) - (a->seconds < b->seconds);
}

static esp_status time_all(esp_arena *arena, trial *t, int64_t repeats, esp_timing *out,
                           esp_error *err) {
    esp_timing *timings;
    ESP_ALLOC(arena, timings, 1 + repeats);
    ESP_TRY(esp_learner_new(arena, t->bench->lm, 0, t->bench->monitor, &t->learner, err));
    esp_cache_clear(t->learner.cache);
    for (t->timing = timings; t->timing <= timings + repeats; t->timing++)
        ESP_TRY(t->work->kind < ESP_WORK_LEARN   ? ESP_WITH_ARENA(run_sampler, t, err)
                : t->work->kind == ESP_WORK_TREE ? ESP_WITH_ARENA(run_tree, t, err)
                                                 : ESP_WITH_ARENA(run_learner, t, err));
    qsort(timings + 1, (size_t)repeats, sizeof *timings, by_seconds);
    *out = timings[1 + repeats / 2];
    return ESP_OK;
}

esp_status esp_bench_time(esp_bench *bench, const esp_workload *work, int64_t repeats,
                          esp_timing *out, esp_error *err) {
    trial t = {bench, work};
    return ESP_WITH_ARENA(time_all, &t, repeats, out, err);
}
