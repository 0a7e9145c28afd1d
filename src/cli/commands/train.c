#include "cli/commands/train.h"

static bool has_group(const esp_method *method, const esp_option_group *group) {
    for (const esp_option_group *const *g = method->options; *g; g++)
        if (*g == group) return true;
    return false;
}

void cli_warn_of_strays(const cli_call *call, const esp_method *method) {
    for (size_t i = 0; i < call->options.settings.len; i++) {
        const esp_setting *s = &call->options.settings.items[i];
        bool of_a_method = false;
        for (const esp_method *const *m = cli_methods; *m; m++)
            of_a_method |= has_group(*m, s->group);
        if (!s->given || !of_a_method || has_group(method, s->group)) continue;
        esp_buf flag = {call->arena};
        esp_setting_flag(s, &flag);
        esp_warn(call->monitor, "%.*s has no effect on %s", ESP_STR_ARG(flag), method->name);
    }
}

esp_status cli_vet_sources(const esp_train_config *c, const esp_method *method, const char *env,
                           esp_error *err) {
    const bool offline = method->read || method->open;
    if (method->takes_pairs)
        return cli_require(env ? env : c->data, "--env, or --data with pairs,", err);
    if (method->either_source && !env == !c->data)
        return esp_fail(err, ESP_ERR_INPUT,
                        "%s learns from text or from play: give either --data or --env",
                        method->name);
    if (method->either_source) return ESP_OK;
    if (method->also_plays)
        return cli_require(c->data ? env : NULL, c->data ? "--env" : "--data", err);
    if (offline && (!c->data || env))
        return esp_fail(err, ESP_ERR_INPUT,
                        "%s learns from a file: give --data, not --env (espalier collect makes one "
                        "from an environment, and --eval-env validates in one)",
                        method->name);
    if (method->takes_subtasks) return cli_require(env, "--env", err);
    if (!offline && (!env || c->data || c->eval_data))
        return esp_fail(
            err, ESP_ERR_INPUT,
            "%s learns in an environment: give --env, not --data or --eval-data (qa:FILE "
            "makes one of prompts and answers)",
            method->name);
    if (offline && c->eval_every && !c->eval_data && !c->eval_env)
        return esp_fail(err, ESP_ERR_INPUT, "--eval-every needs --eval-data or --eval-env");
    return ESP_OK;
}

esp_status cli_vet_players(const esp_method *method, const esp_env *env, esp_error *err) {
    if (!env || !env->roles || method->for_teams) return ESP_OK;
    return esp_fail(err, ESP_ERR_INPUT,
                    "%s trains one player, and %s is a team's task; use --method magrpo",
                    method->name, env->spec);
}

/* So that the run can be resumed from any folder. */
static esp_status make_inputs_absolute(const cli_call *call, esp_error *err) {
    for (size_t i = 0; i < call->options.settings.len; i++) {
        const esp_names inputs = esp_setting_inputs(&call->options.settings.items[i]);
        for (const char **path = inputs.items; path < inputs.items + inputs.len; path++)
            if (**path != '/' && esp_exists(*path))
                ESP_TRY(esp_path_absolute(call->arena, *path, path, err));
    }
    return ESP_OK;
}

static esp_status find_method(const cli_call *call, const char *name, const esp_method **out,
                              esp_error *err) {
    if (!name || !esp_str_starts(esp_cstr(name), ESP_STR("own:")))
        return cli_find_method(name, out, err);
    for (size_t i = 0; i < call->own_methods.len; i++)
        if (!strcmp((*out = call->own_methods.items[i])->name, name)) return ESP_OK;
    return esp_fail(err, ESP_ERR_INPUT,
                    "%.100s is a loss that a program adds with esp_command_add_loss; check the "
                    "name, or train with that program",
                    name);
}

esp_status cli_settle_method(cli_call *call, const esp_method *method, esp_speaker *learner,
                             esp_error *err) {
    if (method->settle) ESP_TRY(method->settle(&call->options, learner, err));
    ESP_TRY(cli_inherit(call, err));
    return cli_prefer(call, method->defaults, err);
}

esp_status cli_vet_training(cli_call *call, esp_error *err) {
    const esp_train_config *c = CLI_CONFIG(call, esp_train_options);
    const esp_agent_config *agent = CLI_CONFIG(call, esp_agent_options);
    const esp_method *method;
    ESP_TRY(find_method(call, c->method, &method, err));
    cli_warn_of_strays(call, method);
    ESP_TRY(cli_vet_sources(c, method, agent->env, err));
    if (method->networks && method->networks->model_is_optional) return ESP_OK;
    return cli_require(cli_has_model(call) || cli_given(call, "thinker.model") ? call : NULL,
                       "--model", err);
}

static esp_status settle_options(cli_call *call, const esp_method **method, esp_speaker *learner,
                                 esp_error *err) {
    esp_train_config *c = CLI_CONFIG(call, esp_train_options);
    ESP_TRY(cli_require(c->out, "--out", err));
    if (c->method) {
        ESP_TRY(find_method(call, c->method, method, err));
        cli_warn_of_strays(call, *method);
        c->method = (*method)->name;
    }
    const bool two_lengths = c->steps && c->epochs;
    ESP_TRY(make_inputs_absolute(call, err));
    if (c->resume) {
        ESP_TRY(esp_world_match(call->world, esp_cstr(esp_exists(c->out) ? c->out : NULL),
                                "whether the run exists", ESP_SHARED_FOLDER, err));
        ESP_TRY(esp_run_adopt_options(c->out, &call->options, err));
    } else {
        ESP_TRY(esp_run_check_new(call->arena, c->out, err));
    }
    ESP_TRY(find_method(call, c->method, method, err));
    if ((*method)->steps_left && c->resume)
        ESP_TRY(esp_run_adopt_epochs(c->out, &call->options, err));
    if (two_lengths && !(*method)->steps_left)
        esp_warn(call->monitor, "--steps is given, so --epochs is ignored");
    return cli_settle_method(call, *method, learner, err);
}

static esp_status run(cli_call *call, esp_error *err) {
    const esp_train_config *c = CLI_CONFIG(call, esp_train_options);
    const esp_agent_config *agent = CLI_CONFIG(call, esp_agent_options);
    esp_trainer t = {call->arena, &call->options, .monitor = call->monitor, .world = call->world};
    cli_learner learner = {CLI_CONFIG(call, esp_tuning_options)};
    esp_env *env = NULL;
    ESP_TRY(cli_read_upstream(call, err));
    ESP_TRY(cli_match_options(call, err));
    ESP_TRY(settle_options(call, &t.method, &learner.speaker, err));
    ESP_TRY(cli_match_adopted(call, err));
    ESP_TRY(cli_vet_sources(c, t.method, agent->env, err));
    if (agent->env) ESP_TRY(cli_open_env(call, agent->env, &env, err));
    if (c->eval_every && !c->eval_data) t.eval_env = env;
    if (c->eval_env) ESP_TRY(cli_open_env(call, c->eval_env, &t.eval_env, err));
    if (t.method->networks) learner.tuning = NULL;
    if (t.method->networks && !t.method->networks->model_is_optional)
        ESP_TRY(cli_require(cli_has_model(call) ? call : NULL, "--model", err));
    learner.seed = c->seed;
    const bool writes =
        t.method->either_source || (t.method->networks && t.method->networks->model_writes);
    learner.samples = env || t.eval_env || writes;
    learner.only_reads = writes && !env;
    learner.as_a_team = t.method->for_teams;
    ESP_TRY(cli_make_agent(call, learner, &t.agent, &t.lm, err));
    t.agent.env = env;
    ESP_TRY(cli_vet_players(t.method, env, err));
    ESP_TRY(esp_train(&t, &call->result, err));
    esp_buf line = {call->arena};
    if (t.agent.team.roles && !t.product)
        esp_buf_printf(&line, "%s\n", c->out);
    else
        esp_buf_printf(&line, "%s/%s\n", c->out, t.product ? t.product : esp_lm_folder_name(t.lm));
    return cli_print(&line, err);
}

const cli_command cli_train = {
    .name = "train",
    .usage = "--method M --model X (--env E | --data FILE) --out RUN",
    .summary = "Trains a model, and prints the folder of the result.",
    .options = (const esp_option_group *const[]){CLI_TRAINING_OPTIONS, NULL},
    .defaults = (const char *const[]){CLI_THINKER_DEFAULTS, NULL},
    .takes_env = true,
    .takes_method = true,
    .on_all_ranks = true,
    .out_suffix = "",
    .run = run,
};
