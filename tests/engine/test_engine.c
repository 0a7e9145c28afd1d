#include "engine/engine.h"
#include "support/check.h"
#include "support/models.h"

#include <math.h>
#include <semaphore.h>

enum { CONTEXT = 1100 };

typedef struct {
    esp_engine *engine;
    const esp_request *requests;
    esp_arena **arenas;
    esp_reply *replies;
} session;

static esp_status ask(void *context, size_t index, esp_error *err) {
    const session *s = context;
    return esp_engine_generate(s->engine, &s->requests[index], s->arenas[index], &s->replies[index],
                               err);
}

static session open_session(const esp_request *requests, size_t count, int64_t context,
                            int64_t cache) {
    session s = {NULL, requests, test_alloc(count, sizeof(void *)),
                 test_alloc(count, sizeof(esp_reply))};
    for (size_t i = 0; i < count; i++)
        assert_ok(esp_arena_child(test_arena, &s.arenas[i], &test_err));
    assert_ok(esp_engine_new(test_arena, requests->policy.model, context, cache, NULL, &s.engine,
                             &test_err));
    return s;
}

static void assert_scores_match(const esp_request *r, const esp_reply *reply) {
    int32_t *ids = test_alloc(r->prompt_len + reply->len, sizeof *ids);
    memcpy(ids, r->prompt, r->prompt_len * sizeof *ids);
    memcpy(ids + r->prompt_len, reply->ids, reply->len * sizeof *ids);
    const float *scored =
        test_score(r->policy, ids, r->prompt_len + reply->len, r->prompt_len, r->temperature);
    assert_memory_equal(reply->logp, scored, reply->len * sizeof *scored);
}

/* Prompts that are equal, extend each other and fork inside a page, under three policies. */
static esp_request *mixed_requests(esp_device *dev, int family, size_t count, size_t longest) {
    esp_model *model = test_model(dev, family);
    esp_adapter *const adapters[] = {test_adapter(model, 1), NULL, test_adapter(model, 2)};
    esp_request *requests = test_alloc(count, sizeof *requests);
    esp_rng rng = esp_rng_seed(8);
    for (size_t i = 0; i < count; i++) {
        size_t len = i ? 1 + esp_rng_below(&rng, 60) : longest, shared = esp_rng_below(&rng, 80);
        int32_t *prompt = test_alloc(len, sizeof *prompt);
        for (size_t t = 0; t < len; t++)
            prompt[t] =
                (int32_t)(t < shared ? t * 7 % TEST_VOCAB : esp_rng_below(&rng, TEST_VOCAB));
        requests[i] = (esp_request){{model, adapters[i % 7 / 3]},
                                    prompt,
                                    len,
                                    1 + (int64_t)i * 5 % 30,
                                    i % 5 ? 0.6 : 0,
                                    i % 3 ? 1 : 0.8,
                                    i % 4 ? 0 : 5,
                                    esp_rng_seed(i)};
        if (i % 4 == 2) {
            requests[i].prompt = requests[i - 1].prompt;
            requests[i].prompt_len = requests[i - 1].prompt_len;
        }
    }
    return requests;
}

static void assert_same_replies(const esp_reply *got, const esp_reply *want, size_t count) {
    for (size_t i = 0; i < count; i++) {
        assert_int_equal(got[i].len, want[i].len);
        assert_memory_equal(got[i].ids, want[i].ids, want[i].len * sizeof(int32_t));
        assert_memory_equal(got[i].logp, want[i].logp, want[i].len * sizeof(float));
    }
}

TEST(pitfall_6_sampled_and_scored_bits_agree_at_any_batch_size_and_thread_count) {
    enum { COUNT = 21 };
    const int setups[][2] = {{1, 1}, {2, 4}, {3, COUNT}}; /* threads, concurrency */
    for (int family = 0; family < TEST_FAMILIES; family++) {
        const esp_reply *first = NULL;
        for (size_t k = 0; k < ESP_COUNT(setups); k++) {
            /* In one family, a prompt takes several steps. */
            const esp_request *requests = mixed_requests(test_device(ESP_DEVICE_CPU, setups[k][0]),
                                                         family, COUNT, family == 1 ? 1000 : 130);
            session s = open_session(requests, COUNT, CONTEXT, 8000);
            assert_ok(esp_engine_run(s.engine, COUNT, (size_t)setups[k][1], ask, &s, &test_err));
            for (size_t i = 0; i < COUNT; i++) assert_scores_match(&requests[i], &s.replies[i]);
            if (first) assert_same_replies(s.replies, first, COUNT);
            first = s.replies;
        }
    }
}

TEST(a_cache_of_one_context_gives_the_same_replies) {
    enum { COUNT = 40 };
    const esp_request *requests = mixed_requests(test_device(ESP_DEVICE_PORTABLE, 1), 0, COUNT, 90);
    session roomy = open_session(requests, COUNT, 96, 8000),
            tight = open_session(requests, COUNT, 96, 0);
    assert_ok(esp_engine_run(roomy.engine, COUNT, COUNT, ask, &roomy, &test_err));
    assert_ok(esp_engine_run(tight.engine, COUNT, COUNT, ask, &tight, &test_err));
    assert_same_replies(tight.replies, roomy.replies, COUNT);
    assert_true(esp_engine_rows_computed(tight.engine) > esp_engine_rows_computed(roomy.engine));
}

/* New heads guess the likeliest tokens again, and a wide tree of those is often right by chance. */
static void give_drafter(esp_request *requests, size_t count, bool world) {
    esp_ids tokens = {test_alloc(TEST_VOCAB, sizeof(int32_t)), TEST_VOCAB};
    esp_drafter *d;
    for (int32_t i = 0; i < TEST_VOCAB; i++) tokens.items[i] = i;
    assert_ok(esp_drafter_new(test_arena, requests->policy.model, 4, tokens, world, esp_rng_seed(1),
                              &d, &test_err));
    for (int k = 0; k < 4; k++)
        for (int rank = 0; rank < ESP_DRAFT_RANKS; rank++) d->accuracy[k][rank] = 0.6 / (1 + rank);
    esp_drafter_shape(d, 40);
    d->lookup = 2;
    for (size_t i = 0; i < count; i++) requests[i].drafter = i % 9 == 8 ? NULL : d;
}

TEST(guesses_change_no_reply_and_leave_nothing_in_the_cache) {
    enum { COUNT = 30 };
    const int setups[][2] = {{1, 8000}, {3, 8000}, {6, 0}, {COUNT, 8000}}; /* concurrency, cache */
    for (int family = 0; family < TEST_FAMILIES; family++) {
        esp_request *requests = mixed_requests(test_device(ESP_DEVICE_CPU, 1), family, COUNT, 60);
        session plain = open_session(requests, COUNT, 96, 8000);
        assert_ok(esp_engine_run(plain.engine, COUNT, 1, ask, &plain, &test_err));
        give_drafter(requests, COUNT, family == 3);
        for (size_t k = 0; k < ESP_COUNT(setups); k++) {
            session s = open_session(requests, COUNT, 96, setups[k][1]);
            int64_t saved = 0;
            assert_ok(esp_engine_run(s.engine, COUNT, (size_t)setups[k][0], ask, &s, &test_err));
            assert_same_replies(s.replies, plain.replies, COUNT);
            for (size_t i = 0; i < COUNT; i++)
                saved += (int64_t)s.replies[i].len - s.replies[i].passes;
            assert_int_equal(saved, esp_engine_tokens_guessed(s.engine));
            assert_true(k || saved > 20);
            if (setups[k][1])
                assert_int_equal(esp_engine_scheduler(s.engine, 0)->cache.tree.nodes,
                                 esp_engine_scheduler(plain.engine, 0)->cache.tree.nodes);
        }
    }
}

TEST(scores_best_tokens_and_replies_share_an_engine_and_agree) {
    enum { COUNT = 42 };
    esp_request *requests = mixed_requests(test_device(ESP_DEVICE_CPU, 2), 1, COUNT, 770);
    for (size_t i = 0; i < COUNT; i++) {
        esp_request *r = &requests[i];
        r->ask = r->prompt_len > 1 ? (esp_ask)(i % 3) : ESP_ASK_REPLY;
        if (r->ask != ESP_ASK_SCORES) continue;
        r->prompt_len--;
        r->max_new_tokens = ESP_MIN(r->max_new_tokens, (int64_t)r->prompt_len);
        r->given = r->prompt + r->prompt_len + 1 - r->max_new_tokens;
    }
    session s = open_session(requests, COUNT, CONTEXT, 8000);
    assert_ok(esp_engine_run(s.engine, COUNT, COUNT, ask, &s, &test_err));
    for (size_t i = 0; i < COUNT; i++) {
        const esp_request *r = &requests[i];
        const esp_reply *reply = &s.replies[i];
        int32_t *ids = memcpy(test_alloc(r->prompt_len + 1, sizeof *ids), r->prompt,
                              r->prompt_len * sizeof *ids);
        assert_int_equal(reply->len, r->max_new_tokens);
        if (r->ask == ESP_ASK_REPLY) assert_scores_match(r, reply);
        if (r->ask == ESP_ASK_SCORES)
            assert_memory_equal(reply->logp,
                                test_score(r->policy, r->prompt, r->prompt_len + 1,
                                           (size_t)(r->given - r->prompt), 1),
                                reply->len * sizeof(float));
        for (size_t k = 0; r->ask == ESP_ASK_BEST && k < ESP_MIN(reply->len, 3); k++) {
            ids[r->prompt_len] = reply->ids[k];
            assert_near(reply->logp[k],
                        *test_score(r->policy, ids, r->prompt_len + 1, r->prompt_len, 1), 1e-5);
            assert_true(!k || reply->logp[k] <= reply->logp[k - 1]);
        }
    }
}

TEST(a_critics_values_have_the_bits_of_scoring_however_requests_overlap) {
    enum { COUNT = 40 };
    esp_request *requests = mixed_requests(test_device(ESP_DEVICE_CPU, 2), 1, COUNT, 770);
    esp_head *head = test_head(requests->policy.model);
    for (size_t i = 0; i < COUNT; i++) {
        if (i % 4 == 3) requests[i] = requests[i - 1];
        if (i % 8 == 3 && requests[i].prompt_len > 2) requests[i].prompt_len -= 2;
        requests[i].policy.head = head;
        requests[i].max_new_tokens = (int64_t)ESP_MIN(5, requests[i].prompt_len);
    }
    for (int64_t cache = 0; cache <= 8000; cache += 8000) {
        session s = open_session(requests, COUNT, 800, cache);
        assert_ok(esp_engine_run(s.engine, COUNT, COUNT, ask, &s, &test_err));
        for (const esp_request *r = requests; r < requests + COUNT; r++) {
            const esp_reply *reply = &s.replies[r - requests];
            int32_t *ids = test_alloc(r->prompt_len + 1, sizeof *ids);
            memcpy(ids, r->prompt, r->prompt_len * sizeof *ids);
            assert_int_equal(reply->len, r->max_new_tokens);
            assert_memory_equal(
                reply->logp,
                test_score(r->policy, ids, r->prompt_len + 1, r->prompt_len + 1 - reply->len, 1),
                reply->len * sizeof(float));
        }
    }
}

TEST(a_group_computes_its_prompt_once) {
    esp_request requests[8];
    const esp_request *prompt = mixed_requests(test_device(ESP_DEVICE_CPU, 1), 0, 1, 500);
    for (size_t i = 0; i < 8; i++)
        requests[i] =
            (esp_request){prompt->policy, prompt->prompt, 500, 10, 1, 1, 0, esp_rng_seed(i)};
    session s = open_session(requests, 8, CONTEXT, 8000);
    assert_ok(esp_engine_run(s.engine, 8, 8, ask, &s, &test_err));
    assert_in_range(esp_engine_rows_computed(s.engine), 500, 500 + 8 * 10);
}

static esp_reply finish(esp_scheduler *s, const esp_request *request) {
    esp_ticket ticket;
    assert_ok(esp_ticket_init(&ticket, request, test_arena, &test_err));
    esp_scheduler_add(s, &ticket);
    while (!ticket.done) esp_scheduler_step(s);
    assert_int_equal(ticket.status, ESP_OK);
    return ticket.reply;
}

TEST(pitfall_16_cached_keys_do_not_outlive_their_weights) {
    esp_request r = *mixed_requests(test_device(ESP_DEVICE_CPU, 1), 0, 1, 40);
    esp_scheduler s;
    assert_ok(esp_scheduler_init(&s, test_arena, r.policy.model, CONTEXT, 0, &test_err));
    float before = 0;
    for (int change = 0; change < 4; change++) {
        esp_params *params = change == 1 ? &r.policy.adapter->params : &r.policy.model->params;
        if (change == 3) {
            r.policy.adapter = test_adapter(r.policy.model, 9);
        } else if (change) {
            for (int64_t i = 0; i < params->values.cols; i++) esp_row(params->values, 0)[i] *= 1.1F;
            esp_params_refresh(params);
        }
        esp_reply reply = finish(&s, &r);
        assert_scores_match(&r, &reply);
        assert_true(reply.logp[0] != before);
        before = reply.logp[0];
    }
    int64_t computed = s.rows_computed;
    finish(&s, &r);
    assert_int_equal(s.rows_computed, computed + 1); /* unchanged weights do reuse the cache */
}

TEST(a_forgotten_reply_frees_only_the_pages_that_no_other_claims) {
    esp_request r = *mixed_requests(test_device(ESP_DEVICE_CPU, 1), 0, 1, 2 * ESP_PAGE);
    r.max_new_tokens = 1 + 3 * ESP_PAGE;
    esp_scheduler s;
    assert_ok(esp_scheduler_init(&s, test_arena, r.policy.model, CONTEXT, 0, &test_err));
    const esp_claim first = finish(&s, &r).claim, twin = finish(&s, &r).claim;
    r.max_new_tokens = 1;
    const esp_claim shorter = finish(&s, &r).claim;
    const esp_claim claims[] = {first, twin, twin /* stale by now */, shorter};
    const int pages_left[] = {5, 2, 2, 0};
    for (size_t i = 0; i < ESP_COUNT(claims); i++) {
        esp_cache_forget(&s.cache, claims[i]);
        assert_int_equal(s.cache.tree.nodes, pages_left[i] * ESP_PAGE);
    }
}

typedef struct {
    session s;
    sem_t answered;
} standoff;

/* Job 0 is an environment that answers only after job 1 has its reply. */
static esp_status wait_or_ask(void *context, size_t index, esp_error *err) {
    standoff *t = context;
    if (index == 0) return sem_wait(&t->answered) ? esp_fail(err, ESP_ERR_IO, "no wait") : ESP_OK;
    esp_status status = ask(&t->s, index, err);
    sem_post(&t->answered);
    return status;
}

TEST(decoding_goes_on_while_a_job_waits_elsewhere) {
    standoff t = {
        open_session(mixed_requests(test_device(ESP_DEVICE_CPU, 1), 0, 2, 9), 2, CONTEXT, 0)};
    assert_int_equal(sem_init(&t.answered, 0, 0), 0);
    assert_ok(esp_engine_run(t.s.engine, 2, 2, wait_or_ask, &t, &test_err));
    assert_int_equal(t.s.replies[1].len, 6);
    sem_destroy(&t.answered);
}

TEST(weights_that_are_not_finite_fail_every_job_and_the_engine_recovers) {
    const esp_request *requests = mixed_requests(test_device(ESP_DEVICE_CPU, 1), 0, 9, 20);
    session s = open_session(requests, 9, CONTEXT, 0);
    float *gain = requests->policy.model->layers[0].mlp_norm.weight->value.data;
    *gain = NAN;
    assert_fails(esp_engine_run(s.engine, 9, 3, ask, &s, &test_err), ESP_ERR_NUMERIC, "not finite");
    *gain = 1;
    assert_ok(esp_engine_run(s.engine, 9, 3, ask, &s, &test_err));
    assert_scores_match(&requests[8], &s.replies[8]);
}

TEST(tokens_are_drawn_as_often_as_their_probability_says) {
    enum { DRAWS = 4000 };
    esp_request r = *mixed_requests(test_device(ESP_DEVICE_CPU, 1), 2, 1, 3);
    esp_scheduler s;
    assert_ok(esp_scheduler_init(&s, test_arena, r.policy.model, CONTEXT, 0, &test_err));
    double seen[TEST_VOCAB] = {0}, expected[TEST_VOCAB] = {0}, chi_square = 0;
    for (int i = 0; i < DRAWS; i++) {
        esp_request draw = {r.policy, r.prompt, 3, 1, 1.5, 1, 0, esp_rng_seed((uint64_t)i)};
        esp_reply reply = finish(&s, &draw);
        seen[reply.ids[0]]++;
        expected[reply.ids[0]] = DRAWS * exp((double)reply.logp[0]);
    }
    for (int t = 0; t < TEST_VOCAB; t++) chi_square += pow(seen[t] - expected[t], 2) / expected[t];
    assert_near(chi_square, TEST_VOCAB - 1, 30);
}

TEST_MAIN(CASE(guesses_change_no_reply_and_leave_nothing_in_the_cache),
          CASE(scores_best_tokens_and_replies_share_an_engine_and_agree),
          CASE(a_critics_values_have_the_bits_of_scoring_however_requests_overlap),
          CASE(a_forgotten_reply_frees_only_the_pages_that_no_other_claims),
          CASE(pitfall_6_sampled_and_scored_bits_agree_at_any_batch_size_and_thread_count),
          CASE(a_cache_of_one_context_gives_the_same_replies),
          CASE(a_group_computes_its_prompt_once),
          CASE(pitfall_16_cached_keys_do_not_outlive_their_weights),
          CASE(decoding_goes_on_while_a_job_waits_elsewhere),
          CASE(weights_that_are_not_finite_fail_every_job_and_the_engine_recovers),
          CASE(tokens_are_drawn_as_often_as_their_probability_says))
