/* The public API, through the shared library. */
#include "library/soft_clip.h"
#include "support/check.h"

#include <math.h>
#include <stdatomic.h>

/* An episode of three turns, each of which earns a reward if the reply has an odd length. */
typedef enum { SOUND, FLAT, BAD_REWARD, BAD_PROGRESS, BLIND, MUTE, BROKEN } flaw;
static struct {
    flaw flaw;
    atomic_int begun, ended;
    int turns[4096];
} game;

static esp_status begin(void *context, const esp_own_task *task, void **episode,
                        esp_own_opening *out, esp_error *err) {
    (void)context;
    if (game.flaw == BROKEN && task->index % 2) return esp_fail(err, ESP_ERR_IO, "it is stuck");
    *episode = &game.turns[game.begun++ % ESP_COUNT(game.turns)];
    *(int *)*episode = 0;
    out->observation = task->index % 2 ? "odd one" : "even \xff";
    return ESP_OK;
}

static esp_status step(void *episode, esp_str action, esp_own_step *out, esp_error *err) {
    (void)err;
    out->observation = game.flaw == BLIND ? NULL : "again";
    out->reward = game.flaw != FLAT && action.len % 2;
    if (game.flaw == BAD_REWARD) out->reward = NAN;
    out->done = ++*(int *)episode == 3;
    out->progress += game.flaw == BAD_PROGRESS ? 2 : 0.25;
    return game.flaw == MUTE || action.ptr[action.len] ? ESP_ERR_IO : ESP_OK;
}

static void end(void *episode) {
    (void)episode;
    game.ended++;
}

static esp_own_env parity = {sizeof parity, "parity", NULL, begin, step, end};

typedef const char *const flags[];

static void set_all(esp_command *c, flags pairs) {
    for (; *pairs; pairs += 2) assert_ok(esp_command_set(c, pairs[0], pairs[1], &test_err));
}

static esp_command *command(const char *name, flags pairs) {
    esp_command *c;
    assert_ok(esp_command_new(test_arena, name, &c, &test_err));
    assert_ok(esp_command_add_env(c, &parity, &test_err));
    set_all(c, (flags){"threads", "1", NULL});
    set_all(c, pairs);
    return c;
}

static void make_model(void) {
    game.flaw = SOUND;
    parity.fingerprint = NULL;
    esp_command *c = command("init", (flags){"env", "own:parity", "dim", "16", "layers", "1",
                                             "heads", "1", "out", test_path("new"), NULL});
    assert_ok(esp_command_run(c, &test_err));
}

static esp_command *training(const char *method, const char *out, const esp_own_loss *loss) {
    esp_command *c =
        command("train", (flags){"method", method, "model", test_path("new"), "out", test_path(out),
                                 "steps", "3", "batch-size", "2", "lora_rank", "0", "lr", "0.01",
                                 "updates", "2", NULL});
    if (loss) assert_ok(esp_command_add_loss(c, loss, &test_err));
    if (strstr(method, "sft"))
        set_all(c, (flags){"data", test_file("text.jsonl", "{\"text\":\"odd one again\"}"), NULL});
    else
        set_all(c, (flags){"env", "own:parity", "group-size", "4", "max-new-tokens", "3", "window",
                           "0", NULL});
    return c;
}

static double number(const esp_command *c, const char *key) {
    double value;
    assert_ok(esp_command_number(c, key, &value, &test_err));
    return value;
}

static esp_str weights(const char *run) {
    esp_str bytes;
    const char *path = esp_path(test_arena, test_path(run), "model/model.safetensors");
    assert_ok(esp_file_map(test_arena, path, &bytes, &test_err));
    return bytes;
}

TEST(the_example_s_loss_has_the_gradient_that_it_claims) {
    float logp[] = {-1, -0.5F, -2, -0.25F, -3}, slopes[5], unused[5];
    const float old[] = {-1, -0.9F, -1.2F, -2, -3.1F}, advantage[] = {1, -2, 0.5F, 1, -1},
                weight[] = {0.2F, 0.1F, 0.3F, 0.2F, 0.2F}, h = 0x1p-10F;
    const esp_own_tokens tokens = {sizeof tokens, 5, logp, old, NULL, advantage, weight};
    double sharpness = 2;
    soft_clip(&sharpness, &tokens, slopes);
    assert_near(slopes[0], -0.2, 1e-7); /* the plain policy gradient */
    for (size_t t = 0; t < tokens.count; t++) {
        logp[t] += h;
        const double above = soft_clip(&sharpness, &tokens, unused);
        logp[t] -= 2 * h;
        const double below = soft_clip(&sharpness, &tokens, unused);
        logp[t] += h;
        assert_near(slopes[t], (above - below) / (2 * h), 1e-5);
    }
}

/* The built-in loss at --kl 0.5 --clip-low 1 --clip-high 1e6, which never clips. */
static double unclipped(void *context, const esp_own_tokens *x, float *dlogp) {
    (void)context;
    double loss = 0;
    for (size_t t = 0; t < x->count; t++) {
        const double gain = x->advantage[t] * exp((double)x->logp[t] - x->logp_old[t]);
        const double d = (double)x->logp[t] - x->logp_ref[t];
        loss += x->weight[t] * (-gain + 0.5 * (expm1(-d) + d));
        dlogp[t] += (float)(x->weight[t] * -gain);
        dlogp[t] += (float)(0.5 * x->weight[t] * -expm1(-d));
    }
    return loss;
}

TEST(a_copy_of_the_built_in_loss_gives_the_same_bytes_on_every_base) {
    make_model();
    for (const char *const *base =
             (flags){"grpo", "dr-grpo", "dapo", "rloo", "reinforce", "gigpo", "ppo", NULL};
         *base; base++) {
        const esp_own_loss loss = {sizeof loss, "copy", *base, true, NULL, unclipped};
        const char *own = esp_format(test_arena, "own-%s", *base);
        esp_command *ours = training(*base, *base, NULL),
                    *theirs = training("own:copy", own, &loss);
        set_all(ours, (flags){"kl", "0.5", "clip-low", "1", "clip-high", "1e6", NULL});
        set_all(ours, (flags){"critic.solo-steps", "1", NULL});
        set_all(theirs, (flags){"critic.solo-steps", "1", NULL});
        assert_ok(esp_command_run(ours, &test_err));
        assert_ok(esp_command_run(theirs, &test_err));
        assert_true(number(ours, "last.kl") > 0);
        assert_near(number(theirs, "last.kl"), number(ours, "last.kl"), 1e-9);
        assert_near(number(theirs, "last.loss"), number(ours, "last.loss"), 1e-9);
        assert_true(esp_str_equal(weights(own), weights(*base)));
    }
}

typedef struct {
    int calls;
    double weight;
} census;

static double likelihood(void *context, const esp_own_tokens *x, float *dlogp) {
    census *c = context;
    double loss = 0;
    c->calls++;
    for (size_t t = 0; t < x->count; t++) {
        c->weight += x->weight[t];
        loss -= (double)x->weight[t] * x->logp[t];
        dlogp[t] = -x->weight[t];
    }
    return loss;
}

TEST(a_loss_can_learn_from_records) {
    make_model();
    const esp_own_loss loss = {sizeof loss, "sft", "sft", false, &(census){0}, likelihood};
    assert_ok(esp_command_run(training("sft", "ours", NULL), &test_err));
    assert_ok(esp_command_run(training("own:sft", "theirs", &loss), &test_err));
    assert_true(esp_str_equal(weights("ours"), weights("theirs")));
}

TEST(a_loss_sees_each_episode_once_and_whole_even_with_no_advantage) {
    make_model();
    game.flaw = FLAT;
    census seen = {0};
    const esp_own_loss loss = {sizeof loss, "count", "gspo", false, &seen, likelihood};
    esp_command *c = training("own:count", "run", &loss);
    set_all(c, (flags){"micro-batch-tokens", "16", NULL}); /* less than an episode */
    assert_ok(esp_command_run(c, &test_err));
    assert_int_equal(seen.calls, 3 * 2 * 2 * 4); /* steps, updates, tasks, episodes */
    assert_near(seen.weight, 3 * 2, 1e-5);
    assert_true(number(c, "last.grad_norm") > 0);
}

static double broken(void *context, const esp_own_tokens *x, float *dlogp) {
    dlogp[x->count - 1] = context ? NAN : 0;
    return context ? 0 : NAN;
}

TEST(mistakes_about_a_loss_are_refused) {
    make_model();
    esp_own_loss loss = {sizeof loss, "nan", "grpo", false, NULL, broken};
    assert_fails(esp_command_run(training("own:nan", "a", &loss), &test_err), ESP_ERR_NUMERIC,
                 "not finite");
    loss.context = &loss; /* now only a derivative is NaN */
    assert_fails(esp_command_run(training("own:nan", "d", &loss), &test_err), ESP_ERR_NUMERIC,
                 "loss of step 1 is not finite");
    assert_fails(esp_command_run(training("own:other", "b", &loss), &test_err), ESP_ERR_INPUT,
                 "esp_command_add_loss");
    esp_command *c = training("own:nan", "c", &loss);
    assert_fails(esp_command_add_loss(c, &loss, &test_err), ESP_ERR_INPUT, "added already");
    loss.base = "dpo";
    assert_fails(esp_command_add_loss(c, &loss, &test_err), ESP_ERR_INPUT, "one of sft, grpo");
    loss.compute = NULL;
    assert_fails(esp_command_add_loss(c, &loss, &test_err), ESP_ERR_INPUT, "compute");
    set_all(c, (flags){"kl", "0.1", NULL});
    assert_fails(esp_command_run(c, &test_err), ESP_ERR_INPUT, "--kl is only for a built-in loss");
}

static void stop_after_a_step(void *context, const char *label, int64_t done, int64_t total,
                              const char *detail) {
    if (!strcmp(label, "train") && done == 1 && total == 3 && strstr(detail, "reward"))
        esp_command_stop(context);
}

TEST(a_stopped_run_resumes_to_the_same_bytes_but_not_on_other_tasks) {
    make_model();
    double sharpness = 2;
    const esp_own_loss loss = {sizeof loss, "soft", "reinforce", false, &sharpness, soft_clip};
    assert_ok(esp_command_run(training("own:soft", "whole", &loss), &test_err));
    esp_command *c = training("own:soft", "parts", &loss);
    const esp_watcher watcher = {sizeof watcher, c, .progress = stop_after_a_step};
    assert_ok(esp_command_watch(c, &watcher, &test_err));
    assert_fails(esp_command_run(c, &test_err), ESP_ERR_INTERRUPTED, "step 1 is saved");
    assert_null(esp_command_result(c));
    for (int same = 0; same < 2; same++) {
        parity.fingerprint = same ? NULL : "other tasks";
        c = command("train", (flags){"resume", "true", "out", test_path("parts"), NULL});
        assert_ok(esp_command_add_loss(c, &loss, &test_err));
        const esp_status status = esp_command_run(c, &test_err);
        if (same) assert_ok(status);
        if (!same) assert_fails(status, ESP_ERR_INPUT, "has changed");
    }
    assert_true(esp_str_equal(weights("whole"), weights("parts")));
}

static esp_command *evaluation(const char *env) {
    return command("eval", (flags){"model", test_path("new"), "env", env, "episodes", "8",
                                   "max-new-tokens", "3", NULL});
}

TEST(an_environment_is_scored_alone_and_in_a_mixture) {
    make_model();
    esp_command *c = evaluation("own:parity");
    assert_ok(esp_command_run(c, &test_err));
    assert_near(number(c, "episodes"), 8, 0);
    assert_near(number(c, "progress"), 0.75, 1e-12);
    assert_near(number(c, "settings.thinker.temperature"), 0, 0);
    assert_fails(esp_command_number(c, "settings.env", &(double){0}, &test_err), ESP_ERR_INPUT,
                 "no number");
    assert_ok(esp_command_run(c = evaluation("mix:own:parity + game24:all"), &test_err));
    assert_non_null(strstr(esp_command_result(c), "\"own:parity\""));
    assert_fails(esp_command_run(evaluation("own:other"), &test_err), ESP_ERR_INPUT, "not added");
}

static void keep_warning(void *context, bool warning, const char *text) {
    if (warning) esp_buf_text(context, text);
}

TEST(a_broken_environment_fails_episodes_and_each_is_ended) {
    make_model();
    game.flaw = BROKEN;
    esp_command *c = evaluation("own:parity");
    esp_buf heard = {test_arena};
    const esp_watcher watcher = {sizeof watcher, &heard, keep_warning};
    assert_ok(esp_command_watch(c, &watcher, &test_err));
    assert_ok(esp_command_run(c, &test_err));
    assert_near(number(c, "failed"), 4, 0);
    assert_true(esp_str_find((esp_str){heard.ptr, heard.len},
                             ESP_STR("own:parity: begin: it is stuck"), 0) != ESP_NOT_FOUND);
    const char *const words[] = {[BAD_REWARD] = "make it a finite number",
                                 [BAD_PROGRESS] = "from 0 to 1",
                                 [BLIND] = "no observation",
                                 [MUTE] = "wrote no message"};
    for (game.flaw = BAD_REWARD; game.flaw <= MUTE; game.flaw++)
        assert_fails(esp_command_run(evaluation("own:parity"), &test_err), ESP_ERR_IO,
                     words[game.flaw]);
    assert_int_equal(game.begun, game.ended);
}

TEST(a_struct_from_a_newer_header_is_taken_unless_it_uses_what_is_new) {
    esp_command *c = command("eval", (flags){NULL});
    struct {
        esp_own_env known;
        const char *added;
    } newer = {{sizeof newer, "newer", NULL, begin, step}, "set"};
    assert_fails(esp_command_add_env(c, &newer.known, &test_err), ESP_ERR_UNSUPPORTED, "newer");
    newer.added = NULL;
    assert_ok(esp_command_add_env(c, &newer.known, &test_err));
    newer.known.size = 0;
    assert_fails(esp_command_add_env(c, &newer.known, &test_err), ESP_ERR_INPUT,
                 "sizeof(esp_own_env)");
}

/* Programs that were built against a release have these in them, so none may ever change. A new
 * member must start at or after the old sizeof: one in the padding would not show in `size`. */
#define AT(type, member, offset) assert_int_equal(offsetof(type, member), offset)
TEST(the_released_layouts_stay) {
    const esp_status in_order[] = {
        ESP_OK,          ESP_ERR_INPUT,      ESP_ERR_IO, ESP_ERR_MEMORY, ESP_ERR_UNSUPPORTED,
        ESP_ERR_NUMERIC, ESP_ERR_INTERRUPTED};
    for (size_t i = 0; i < ESP_COUNT(in_order); i++) assert_int_equal(in_order[i], i);
    assert_int_equal(sizeof(esp_error), 1024);
    assert_int_equal(sizeof(esp_str), 16);
    AT(esp_str, len, 8);
    AT(esp_watcher, context, 8);
    AT(esp_watcher, note, 16);
    AT(esp_watcher, progress, 24);
    AT(esp_own_task, split, 8);
    AT(esp_own_task, index, 16);
    AT(esp_own_task, seed, 24);
    AT(esp_own_opening, observation, 8);
    AT(esp_own_opening, goal, 16);
    AT(esp_own_opening, instructions, 24);
    AT(esp_own_step, observation, 8);
    AT(esp_own_step, reward, 16);
    AT(esp_own_step, progress, 24);
    AT(esp_own_step, done, 32);
    AT(esp_own_step, truncated, 33);
    AT(esp_own_step, success, 34);
    AT(esp_own_step, rejected, 35);
    AT(esp_own_env, name, 8);
    AT(esp_own_env, context, 16);
    AT(esp_own_env, begin, 24);
    AT(esp_own_env, step, 32);
    AT(esp_own_env, end, 40);
    AT(esp_own_env, count, 48);
    AT(esp_own_env, actions, 56);
    AT(esp_own_env, expert, 64);
    AT(esp_own_env, fingerprint, 72);
    AT(esp_own_tokens, count, 8);
    AT(esp_own_tokens, logp, 16);
    AT(esp_own_tokens, logp_old, 24);
    AT(esp_own_tokens, logp_ref, 32);
    AT(esp_own_tokens, advantage, 40);
    AT(esp_own_tokens, weight, 48);
    AT(esp_own_loss, name, 8);
    AT(esp_own_loss, base, 16);
    AT(esp_own_loss, wants_reference, 24);
    AT(esp_own_loss, context, 32);
    AT(esp_own_loss, compute, 40);
}

TEST(misuse_is_refused) {
    esp_command *c;
    assert_fails(esp_command_new(test_arena, "play", &c, &test_err), ESP_ERR_INPUT, "train, eval");
    assert_null(c);
    c = command("train", (flags){NULL});
    assert_fails(esp_command_set(c, "stesp", "1", &test_err), ESP_ERR_INPUT, "mean --steps");
    assert_fails(esp_command_set(c, "steps", "many", &test_err), ESP_ERR_INPUT, "whole number");
    assert_fails(esp_command_set(c, "--steps", "1", &test_err), ESP_ERR_INPUT, "dashes");
    assert_fails(esp_command_set(c, "resume", NULL, &test_err), ESP_ERR_INPUT, "a value");
    assert_fails(esp_command_add_env(c, &parity, &test_err), ESP_ERR_INPUT, "added already");
    assert_fails(esp_command_add_env(c, &(esp_own_env){sizeof parity, "a b"}, &test_err),
                 ESP_ERR_INPUT, "use letters");
    assert_fails(esp_command_add_env(c, &(esp_own_env){sizeof parity, "bare"}, &test_err),
                 ESP_ERR_INPUT, "begin and step");
    assert_fails(esp_command_run(c, &test_err), ESP_ERR_INPUT, "--out is missing");
    assert_fails(esp_command_number(c, "steps", &(double){0}, &test_err), ESP_ERR_INPUT,
                 "no result");
    assert_fails(esp_command_set(c, "out", "run", &test_err), ESP_ERR_INPUT, "runs once");
    assert_fails(esp_command_run(c, &test_err), ESP_ERR_INPUT, "runs once");
}

TEST_MAIN(CASE(the_example_s_loss_has_the_gradient_that_it_claims),
          CASE(a_copy_of_the_built_in_loss_gives_the_same_bytes_on_every_base),
          CASE(a_loss_can_learn_from_records),
          CASE(a_loss_sees_each_episode_once_and_whole_even_with_no_advantage),
          CASE(mistakes_about_a_loss_are_refused),
          CASE(a_stopped_run_resumes_to_the_same_bytes_but_not_on_other_tasks),
          CASE(an_environment_is_scored_alone_and_in_a_mixture),
          CASE(a_broken_environment_fails_episodes_and_each_is_ended),
          CASE(a_struct_from_a_newer_header_is_taken_unless_it_uses_what_is_new),
          CASE(the_released_layouts_stay), CASE(misuse_is_refused))
