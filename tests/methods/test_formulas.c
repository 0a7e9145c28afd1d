/* The methods' worked examples, through the functions that the loop calls. */
#include "agent/branch.h"
#include "methods/methods.h"
#include "methods/ttexplore.h"
#include "support/check.h"
#include "support/models.h"
#include "train/importance.h"
#include "train/policy_gradient.h"

#include <math.h>

#define LIST(...) ((const double[]){__VA_ARGS__})
#define assert_values(got, ...)                                                                    \
    for (size_t i_ = 0; i_ < ESP_COUNT(LIST(__VA_ARGS__)); i_++)                                   \
    assert_near((got)[i_], LIST(__VA_ARGS__)[i_], 1e-5)

typedef struct {
    const esp_method *method;
    esp_trainer trainer;
    void *state;
    esp_batch batch;
    const esp_episode *episodes[8];
    double returns[8];
} rig;

/* `flags` is a list of --key=value words with spaces between. */
static rig *start(const esp_method *method, const char *flags) {
    esp_options *options = test_alloc(1, sizeof *options);
    options->arena = test_arena;
    assert_ok(esp_options_add(options, &esp_sampling_options, &test_err));
    assert_ok(esp_options_add(options, &esp_agent_options, &test_err));
    for (const esp_option_group *const *g = method->options; *g; g++)
        assert_ok(esp_options_add(options, *g, &test_err));
    char *rest = esp_strdup(test_arena, esp_cstr(flags));
    for (char *word; (word = strtok_r(rest, " ", &rest));)
        assert_ok(esp_options_parse(options, 1, &word, NULL, &test_err));
    for (const char *const *d = method->defaults; d && *d; d += 2)
        assert_ok(esp_options_prefer(options, d[0], d[1], &test_err));
    rig *r = test_alloc(1, sizeof *r);
    *r = (rig){method, .batch = {test_arena}};
    r->trainer =
        (esp_trainer){test_arena, options, .agent.actor.sampling = {1, .max_new_tokens = 8}};
    r->trainer.agent.strategy = test_alloc(1, sizeof(esp_strategy));
    if (method->start) assert_ok(method->start(&r->trainer, &r->state, &test_err));
    return r;
}

/* Adds an episode whose turns start from the anchors, a letter each, and write `tokens` tokens
 * after an observation of `observed`. The reward comes at the end. */
static void add(rig *r, const char *anchors, size_t tokens, size_t observed, double reward,
                esp_joining joining) {
    static const int32_t zeros[256];
    size_t turns = strlen(anchors), index = r->batch.samples.len;
    esp_episode *e = test_alloc(1, sizeof *e);
    e->turns.items = test_alloc(e->turns.len = turns, sizeof(esp_turn));
    for (size_t t = 0; t < turns; t++) {
        e->turns.items[t] = (esp_turn){{anchors + t, 1}, .reward = t + 1 == turns ? reward : 0};
        esp_ids context = {(int32_t *)zeros, t * tokens + (t + 1) * observed};
        assert_ok(esp_trace_add(&e->trace, test_arena, context, zeros, NULL, tokens, &test_err));
    }
    r->episodes[index] = e;
    r->returns[index] = reward;
    assert_ok(esp_batch_add(&r->batch, &e->trace, joining, &test_err));
}

/* All samples are one group. */
static esp_batch *weigh(rig *r) {
    if (r->method->gather) {
        esp_pg *pg = r->state;
        pg->groups.items = test_alloc(pg->groups.len = 1, sizeof(esp_episode_group));
        *pg->groups.items = (esp_episode_group){r->episodes, r->returns, r->batch.samples.len};
    }
    assert_ok(esp_batch_seal(&r->batch, &test_err));
    assert_ok(r->method->weigh(r->state, &r->batch, &test_err));
    return &r->batch;
}

static double loss(rig *r) { return r->method->loss(r->state, &r->batch, 0, r->batch.items.len); }

static void set(float *array, const double *values, size_t count) {
    for (size_t i = 0; i < count; i++) array[i] = (float)values[i];
}

static esp_batch *group_of(rig *r, const double *rewards, size_t count) {
    r->batch = (esp_batch){test_arena};
    for (size_t i = 0; i < count; i++) add(r, "a", 1, 1, rewards[i], ESP_APART);
    return weigh(r);
}

static const float *advantages(const esp_method *method, const char *flags) {
    return group_of(start(method, flags), LIST(1, 0, 0, 0.5), 4)->advantage;
}

TEST(group_advantages) {
    const float *a = advantages(&esp_method_grpo, "");
    assert_values(a, 1.305580, -0.783348, -0.783348, 0.261116);
    a = advantages(&esp_method_grpo, "--advantage-scale=population");
    assert_values(a, 1.507557, -0.904534, -0.904534, 0.301511);
    a = advantages(&esp_method_dr_grpo, "");
    assert_values(a, 0.625, -0.375, -0.375, 0.125);
    a = advantages(&esp_method_rloo, "");
    assert_values(a, 0.833333, -0.5, -0.5, 0.166667);
}

TEST(reinforce_takes_its_baseline_from_earlier_steps_only) {
    rig *r = start(&esp_method_reinforce, "--reinforce.baseline-rate=0.4");
    const float *a = group_of(r, LIST(1, 0, 0, 0.5), 4)->advantage;
    assert_values(a, 1, 0, 0, 0.5);
    a = group_of(r, LIST(1), 1)->advantage;
    assert_values(a, 1 - 0.4 * 0.375);
}

TEST(pitfall_5_equal_rewards_and_lone_samples_give_no_signal) {
    const double rewards[] = {0.35, 0.35, 0.35, 0.35, 0.35, 0.35, 0.35, 0};
    const esp_method *const methods[] = {&esp_method_grpo, &esp_method_rloo, &esp_method_gigpo};
    for (size_t m = 0; m < ESP_COUNT(methods); m++) {
        for (size_t count = 1; count <= 7; count += 6) {
            const esp_batch *b = group_of(start(methods[m], ""), rewards, count);
            for (size_t i = 0; i < count; i++) assert_near(b->advantage[i], 0, 0);
            assert_int_equal(b->items.len, 0); /* and cost no pass */
        }
    }
    const float *a = group_of(start(&esp_method_grpo, ""), rewards, 8)->advantage;
    assert_near(a[0], 1 / sqrt(8), 1e-4);
    assert_near(a[7], -7 / sqrt(8), 1e-4);
}

TEST(gigpo_advantages) {
    for (int over_turns = 0; over_turns < 2; over_turns++) {
        rig *r = start(&esp_method_gigpo, over_turns ? "--gigpo.mean-over=turns" : "");
        add(r, "ab", 1, 1, 1, ESP_APART);
        add(r, "acb", 1, 1, 1, ESP_APART);
        add(r, "ab", 1, 1, 0, ESP_APART);
        float *a = weigh(r)->advantage;
        for (int i = 0; i < 7; i++) a[i] += over_turns ? 0.047619F : 0;
        assert_values(a, 0.665833, 0.666667, 0.618333, 0.333333, 0.666667, -1.284167, -1.333333);
    }
}

TEST(ttexplore_advantages) {
    const double *solved = LIST(1, 0, 0, 1, 0);
    rig *r = start(&esp_method_ttexplore, "--train-actor-or-thinker=actor");
    const float *a = group_of(r, solved, 5)->advantage;
    assert_values(a, 1.095443, -0.730295, -0.730295, 1.095443, -0.730295);
    a = group_of(r, LIST(1, 0.5, 0.25, 0.25), 4)->advantage;
    assert_values(a, 1.414210, 0, -0.707105, -0.707105);

    esp_ttexplore_config c = {.adv_format_reward_coef = 0.5,
                              .adv_format_reward_min = -1,
                              .adv_other_reward_coef = 1,
                              .adv_other_reward_min = -0.4};
    for (int on = 0; on < 2; on++) {
        double returns[] = {1.5, 0.5, 0.5, 0}, formats[] = {1, 1, 1, 0};
        c.adv_revise = on;
        esp_ttexplore_advantages(&c, esp_pg_baseline(r->state), returns, formats, 4);
        if (on) assert_values(returns, 1.749997, -0.15, -0.15, -0.9);
        if (!on) assert_values(returns, 1.390757, -0.198680, -0.198680, -0.993398);
    }
}

TEST(a_sub_task_is_solved_by_any_progress_beyond_its_start) {
    const esp_episode start = {.turns = {(esp_turn[]){{.progress = 0.25}}, 1}};
    const esp_origin origin = esp_origin_at(&start, 1);
    const double ends[] = {0.5, 0.25, 0.25 + 1e-10, 1, 0.25};
    double solved[5];
    for (int i = 0; i < 5; i++)
        solved[i] = esp_origin_passed(&origin, &(esp_episode){.progress = ends[i]});
    assert_values(solved, 1, 0, 0, 1, 0);
}

TEST(pitfall_8_observations_do_not_eat_the_reward) {
    double returns[] = {0, 0, 0, 1};
    esp_discount(returns, 4, 0.5);
    assert_values(returns, 0.125, 0.25, 0.5, 1);
    for (size_t observed = 1; observed < 60; observed += 29) {
        rig *r = start(&esp_method_gigpo, "--gigpo.gamma=0.5");
        add(r, "abcd", 2, observed, 1, ESP_APART);
        add(r, "abcd", 2, observed, -1, ESP_APART);
        const esp_batch *b = weigh(r);
        assert_int_equal(b->tokens, 16);
        assert_values(b->advantage, 1.125, 1.125, 1.25, 1.25, 1.5, 1.5, 2, 2);
    }
}

TEST(the_clipped_objective) {
    const double rows[][6] = {
        /* ratio, advantage, upper clip, dual clip, loss, slope */
        {1.25, 1, 0.2, 0, -1.2, 0},      {1.25, -1, 0.2, 0, 1.25, 1.25},
        {0.7, 1, 0.2, 0, -0.7, -0.7},    {0.7, -1, 0.2, 0, 0.8, 0},
        {4, -1, 0.2, 3, 3, 0},           {1.25, 1, 0.28, 0, -1.25, -1.25},
        {1.5, 0.5, 0.2, 0, -0.6, 0},     {0.7, -0.5, 0.2, 0, 0.4, 0},
        {1.5, -0.5, 0.2, 0, 0.75, 0.75},
    };
    for (size_t i = 0; i < ESP_COUNT(rows); i++) {
        esp_loss l =
            esp_loss_clipped(log(rows[i][0]), rows[i][1], (esp_clip){0.2, rows[i][2], rows[i][3]});
        assert_near(l.value, rows[i][4], 1e-9);
        assert_near(l.slope, rows[i][5], 1e-9);
    }
    assert_true(isnan(esp_loss_clipped(NAN, 1, (esp_clip){0.2, 0.2}).value));
}

TEST(length_penalty_and_kl_estimators) {
    for (int i = 0; i < 3; i++)
        assert_near(esp_length_penalty(80 + 10 * i, 100, 20, 1), -0.5 * i, 1e-12);
    assert_near(esp_length_penalty(3, 100, 20, 1), 0, 0);
    assert_near(esp_loss_kl(ESP_KL_K2, 0.5).value, 0.125, 1e-6);
    assert_near(esp_loss_kl(ESP_KL_K3, 0.5).value, 0.106531, 1e-6);
    assert_near(esp_loss_kl(ESP_KL_K3, 0.5).slope, 0.393469, 1e-6);
    assert_near(esp_loss_kl(ESP_KL_K3, -1.0 + 1.2).value, 0.018731, 1e-6);
    assert_near(esp_loss_logistic(-1000).value, 1000, 1e-9);
    assert_near(esp_loss_logistic(1000).slope, 0, 1e-9);
}

TEST(gspo_clips_the_whole_sequence) {
    for (int sign = -1; sign <= 1; sign += 2) {
        rig *r = start(&esp_method_gspo, "--kl=1e-30");
        add(r, "a", 3, 1, 0, ESP_WHOLE);
        esp_batch *b = weigh(r);
        set(b->logp, LIST(0.1, -0.05, 0.04), 3);
        set(b->advantage, LIST(sign, sign, sign), 3);
        assert_near(loss(r), sign > 0 ? -1.0004 : 1.030455, 1e-5);
        for (int t = 0; t < 3; t++) assert_near(b->dlogp[t], sign > 0 ? 0 : 0.343485, 1e-5);
    }
}

TEST(loss_weights) {
    const double losses[] = {1, 3, 2, 2, 2, 6}, want[] = {2.666667, 2.5, 8, 1};
    rig *r = start(&esp_method_sft, "");
    add(r, "a", 2, 1, 0, ESP_APART);
    add(r, "a", 0, 1, 0, ESP_APART); /* has no token, so it does not count */
    add(r, "ab", 2, 1, 0, ESP_APART);
    esp_batch *b = weigh(r);
    for (esp_weighting weighting = 0; weighting <= ESP_PER_CONSTANT; weighting++) {
        esp_batch_weigh(b, weighting, 8);
        for (int t = 0; t < 6; t++) b->logp[t] = (float)-losses[t];
        assert_near(loss(r), want[weighting], 1e-5);
    }
}

TEST(sft_and_dpo) {
    rig *r = start(&esp_method_sft, "");
    add(r, "abc", 1, 1, 0, ESP_APART);
    set(weigh(r)->logp, LIST(-0.5, -1.5, -1), 3);
    assert_near(loss(r), 1, 1e-6);
    assert_values(r->batch.dlogp, -1.0 / 3, -1.0 / 3, -1.0 / 3);

    r = start(&esp_method_dpo, "");
    add(r, "a", 2, 1, 0, ESP_WHOLE);
    add(r, "a", 1, 1, 0, ESP_WITH_PREVIOUS);
    weigh(r);
    assert_near(loss(r), M_LN2, 1e-9);
    set(r->batch.logp, LIST(-4, -6, -12), 3);
    set(r->batch.logp_ref, LIST(-5, -6, -11.5), 3);
    assert_near(loss(r), 0.620957, 1e-5);
    assert_values(r->batch.dlogp, -0.046257, -0.046257, 0.046257);
}

/* The sequences train the nodes (2, 3), (2, 4, 5) and (6) of one tree. */
TEST(a_shared_node_is_clipped_for_each_sequence_apart) {
    const int nodes[] = {2, 3, 2, 4, 5, 6};
    const double ratios[] = {0, 0, 1.3, 1.1, 0.7, 1.0, 0.9};
    for (int by_sequence = 0; by_sequence < 2; by_sequence++) {
        rig *r = start(&esp_method_dr_grpo,
                       by_sequence ? "--loss-weights=sequence" : "--loss-weights=token");
        add(r, "a", 2, 2, 1.5, ESP_APART);
        add(r, "a", 3, 2, 0, ESP_APART);
        add(r, "a", 1, 2, 0, ESP_APART);
        esp_batch *b = weigh(r);
        for (int t = 0; t < 6; t++) b->logp[t] = (float)log(ratios[nodes[t]]);
        assert_near(loss(r), by_sequence ? -0.061111 : -0.05, 1e-5);
        double g[7] = {0};
        for (int t = 0; t < 6; t++) g[nodes[t]] += b->dlogp[t];
        if (by_sequence) assert_values(g + 2, 0.072222, -0.183333, 0, 0.055556, 0.15);
        if (!by_sequence) assert_values(g + 2, 0.108333, -0.183333, 0, 0.083333, 0.075);
    }
}

TEST(every_loss_matches_its_finite_differences) {
    const struct {
        const esp_method *method;
        const char *flags;
        esp_joining joining;
    } cases[] = {
        {&esp_method_grpo, "--kl=0.3 --dual-clip=1.4", ESP_APART},
        {&esp_method_gigpo, "--kl=0.3 --kl-estimator=k2 --ratio=sequence", ESP_WHOLE},
        {&esp_method_gspo, "--clip-low=0.5 --clip-high=0.5", ESP_WHOLE},
        {&esp_method_ttexplore, "--kl=0.3", ESP_APART},
        {&esp_method_dpo, "--dpo.beta=0.7", ESP_WITH_PREVIOUS},
        {&esp_method_sft, "", ESP_APART},
    };
    esp_rng rng = esp_rng_seed(6);
    for (size_t c = 0; c < ESP_COUNT(cases); c++) {
        rig *r = start(cases[c].method, cases[c].flags);
        for (size_t i = 0; i < 4; i++)
            add(r, i % 2 ? "ab" : "a", 2 + i, 1, (double)(i * i),
                cases[c].joining == ESP_WITH_PREVIOUS && i % 2 == 0 ? ESP_WHOLE : cases[c].joining);
        esp_batch *b = weigh(r);
        for (size_t t = 0; t < b->tokens; t++) {
            b->logp[t] = (float)(0.3 * esp_rng_normal(&rng));
            b->logp_ref[t] = (float)(0.3 * esp_rng_normal(&rng));
        }
        for (size_t t = 0; t < b->tokens; t++) {
            const float middle = b->logp[t], step = 0x1p-12F;
            b->logp[t] = middle + step;
            double rise = loss(r);
            b->logp[t] = middle - step;
            rise -= loss(r);
            b->logp[t] = middle;
            loss(r);
            assert_near(b->dlogp[t], rise / (2 * step), 1e-4);
        }
    }
}

/* The gradient of a batch of targets of 1, 99 and more tokens, in trees of at most `tokens`. */
static float *gradient(const esp_method *method, esp_policy policy, int64_t tokens, double *value) {
    const size_t lengths[] = {1, 99, 7, 30, 2, 12};
    const bool pairs = method == &esp_method_dpo;
    rig *r = start(method, "");
    esp_rng rng = esp_rng_seed(2);
    for (size_t i = 0; i < ESP_COUNT(lengths); i++) {
        add(r, "a", lengths[i], 3, (double)i, pairs && i % 2 ? ESP_WITH_PREVIOUS : ESP_WHOLE);
        const esp_ids *ids = &r->episodes[i]->trace.branches.items[0].ids;
        for (size_t t = 3; t < ids->len; t++)
            ids->items[t] = (int32_t)esp_rng_below(&rng, TEST_VOCAB);
    }
    esp_batch *b = weigh(r);
    esp_learner learner = {NULL, tokens};
    assert_ok(esp_workspace_new(test_arena, policy.model->params.dev, &learner.space, &test_err));
    assert_ok(esp_learner_score(&learner, policy, b, b->logp_old, &test_err));
    assert_ok(esp_learner_score(&learner, (esp_policy){policy.model}, b, b->logp_ref, &test_err));
    const esp_params *params = &policy.adapter->params;
    ESP_OP(params->dev, zero, params->grads);
    assert_ok(esp_learner_learn(&learner, policy, b, method->loss, r->state, value, &test_err));
    return test_download(params, params->grads);
}

TEST(pitfall_7_the_gradient_does_not_depend_on_the_split) {
    const esp_method *const methods[] = {&esp_method_sft, &esp_method_gspo, &esp_method_dpo};
    esp_model *model = test_model(test_device(ESP_DEVICE_CPU, 1), 0);
    esp_policy policy = {model, test_adapter(model, 1)};
    for (size_t m = 0; m < ESP_COUNT(methods); m++) {
        double whole_loss, split_loss;
        const float *whole = gradient(methods[m], policy, 4096, &whole_loss);
        for (int64_t tokens = 1; tokens < 130; tokens += 40) {
            const float *split = gradient(methods[m], policy, tokens, &split_loss);
            double error = 0, size = 0;
            for (int64_t i = 0; i < policy.adapter->params.grads.cols; i++) {
                error += pow((double)split[i] - whole[i], 2);
                size += pow((double)whole[i], 2);
            }
            assert_near(split_loss, whole_loss, 1e-9);
            assert_near(sqrt(error / size), 0, 1e-5);
        }
    }
}

TEST(importance_weights_are_capped_and_leave_nothing_to_clip) {
    const esp_branch sampled = {.written.len = 3, .logp.len = 3}, given = {.written.len = 1};
    esp_item items[] = {{&sampled}, {&given, .first = 3}};
    esp_batch b = {.items = {items, 2},
                   .weight = (float[]){0.5F, 0.5F, 0.5F, 0.5F},
                   .logp_old = (float[]){-1, -1, -3, 0},
                   .logp = (float[]){-1, -1.5F, -1, -2}};
    esp_importance sums = {0};
    esp_importance_correct(&b, 0, 2, 2, &sums);
    assert_values(b.weight, 0.5, 0.303265, 1, 0.5);
    assert_values(b.logp_old, -1, -1.5, -1, 0);
    assert_values(LIST(sums.tokens, sums.gap, sums.capped), 3, 2.5, 1);
}

TEST_MAIN(CASE(importance_weights_are_capped_and_leave_nothing_to_clip), CASE(group_advantages),
          CASE(reinforce_takes_its_baseline_from_earlier_steps_only),
          CASE(pitfall_5_equal_rewards_and_lone_samples_give_no_signal), CASE(gigpo_advantages),
          CASE(ttexplore_advantages), CASE(a_sub_task_is_solved_by_any_progress_beyond_its_start),
          CASE(pitfall_8_observations_do_not_eat_the_reward), CASE(the_clipped_objective),
          CASE(length_penalty_and_kl_estimators), CASE(gspo_clips_the_whole_sequence),
          CASE(loss_weights), CASE(sft_and_dpo),
          CASE(a_shared_node_is_clipped_for_each_sequence_apart),
          CASE(every_loss_matches_its_finite_differences),
          CASE(pitfall_7_the_gradient_does_not_depend_on_the_split))
