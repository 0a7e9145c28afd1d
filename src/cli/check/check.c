/* Trying a recipe, a model, data or an environment, without training. */
#include "cli/check/check.h"

#include "cli/commands/train.h"
#include "cli/shipped.h"
#include "methods/methods.h"
#include "train/supervised.h"

#include <inttypes.h>
#include <math.h>

typedef struct {
    int64_t show, episodes;
    esp_names set;
    bool json;
} check_config;

#define FIELD(f) ESP_FIELD(check_config, f)
static const esp_option options[] = {
    {FIELD(show), .initial = "1", .max = 1e9,
     .help = "Records or episodes to show token by token."},
    {FIELD(episodes), .initial = "2", .max = 1e6,
     .help = "Episodes that the model plays, or else the expert."},
    {FIELD(set), .value = "KEY=VALUE", .help = "For a recipe, as with run."},
    {FIELD(json), .help = "Prints one JSON object in place of the text."},
};
static const esp_option_group group = ESP_GROUP("Checking", NULL, check_config, options);

/* A short chat shows the template, and that the weights give numbers. */
static esp_status try_chat(cli_findings *f, const esp_lm *lm, esp_error *err) {
    esp_utterance said[] = {{{"user", ESP_STR("What is 2 + 2?")}},
                            {{"assistant", ESP_STR("It is 4.")}},
                            {{"user", ESP_STR("And 3 + 3?")}},
                            {{"assistant", ESP_STR("It is 6.")}}};
    const esp_dialogue chat = {said, ESP_COUNT(said)};
    cli_token_tally tally = {f->arena};
    esp_batch batch = {f->arena};
    esp_trace trace = {0};
    esp_learner learner;
    double sum = 0;
    ESP_TRY(esp_supervised_chat(&lm->codec, f->arena, &chat, &trace, err));
    esp_trace_truncate(&trace, (size_t)lm->context);
    if (!trace.written) return ESP_OK;
    ESP_TRY(esp_batch_add(&batch, &trace, ESP_APART, err));
    ESP_TRY(esp_batch_seal(&batch, err));
    ESP_TRY(esp_learner_new(f->arena, lm, 0, &f->monitor, &learner, err));
    ESP_TRY(esp_learner_score(&learner, lm->policy, &batch, batch.logp, err));
    for (size_t i = 0; i < batch.tokens; i++) sum -= batch.logp[i];
    if (!isfinite(sum))
        return esp_fail(err, ESP_ERR_INPUT,
                        "the model's loss is not finite; its weights are damaged");
    cli_findings_fact(f, "loss", "%.3g a token, on the chat below", sum / (double)batch.tokens);
    esp_put_real(&f->json, "loss", sum / (double)batch.tokens);
    if (trace.branches.len > 1)
        esp_warn(&f->monitor, "the template rewrites earlier turns, so each reply is learned in a "
                              "sequence of its own");
    if (f->to_show) cli_show_trace(f, &tally, lm, "a chat", &trace, 0);
    cli_put_samples(f, &tally);
    return ESP_OK;
}

static void put_codec(cli_findings *f, const esp_lm *lm) {
    const esp_codec *codec = &lm->codec;
    esp_buf ends = {f->arena};
    if (codec->trouble) esp_warn(&f->monitor, "%s", codec->trouble_error.message);
    if (lm->policy.model->config.encoder || !codec->template) return;
    const char *template = codec->plain                ? "none (--layout plain)"
                           : lm->config->chat_template ? lm->config->chat_template
                           : esp_template_is_default(codec->template)
                               ? "Espalier's, for want of its own"
                               : "its own";
    cli_findings_fact(f, "template", "%s", template);
    esp_put_ids(&f->json, "end_tokens", codec->end_tokens.items, codec->end_tokens.len);
    for (size_t i = 0; i < codec->end_tokens.len; i++) {
        if (i) esp_buf_char(&ends, ' ');
        esp_buf_add(&ends, esp_tokenizer_bytes(codec->tokenizer, codec->end_tokens.items[i]));
    }
    if (ends.len)
        cli_findings_quote(f, "end tokens", (esp_str){ends.ptr, ends.len});
    else
        esp_warn(&f->monitor, "the model has no end token, so only --stop ends a reply");
}

static esp_status check_model(cli_findings *f, const char *name, const esp_lm *lm, bool is_alone,
                              esp_error *err) {
    cli_findings_begin(f, "model", "Model", name);
    if (!lm) {
        cli_findings_fact(f, "endpoint", is_alone ? "not asked; with --env it plays" : "yes");
        return cli_findings_end(f, err);
    }
    const esp_config *c = &lm->policy.model->config;
    const int64_t weights = esp_params_count(&lm->policy.model->params);
    cli_findings_fact(f, "architecture",
                      "%s, %" PRId64 " layers of width %" PRId64 ", %.3g million weights", c->type,
                      c->layers, c->dim, (double)weights / 1e6);
    if (lm->source.adapter)
        cli_findings_fact(f, "adapter", "%s, on %s", lm->source.adapter, lm->source.name);
    cli_findings_fact(f, "tokens", "%" PRId64 " in the vocabulary, %" PRId64 " in the context",
                      c->vocab, lm->context);
    esp_put_text(&f->json, "architecture", c->type);
    esp_put_int(&f->json, "weights", weights);
    esp_put_int(&f->json, "vocabulary", c->vocab);
    esp_put_int(&f->json, "context", lm->context);
    put_codec(f, lm);
    if (is_alone && !c->encoder && lm->codec.template)
        ESP_TRY(cli_findings_take(f, try_chat(f, lm, err), err));
    return cli_findings_end(f, err);
}

/* Data that is an environment's tasks is checked as that, unless a method or one is named. */
static esp_status open_data(cli_call *call, esp_trainer *t, cli_data *data, esp_error *err) {
    esp_agent_config *agent = CLI_CONFIG(call, esp_agent_options);
    const bool is_corpus = t->method == &esp_method_lm || t->method == &esp_method_mlm;
    const bool is_piped = !esp_is_plain_file(t->config->data);
    ESP_TRY(cli_data_open(call, t->config->data, is_corpus, data, err));
    if (t->method) return ESP_OK;
    if (data->env && !agent->env && !is_piped)
        ESP_NEED(agent->env = esp_format(call->arena, "%s:%s", data->env, data->path));
    return data->method ? cli_find_method(data->method, &t->method, err) : ESP_OK;
}

static esp_status try_targets(esp_arena *scratch, const cli_call *call, const esp_lm *lm,
                              esp_error *err) {
    const esp_tuning_config *tuning = CLI_CONFIG(call, esp_tuning_options);
    return esp_adapter_create(scratch, lm->policy.model, 1, 1, tuning->lora_targets,
                              esp_rng_seed(0), &(esp_adapter *){0}, err);
}

static esp_status open_all(cli_call *call, esp_trainer *t, cli_data *data, esp_error *err) {
    const esp_agent_config *agent = CLI_CONFIG(call, esp_agent_options);
    esp_lm_config *model = CLI_CONFIG(call, esp_lm_options);
    esp_env *env = NULL;
    ESP_TRY(cli_read_upstream(call, err));
    if (t->config->method) ESP_TRY(cli_find_method(t->config->method, &t->method, err));
    if (t->method && (t->config->data || agent->env))
        ESP_TRY(cli_vet_sources(t->config, t->method, agent->env, err));
    if (t->config->data) ESP_TRY(open_data(call, t, data, err));
    if (t->method) cli_warn_of_strays(call, t->method);
    ESP_TRY(t->method ? cli_settle_method(call, t->method, &(esp_speaker){0}, err)
                      : cli_inherit(call, err));
    const bool may_mask = !t->config->method && (!t->method || t->method == &esp_method_lm);
    if (may_mask && !agent->env) model->accepts = ESP_ANY_MODEL;
    if (agent->env) ESP_TRY(cli_open_env(call, agent->env, &env, err));
    if (t->config->method) ESP_TRY(cli_vet_players(t->method, env, err));
    if (t->config->eval_env) ESP_TRY(cli_open_env(call, t->config->eval_env, &t->eval_env, err));
    const cli_learner nobody = {.seed = t->config->seed, .samples = env};
    ESP_TRY(cli_make_agent(call, nobody, &t->agent, &t->lm, err));
    t->agent.env = env;
    if (!t->agent.actor.lm) t->lm = NULL;
    if (may_mask && t->method && t->lm && t->lm->policy.model->config.encoder)
        t->method = &esp_method_mlm;
    return t->lm && cli_given(call, "lora_targets") ? ESP_WITH_ARENA(try_targets, call, t->lm, err)
                                                    : ESP_OK;
}

static esp_status check_parts(cli_findings *f, cli_call *call, esp_error *err) {
    const check_config *c = CLI_CONFIG(call, group);
    const esp_lm_config *model = CLI_CONFIG(call, esp_lm_options);
    esp_trainer t = {call->arena, &call->options, .monitor = call->monitor,
                     .config = CLI_CONFIG(call, esp_train_options)};
    cli_data data = {0};
    const esp_status status = open_all(call, &t, &data, err);
    if (status) return cli_findings_take(f, status, err);
    if (model->model) ESP_TRY(check_model(f, model->model, t.lm, !data.path && !t.agent.env, err));
    if (data.path) ESP_TRY(cli_check_data(f, &t, &data, err));
    return t.agent.env ? cli_check_env(f, &t.agent, c->episodes, t.config->seed, err) : ESP_OK;
}

/* Sets the option that a word stands for, unless it is a recipe. */
static esp_status read_word(cli_call *call, const char *word, const char **recipe, esp_error *err) {
    const char *ending = strrchr(word, '.'), *key = "data";
    *recipe = word;
    if (ending && (esp_caseless_same(ending, ".yaml") || esp_caseless_same(ending, ".yml")))
        return ESP_OK;
    *recipe = NULL;
    if (esp_is_folder(word)) {
        key = "model";
    } else if (!esp_exists(word) && strchr(word, ':')) {
        key = esp_is_endpoint(word) ? "model" : "env";
    } else if (!esp_exists(word) && !ending && strcmp(word, "-") != 0) {
        ESP_TRY(cli_shipped_find(call->arena, word, recipe, err));
        if (*recipe) return ESP_OK;
    }
    if (!cli_given(call, key)) return esp_options_set(&call->options, esp_cstr(key), word, err);
    return esp_fail(err, ESP_ERR_INPUT, "%s would be a second --%s; give it with its own flag",
                    word, key);
}

/* A recipe has options of its own. */
static esp_status refuse_strays(const cli_call *call, bool is_recipe, esp_error *err) {
    for (size_t i = 0; is_recipe && i < call->options.settings.len; i++) {
        const esp_setting *s = &call->options.settings.items[i];
        if (s->given && s->group != &group && s->group != &esp_machine_options &&
            strcmp(s->key, "out") != 0 && strcmp(s->key, "seed") != 0)
            return esp_fail(err, ESP_ERR_INPUT, "a recipe takes %s as --set STAGE.%s=VALUE", s->key,
                            s->key);
    }
    if (is_recipe) return ESP_OK;
    ESP_TRY(esp_options_refuse(&call->options, "set", "a recipe", err));
    const bool has_subject =
        cli_has_model(call) || cli_given(call, "data") || cli_given(call, "env");
    return cli_require(has_subject ? call : NULL, "a recipe, --model, --data or --env", err);
}

static esp_status run(cli_call *call, esp_error *err) {
    const check_config *c = CLI_CONFIG(call, group);
    const char *recipe = NULL;
    cli_findings *f;
    if (call->words.len) ESP_TRY(read_word(call, call->words.items[0], &recipe, err));
    ESP_TRY(refuse_strays(call, recipe, err));
    ESP_ALLOC(call->arena, f, 1);
    ESP_TRY(cli_findings_open(f, call->arena, call->monitor, c->json, err));
    f->to_show = c->show;
    call->monitor = &f->monitor;
    const esp_status status =
        recipe ? cli_check_recipe(f, recipe, c->set, err) : check_parts(f, call, err);
    call->monitor = f->outer;
    return status ? status : cli_findings_close(f, &call->result, err);
}

const cli_command cli_check = {
    .name = "check",
    .usage = "(RECIPE | [--model X] [--data FILE] [--env E]) [--json]",
    .summary = "Tries a recipe, a model, data or an environment without training, and shows which "
               "tokens would carry loss.",
    .options = (const esp_option_group *const[]){&group, CLI_TRAINING_OPTIONS, NULL},
    .defaults = (const char *const[]){CLI_THINKER_DEFAULTS, NULL},
    .takes_env = true,
    .takes_method = true,
    .word_count = 1,
    .run = run,
};
