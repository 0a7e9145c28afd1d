/* However a step's activations are kept, recalled or recomputed, its gradient is the same. */
#include "support/check.h"
#include "support/models.h"
#include "train/learner.h"

#include <math.h>

enum { EPISODES = 6, TURNS = 3, PROMPT = 37, REPLY = 7, SEEN = 11, ROOMY = 1 << 24 };

typedef struct {
    esp_policy policy;
    esp_engine *engine;
    esp_learner learner;
    esp_arena *arenas[EPISODES];
    esp_trace traces[EPISODES];
    size_t first; /* of the episodes being played */
} step;

static step *new_step(int family, size_t room, int64_t tree_tokens) {
    step *s = test_alloc(1, sizeof *s);
    esp_device *dev = test_device(ESP_DEVICE_CPU, 2);
    dev->span_rows = 45;
    s->policy.model = test_model(dev, family);
    s->policy.adapter = test_adapter(s->policy.model, 2);
    assert_ok(esp_engine_new(test_arena, s->policy.model, 0, 4000, NULL, &s->engine, &test_err));
    s->learner = (esp_learner){NULL, tree_tokens, &esp_engine_scheduler(s->engine, 0)->cache};
    assert_ok(esp_cache_resize(s->learner.cache, room, room, &test_err));
    assert_ok(esp_workspace_new(test_arena, dev, &s->learner.space, &test_err));
    for (int i = 0; i < EPISODES; i++)
        assert_ok(esp_arena_child(test_arena, &s->arenas[i], &test_err));
    return s;
}

/* Two groups, each with a prompt of its own. */
static esp_status play(void *context, size_t index, esp_error *err) {
    step *s = context;
    index += s->first;
    esp_arena *arena = s->arenas[index];
    esp_ids ids = {0};
    for (size_t turn = 0; turn < TURNS; turn++) {
        for (size_t i = 0; i < (turn ? SEEN : PROMPT); i++)
            ESP_PUSH(arena, ids, (int32_t)((i * i + turn + index / 3) % TEST_VOCAB));
        esp_request request = {s->policy, ids.items, ids.len, REPLY,
                               1,         1,         0,       esp_rng_seed(index * TURNS + turn)};
        esp_reply reply;
        ESP_TRY(esp_engine_generate(s->engine, &request, arena, &reply, err));
        ESP_TRY(
            esp_trace_add(&s->traces[index], arena, ids, reply.ids, reply.logp, reply.len, err));
        ESP_EXTEND(arena, ids, reply.ids, reply.len);
    }
    return ESP_OK;
}

/* In two runs of jobs, as a step that samples again has. */
static esp_batch *gather(step *s, bool keep) {
    esp_batch *batch = test_alloc(1, sizeof *batch);
    batch->arena = test_arena;
    if (keep) assert_ok(esp_cache_keep(s->learner.cache, s->policy, (esp_demand){0}, &test_err));
    for (s->first = 0; s->first < EPISODES; s->first += 3)
        assert_ok(esp_engine_run(s->engine, 3, 3, play, s, &test_err));
    for (int i = 0; i < EPISODES; i++)
        assert_ok(esp_batch_add(batch, &s->traces[i], ESP_APART, &test_err));
    assert_ok(esp_batch_seal(batch, &test_err));
    return batch;
}

static double loss(const void *state, esp_batch *b, size_t begin, size_t end) {
    (void)state;
    for (size_t i = begin; i < end; i++)
        for (size_t t = b->items.items[i].first; t < esp_item_end(&b->items.items[i]); t++)
            b->dlogp[t] = sinf((float)t);
    return 0;
}

/* The gradients of the base and then of the adapter. */
typedef struct {
    float *values;
    size_t count;
} gradient;

static gradient learn(step *s, esp_batch *batch) {
    const esp_params *both[] = {&s->policy.model->params, &s->policy.adapter->params};
    s->learner.tokens_computed = s->learner.tokens_recalled = 0;
    assert_ok(
        esp_learner_learn(&s->learner, s->policy, batch, loss, NULL, &(double){0}, &test_err));
    gradient g = {test_alloc((size_t)(both[0]->grads.cols + both[1]->grads.cols), sizeof(float))};
    for (int i = 0; i < 2; i++) {
        ESP_OP(both[i]->dev, download, g.values + g.count, both[i]->grads);
        ESP_OP(both[i]->dev, zero, both[i]->grads);
        g.count += (size_t)both[i]->grads.cols;
    }
    return g;
}

static void assert_same_bits(gradient got, gradient want) {
    assert_memory_equal(got.values, want.values, want.count * sizeof(float));
}

static esp_demand demand_of(step *s, const esp_batch *batch, bool sampled) {
    esp_demand demand = sampled ? esp_cache_demand(s->learner.cache) : (esp_demand){0};
    assert_ok(esp_learner_demand(&s->learner, s->policy, batch, &demand, &test_err));
    return demand;
}

TEST(keeping_recalling_and_recomputing_give_the_same_bits) {
    for (int family = 0; family < TEST_FAMILIES; family++) {
        step *plain = new_step(family, ROOMY, 1000);
        esp_batch *batch = gather(plain, true);
        const esp_demand demands[] = {demand_of(plain, batch, false),
                                      demand_of(plain, batch, true)};
        plain->learner.cache = NULL;
        const gradient want = learn(plain, batch);
        for (int keep = 0; keep < 2; keep++) {
            for (int64_t kept = 0; kept <= 2; kept++) {
                step *s =
                    new_step(family, esp_room_bytes(plain->policy, demands[keep], kept), 1000);
                batch = gather(s, keep);
                assert_same_bits(learn(s, batch), want);
                assert_memory_equal(batch->logp, batch->logp_old, batch->tokens * sizeof(float));
                assert_int_equal(s->learner.cache->room.stash.kept, kept);
                assert_int_equal(s->learner.tokens_recalled, keep ? s->learner.tokens_computed : 0);
            }
        }
    }
}

TEST(in_any_room_that_suffices_a_split_tree_has_the_same_gradient) {
    step *whole = new_step(0, ROOMY, 1000), *split = new_step(0, ROOMY, 100);
    const gradient want = learn(whole, gather(whole, false));
    esp_batch *batch = gather(split, false);
    const gradient parts = learn(split, batch);
    assert_true(split->learner.tokens_computed > whole->learner.tokens_computed);
    double error = 0, size = 0;
    for (size_t i = 0; i < want.count; i++) {
        error += pow((double)parts.values[i] - want.values[i], 2);
        size += pow((double)want.values[i], 2);
    }
    assert_near(sqrt(error / size), 0, 1e-5);

    /* The stash is thinned or lost at every stage: while sampling, for scoring, for learning. */
    const size_t least = esp_room_bytes(split->policy, demand_of(split, batch, false), 0);
    bool seen[2] = {false, false};
    for (size_t room = least; room < 6 * least; room += room / 16) {
        step *s = new_step(0, room, 100);
        batch = gather(s, true);
        assert_ok(esp_learner_score(&s->learner, (esp_policy){s->policy.model}, batch,
                                    batch->logp_ref, &test_err));
        assert_same_bits(learn(s, batch), parts);
        seen[s->learner.tokens_recalled > 0] = true;
    }
    assert_true(seen[0] && seen[1]);

    step *s = new_step(0, least - 64, 100);
    batch = gather(s, true);
    assert_fails(esp_learner_learn(&s->learner, s->policy, batch, loss, NULL, &error, &test_err),
                 ESP_ERR_INPUT, "raise --memory");
}

TEST(pitfall_16_activations_do_not_outlive_their_weights) {
    step *s = new_step(0, ROOMY, 1000);
    esp_batch *batch = gather(s, true);
    esp_params *params = &s->policy.adapter->params;
    for (int64_t i = 0; i < params->values.cols; i++) esp_row(params->values, 0)[i] *= 1.1F;
    esp_params_refresh(params);
    const gradient got = learn(s, batch);
    assert_int_equal(s->learner.tokens_recalled, 0);
    s->learner.cache = NULL;
    assert_same_bits(got, learn(s, batch));
}

TEST(keys_that_the_learner_overwrote_are_not_sampled_from) {
    step *s = new_step(0, ROOMY, 1000);
    const esp_batch *before = gather(s, true);
    learn(s, (esp_batch *)before);
    memset(s->traces, 0, sizeof s->traces);
    assert_memory_equal(gather(s, false)->logp_old, before->logp_old,
                        before->tokens * sizeof(float));
}

TEST(a_context_that_the_room_cannot_hold_is_refused) {
    step *s = new_step(0, ROOMY, 1000);
    const size_t room = esp_cache_bytes(s->policy.model, 3);
    assert_ok(esp_cache_resize(s->learner.cache, room, room, &test_err));
    assert_fails(esp_engine_run(s->engine, 1, 1, play, s, &test_err), ESP_ERR_INPUT,
                 "keys and values of 48; raise --memory");
}

TEST_MAIN(CASE(keeping_recalling_and_recomputing_give_the_same_bits),
          CASE(in_any_room_that_suffices_a_split_tree_has_the_same_gradient),
          CASE(pitfall_16_activations_do_not_outlive_their_weights),
          CASE(keys_that_the_learner_overwrote_are_not_sampled_from),
          CASE(a_context_that_the_room_cannot_hold_is_refused))
