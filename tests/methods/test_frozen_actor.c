/* While a thinker trains, the weights that the actor plays with keep their bytes. */
#include "methods/methods.h"
#include "support/check.h"
#include "support/models.h"
#include "train/policy_gradient.h"

/* An untrained thinker writes nothing well formed, and would get no gradient. */
static esp_status weigh(void *state, esp_batch *batch, esp_error *err) {
    const esp_pg *pg = state;
    for (size_t g = 0; g < pg->groups.len; g++) pg->groups.items[g].returns[0] += 1;
    return esp_method_ttexplore.weigh(state, batch, err);
}

/* All that a pass reads, on the CPU. */
static esp_str bytes_of(const esp_params *params) {
    esp_buf all = {test_arena};
    for (size_t i = 0; i < params->list.len; i++) {
        const esp_param *p = params->list.items[i];
        const size_t size = p->rows ? params->dev->ops->weight_bytes(p->weight.rows, p->weight.cols,
                                                                     p->weight.dtype)
                                    : (size_t)p->cols * sizeof(float);
        esp_buf_add(&all, (esp_str){p->rows ? p->weight.data : p->value.data, size});
    }
    assert_true(all.len && !all.failed);
    return (esp_str){all.ptr, all.len};
}

static void train_with(const char *rank) {
    const esp_option_group *const groups[] = {&esp_train_options,   &esp_optimizer_options,
                                              &esp_machine_options, &esp_tuning_options,
                                              &esp_agent_options,   &esp_thinker_options};
    const char *const settings[][2] = {
        {"out", test_path(rank)}, {"lora_rank", rank},   {"steps", "3"},
        {"batch_size", "2"},      {"lr", "0.01"},        {"system", ""},
        {"max_turns", "3"},       {"weight_decay", "1"}, {"thinker.request", ""}};
    esp_method method = esp_method_ttexplore;
    esp_options o = {test_arena};
    method.weigh = weigh;
    for (size_t i = 0; i < ESP_COUNT(groups); i++)
        assert_ok(esp_options_add(&o, groups[i], &test_err));
    for (const esp_option_group *const *g = method.options; *g; g++)
        assert_ok(esp_options_add(&o, *g, &test_err));
    for (size_t i = 0; i < ESP_COUNT(settings); i++)
        assert_ok(esp_options_set(&o, esp_cstr(settings[i][0]), settings[i][1], &test_err));

    const esp_lm_config folder = {test_path("model")};
    const esp_sampling_config sampling = {1, .top_p = 1, .max_new_tokens = 3};
    esp_lm *thinker, *actor;
    esp_env *env;
    assert_ok(esp_lm_open(test_arena, &folder, esp_options_get(&o, &esp_machine_options),
                          esp_options_get(&o, &esp_tuning_options), esp_rng_seed(0), NULL, &thinker,
                          &test_err));
    assert_ok(esp_lm_open_beside(thinker, &folder, NULL, (esp_rng){0}, 4, NULL, &actor, &test_err));
    assert_ok(esp_env_locks.open(test_arena, &(esp_env_args){.argument = "2"}, &env, &test_err));
    env->spec = "locks:2";
    esp_trainer t = {test_arena, &o, &method, thinker,
                     .agent = {env,
                               &esp_strategy_ttexplore,
                               esp_options_get(&o, &esp_agent_options),
                               {actor, actor->policy, sampling},
                               .engine = thinker->engine,
                               .concurrency = 4,
                               .thinker = {esp_options_get(&o, &esp_thinker_options),
                                           .role = {thinker, thinker->policy, sampling}},
                               .traced = ESP_THINKER}};

    const esp_policy learner = thinker->policy;
    const esp_params *frozen = &actor->policy.model->params;
    const esp_params *learning =
        learner.adapter ? &learner.adapter->params : &learner.model->params;
    const esp_str frozen_before = bytes_of(frozen), learning_before = bytes_of(learning);
    assert_int_equal(actor->policy.model == learner.model, learner.adapter != NULL);
    assert_ok(esp_train(&t, &(esp_buf){test_arena}, &test_err));
    assert_true(!esp_str_equal(bytes_of(learning), learning_before));
    assert_true(esp_str_equal(bytes_of(frozen), frozen_before));
    assert_true(!actor->policy.adapter);
}

TEST(the_actor_keeps_its_bytes_under_an_adapter_and_beside_a_full_model) {
    test_lm(NULL, 0);
    train_with("4");
    train_with("0");
}

TEST_MAIN(CASE(the_actor_keeps_its_bytes_under_an_adapter_and_beside_a_full_model))
