#include "support/rig.h"

#include "support/check.h"

typedef struct {
    const test_dice *env;
    int64_t task;
    esp_rng history;
} roll;

static esp_status dice_count(esp_env *env, esp_split split, int64_t *out, esp_error *err) {
    (void)env, (void)split, (void)err;
    *out = 100;
    return ESP_OK;
}

static esp_status dice_begin(esp_env *env, esp_task task, esp_arena *arena, void **episode,
                             esp_opening *out, esp_error *err) {
    const roll start = {(test_dice *)env, task.index, esp_rng_seed((uint64_t)task.index)};
    ESP_NEED(*episode = esp_arena_copy(arena, &start, 1, sizeof start));
    *out = (esp_opening){.observation = esp_cstr(esp_format(arena, "door %d", (int)task.index))};
    return ESP_OK;
}

static esp_status dice_step(void *episode, esp_str action, esp_arena *arena, esp_step *out,
                            esp_error *err) {
    roll *r = episode;
    for (size_t i = 0; i < action.len; i++)
        r->history = esp_rng_fork(r->history, (unsigned char)action.ptr[i]);
    const uint64_t hash = esp_rng_next(&r->history);
    if (r->env->before_step) ESP_TRY(r->env->before_step(r->task, hash, err));
    const bool ends = hash % 4 == 0;
    *out = (esp_step){esp_cstr(esp_format(arena, "go north %d", (int)(hash >> 61))),
                      (double)(hash >> 8 & 3) * (ends ? 1 : 0.125),
                      .state = ends ? ESP_TERMINATED : ESP_RUNNING};
    return ESP_OK;
}

static esp_status dice_snapshot(void *episode, esp_arena *arena, void **copy, esp_error *err) {
    ESP_NEED(*copy = esp_arena_copy(arena, episode, 1, sizeof(roll)));
    return ESP_OK;
}

static void set_options(esp_options *o, const esp_method *method, const char *flags) {
    const esp_option_group *const groups[] = {
        &esp_train_options, &esp_optimizer_options, &esp_machine_options, &esp_tuning_options,
        &esp_agent_options, &esp_sampling_options,  &esp_lm_options};
    for (size_t i = 0; i < ESP_COUNT(groups); i++)
        assert_ok(esp_options_add(o, groups[i], &test_err));
    for (const esp_option_group *const *g = method->options; *g; g++)
        assert_ok(esp_options_add(o, *g, &test_err));
    char *rest = esp_format(test_arena,
                            "--model=%s --memory=256M --threads=1 --max-new-tokens=5 --max-turns=4 "
                            "--lora-rank=2 --batch-size=3 %s",
                            test_path("model"), flags);
    for (char *word; (word = strtok_r(rest, " ", &rest));)
        assert_ok(esp_options_parse(o, 1, &word, NULL, &test_err));
    for (const char *const *d = method->defaults; d && *d; d += 2)
        assert_ok(esp_options_prefer(o, d[0], d[1], &test_err));
}

test_rig *test_rig_start(const esp_method *method, const char *flags) {
    test_rig *r = test_alloc(1, sizeof *r);
    esp_options *o = &r->options;
    esp_trainer *t = &r->trainer;
    o->arena = r->batch.arena = test_arena;
    set_options(o, method, flags);
    if (!esp_exists(test_path("model"))) test_lm(NULL, 0);
    r->dice.ops =
        (esp_env_ops){sizeof(esp_env_ops), dice_count, dice_begin, dice_step, dice_snapshot};
    r->dice.base = (esp_env){&r->dice.ops, "dice:1"};
    *t = (esp_trainer){test_arena,
                       o,
                       method,
                       .config = esp_options_get(o, &esp_train_options),
                       .tasks = 100,
                       .episodes = {test_arena},
                       .trees = {test_arena}};
    const esp_machine_config *machine = esp_options_get(o, &esp_machine_options);
    assert_ok(esp_lm_open(test_arena, esp_options_get(o, &esp_lm_options), machine,
                          esp_options_get(o, &esp_tuning_options), esp_rng_seed(0), NULL, &t->lm,
                          &test_err));
    const esp_sampling_config *sampling = esp_options_get(o, &esp_sampling_options);
    t->agent = (esp_agent){&r->dice.base,
                           &esp_strategy_react,
                           esp_options_get(o, &esp_agent_options),
                           {t->lm, t->lm->policy, *sampling},
                           .engine = t->lm->engine,
                           .concurrency = machine->concurrency};
    assert_ok(esp_trainer_add_model(t, "actor", t->lm, esp_options_get(o, &esp_optimizer_options),
                                    "--lr", &test_err));
    assert_ok(method->start(t, &t->state, &test_err));
    assert_ok(esp_learner_new(test_arena, t->lm, t->config->micro_batch_tokens, NULL, &t->learner,
                              &test_err));
    return r;
}

void test_shake(esp_params *params, double size, uint64_t seed) {
    esp_rng rng = esp_rng_seed(seed);
    for (int64_t i = 0; i < params->values.cols; i++)
        esp_row(params->values, 0)[i] += (float)(size * esp_rng_normal(&rng));
    esp_params_refresh(params);
}
