/* From options to an agent: its strategies, and the models or endpoints that play its roles. */
#include "cli/cli.h"
#include "env/dialogue/patient.h"

#include "base/json_values.h"

/* The agent's speakers, and the part that an environment plays. */
typedef int part;
enum { PATIENT = ESP_SPEAKERS, PARTS };

static const struct {
    const esp_option_group *lm, *sampling, *endpoint;
} groups[PARTS] = {
    {&esp_lm_options, &esp_sampling_options, &esp_endpoint_options},
    {&esp_thinker_lm_options, &esp_thinker_sampling_options, &esp_thinker_endpoint_options},
    {&esp_patient_lm_options, &esp_patient_sampling_options, &esp_patient_endpoint_options},
};

static esp_lm_config *model_of(const cli_call *call, part who) {
    return esp_options_get(&call->options, groups[who].lm);
}

static esp_status inherit(cli_call *call, part who, esp_error *err) {
    const esp_lm_config *c = model_of(call, who);
    const esp_team_config *team = CLI_CONFIG(call, esp_team_options);
    const char *result = !c ? NULL : c->adapter ? c->adapter : c->model;
    if (!result && who == ESP_ACTOR && team && team->agents.len) result = team->agents.items[0];
    if (!result || !esp_is_folder(result)) return ESP_OK;
    return esp_run_inherit(result, groups[who].lm->prefix, &call->options, call->monitor, err);
}

bool cli_has_model(const cli_call *call) {
    const esp_team_config *team = CLI_CONFIG(call, esp_team_options);
    return model_of(call, ESP_ACTOR)->model || (team && team->agents.len);
}

static int thinker_sources(const cli_call *call) {
    const esp_lm_config *lm = model_of(call, ESP_THINKER);
    const esp_thinker_config *c = CLI_CONFIG(call, esp_thinker_options);
    return lm ? (lm->model || lm->adapter) + c->scripted + (c->random != NULL) : 0;
}

esp_status cli_inherit(cli_call *call, esp_error *err) {
    ESP_TRY(cli_find_drafter(call, err));
    ESP_TRY(cli_find_world_model(call, err));
    if (thinker_sources(call) && !cli_given(call, "strategy"))
        ESP_TRY(
            esp_options_set(&call->options, ESP_STR("strategy"), esp_strategy_ttexplore.name, err));
    ESP_TRY(inherit(call, ESP_THINKER, err)); /* first, since the actor's run has its options too */
    ESP_TRY(inherit(call, PATIENT, err));
    return inherit(call, ESP_ACTOR, err);
}

static esp_role_set role_set_of(const cli_call *call, bool samples) {
    esp_role_set c = {call->arena, *(esp_machine_config *)CLI_CONFIG(call, esp_machine_options),
                      call->monitor};
    if (!samples) c.machine.concurrency = 0;
    c.machine.world = call->world;
    return c;
}

esp_status cli_open_lm(cli_call *call, bool samples, esp_lm **out, esp_error *err) {
    const esp_role_set c = role_set_of(call, samples);
    return esp_lm_open(call->arena, model_of(call, ESP_ACTOR), &c.machine, NULL, (esp_rng){0},
                       call->monitor, out, err);
}

esp_status cli_open_encoder(cli_call *call, esp_encoder **out, esp_error *err) {
    ESP_TRY(cli_inherit(call, err));
    return esp_encoder_open(call->arena, model_of(call, ESP_ACTOR),
                            CLI_CONFIG(call, esp_machine_options), call->monitor, out, err);
}

esp_status cli_list_strategies(const cli_call *call, cli_strategy_list *out, esp_error *err) {
    const char *names = ((esp_agent_config *)CLI_CONFIG(call, esp_agent_options))->strategy;
    const esp_str all = esp_cstr(names ? names : cli_strategies[0]->name);
    *out = (cli_strategy_list){0};
    for (size_t at = 0, end; at <= all.len; at = end + 1) {
        const esp_strategy *strategy;
        end = ESP_MIN(esp_str_find(all, ESP_STR(","), at), all.len);
        const char *name = esp_strdup(call->arena, esp_str_trim(esp_str_slice(all, at, end)));
        ESP_NEED(name);
        ESP_TRY(cli_find_strategy(name, &strategy, err));
        for (size_t i = 0; i < out->len; i++)
            if (out->items[i] == strategy)
                return esp_fail(err, ESP_ERR_INPUT, "--strategy names %s twice; remove one",
                                strategy->name);
        ESP_PUSH(call->arena, *out, strategy);
    }
    const bool compares = call->command == &cli_eval || call->command == &cli_collect;
    if (compares || (out->len == 1 && !out->items[0]->retries)) return ESP_OK;
    return esp_fail(err, ESP_ERR_INPUT,
                    "%s takes one --strategy that plays a task once, such as react; %s is for eval",
                    call->command->name, names);
}

/* Without a model of its own, the thinker has the actor's. *same says whether that is all. */
static esp_status lend_model(const cli_call *call, bool *same, esp_error *err) {
    const esp_lm_config *actor = model_of(call, ESP_ACTOR);
    esp_lm_config *c = model_of(call, ESP_THINKER);
    *same = false;
    if (c->model) return ESP_OK;
    if (!actor->model)
        return esp_fail(err, ESP_ERR_INPUT,
                        "the thinker has no model; give --thinker.model or --thinker.scripted");
    *same = !c->adapter && !c->dtype && !c->chat_template && !c->chat_template_kwargs &&
            !c->max_context && !c->layout;
    esp_source base = {actor->model};
    if (c->adapter && !esp_is_endpoint(actor->model)) /* which may name an adapter itself */
        ESP_TRY(esp_source_find(call->arena, actor->model, NULL, call->monitor, &base, err));
    *c = (esp_lm_config){
        base.name,
        c->adapter ? c->adapter : actor->adapter,
        c->dtype ? c->dtype : actor->dtype,
        c->chat_template ? c->chat_template : actor->chat_template,
        c->chat_template_kwargs ? c->chat_template_kwargs : actor->chat_template_kwargs,
        c->max_context ? c->max_context : actor->max_context,
        c->layout ? c->layout : actor->layout,
    };
    return ESP_OK;
}

typedef struct {
    cli_call *call;
    esp_agent *agent;
    cli_learner learner;
    esp_role_set role_set;
} casting;

static esp_status open_role(casting *c, part who, const esp_lm_config *config, esp_role *role,
                            esp_error *err) {
    const esp_role_spec cast = {config, CLI_CONFIG(c->call, *groups[who].endpoint),
                                who == (part)c->learner.speaker ? c->learner.tuning : NULL,
                                cli_adapter_stream(c->learner)};
    return esp_role_set_load(&c->role_set, cast, role, err);
}

static esp_status load_actor(casting *c, esp_error *err) {
    if (!cli_has_model(c->call) && !c->learner.tuning) return ESP_OK;
    if (c->agent->team.size && (!c->learner.tuning || c->learner.as_a_team))
        return cli_load_team(c->call, &c->role_set, c->learner, c->agent, err);
    return open_role(c, ESP_ACTOR, model_of(c->call, ESP_ACTOR), &c->agent->actor, err);
}

static esp_status load_thinker(casting *c, esp_error *err) {
    esp_thinker *thinker = &c->agent->thinker;
    const esp_role *actor = &c->agent->actor;
    bool same;
    if (thinker->config->random) return esp_thinker_load_canned(thinker, c->call->arena, err);
    if (thinker->config->scripted) return ESP_OK;
    ESP_TRY(lend_model(c->call, &same, err));
    /* An actor that learns must not take the thinker with it. */
    if (same && !c->learner.tuning) {
        thinker->role =
            (esp_role){actor->lm, actor->policy, thinker->role.sampling, actor->endpoint};
        return ESP_OK;
    }
    ESP_TRY_AT(open_role(c, ESP_THINKER, model_of(c->call, ESP_THINKER), &thinker->role, err), err,
               "the thinker");
    return ESP_OK;
}

static esp_status check_thinker(const casting *c, bool thinks, esp_error *err) {
    const esp_thinker_config *config = c->agent->thinker.config;
    if (thinker_sources(c->call) > 1)
        return esp_fail(
            err, ESP_ERR_INPUT,
            "give only one of --thinker.model, --thinker.scripted and --thinker.random");
    if (c->learner.speaker == ESP_THINKER && (!thinks || config->scripted || config->random))
        return esp_fail(err, ESP_ERR_INPUT,
                        "only a model can learn to think, and with --strategy ttexplore; leave out "
                        "--strategy, --thinker.scripted and --thinker.random");
    if (!thinks && thinker_sources(c->call))
        esp_warn(c->call->monitor,
                 "no --strategy here has a thinker, so the one given is not used");
    if (thinks && c->learner.speaker != ESP_THINKER && !config->every && !config->stall)
        return esp_fail(err, ESP_ERR_INPUT,
                        "nothing would call the thinker; set --thinker.every or --thinker.stall "
                        "above 0, or use --strategy react");
    return ESP_OK;
}

static esp_status load_roles(casting *c, bool thinks, esp_error *err) {
    for (esp_speaker s = 0; s < ESP_SPEAKERS; s++) {
        const esp_sampling_config *sampling =
            esp_options_get(&c->call->options, groups[s].sampling);
        if (sampling) esp_agent_role(c->agent, s)->sampling = *sampling;
    }
    ESP_TRY(check_thinker(c, thinks, err));
    if (c->learner.speaker == ESP_THINKER) {
        ESP_TRY(load_thinker(c, err));
        return load_actor(c, err);
    }
    ESP_TRY(load_actor(c, err));
    return thinks && c->learner.samples ? load_thinker(c, err) : ESP_OK;
}

/* All but its weights are the actor's. */
static esp_status load_executor(casting *c, esp_error *err) {
    const esp_executor_config *own = c->agent->levels.executor;
    esp_role *role = &c->agent->executor;
    if (!own)
        return esp_fail(err, ESP_ERR_INPUT, "%s has no planner; use --strategy react",
                        c->call->command->name);
    if (!esp_role_has_model(&c->agent->actor))
        return esp_fail(err, ESP_ERR_INPUT,
                        "the expert names no sub-tasks; leave out --strategy, and give its "
                        "episodes to espalier cut");
    if (!own->model || !c->learner.samples) return ESP_OK;
    esp_lm_config *config =
        esp_arena_copy(c->call->arena, model_of(c->call, ESP_ACTOR), 1, sizeof *config);
    const cli_learner learner = c->learner;
    ESP_NEED(config);
    config->model = own->model;
    config->adapter = NULL;
    role->sampling = c->agent->actor.sampling;
    c->learner = (cli_learner){.samples = true};
    ESP_TRY_AT(open_role(c, ESP_ACTOR, config, role, err), err, "the executor, %s", own->model);
    c->learner = learner;
    return ESP_OK;
}

/* Unless the variables speak of it. */
static esp_status turn_thinking_off(esp_arena *arena, const char **variables, esp_error *err) {
    json_object *object;
    ESP_TRY(esp_codec_variables(arena, *variables ? *variables : "{}", &object, err));
    if (esp_json_get(object, "enable_thinking")) return ESP_OK;
    ESP_NEED(!json_object_object_add(object, "enable_thinking", json_object_new_boolean(false)));
    ESP_NEED(*variables = esp_json_print(arena, object));
    return ESP_OK;
}

/* An adapter alone goes on the actor's base. Nothing else is the actor's, which may think aloud. */
static esp_status choose_patient(const cli_call *call, esp_lm_config *c, esp_error *err) {
    const esp_lm_config *actor = model_of(call, ESP_ACTOR);
    esp_source base;
    ESP_TRY(turn_thinking_off(call->arena, &c->chat_template_kwargs, err));
    if (c->model) return ESP_OK;
    if (!actor || !actor->model || esp_is_endpoint(actor->model))
        return esp_fail(err, ESP_ERR_INPUT, "its adapter needs a base; give --patient.model");
    ESP_TRY(esp_source_find(call->arena, actor->model, NULL, call->monitor, &base, err));
    c->model = base.name;
    if (!c->dtype) c->dtype = actor->dtype;
    return ESP_OK;
}

/* Cast last, so that it is opened beside a model that learns, and never shares what changes. */
static esp_status load_patient(casting *c, esp_error *err) {
    cli_call *call = c->call;
    esp_lm_config *config = model_of(call, PATIENT);
    esp_role *role;
    bool wanted = false;
    if (!config || (!config->model && !config->adapter)) {
        if (esp_options_any_given(&call->options, "patient."))
            esp_warn(call->monitor, "the patient's options do nothing without --patient.model");
        return ESP_OK;
    }
    for (size_t i = 0; i < call->envs.len; i++) wanted |= call->envs.items[i]->has_patient;
    if (!wanted) {
        esp_warn(call->monitor, "no environment here has a patient, so the one given is not used");
        return ESP_OK;
    }
    ESP_NEED(config = esp_arena_copy(call->arena, config, 1, sizeof *config));
    ESP_ALLOC(call->arena, role, 1);
    role->sampling = *(esp_sampling_config *)CLI_CONFIG(call, esp_patient_sampling_options);
    c->learner = (cli_learner){.samples = true};
    ESP_TRY_AT(choose_patient(call, config, err), err, "the patient");
    ESP_TRY_AT(open_role(c, PATIENT, config, role, err), err, "the patient");
    for (size_t i = 0; i < call->envs.len; i++)
        if (call->envs.items[i]->has_patient)
            call->envs.items[i]->ops->cast(call->envs.items[i], role);
    return ESP_OK;
}

esp_status cli_load_patient(cli_call *call, esp_engine **engine, esp_error *err) {
    casting c = {call, .role_set = role_set_of(call, true)};
    ESP_TRY(inherit(call, PATIENT, err));
    ESP_TRY(load_patient(&c, err));
    *engine = c.role_set.host ? c.role_set.host->engine : NULL;
    return ESP_OK;
}

/* Every role on the actor's base can use its drafter. */
static esp_status give_drafters(cli_call *call, esp_lm *host, esp_agent *agent, esp_error *err) {
    esp_role *first = esp_role_has_model(&agent->actor) ? &agent->actor : &agent->thinker.role;
    ESP_TRY(cli_give_drafter(call, host, first, err));
    if (agent->thinker.role.policy.model == first->policy.model)
        agent->thinker.role.drafter = first->drafter;
    for (size_t i = 0; agent->team.roles && i < agent->team.size; i++)
        if (agent->team.roles[i].policy.model == first->policy.model)
            agent->team.roles[i].drafter = first->drafter;
    return ESP_OK;
}

esp_status cli_make_agent(cli_call *call, cli_learner learner, esp_agent *out, esp_lm **host,
                          esp_error *err) {
    const esp_machine_config *machine = CLI_CONFIG(call, esp_machine_options);
    cli_strategy_list strategies;
    bool thinks = false, plans = false, searches = false;
    size_t roles;
    ESP_TRY(cli_size_team(call, &roles, err));
    ESP_TRY(cli_list_strategies(call, &strategies, err));
    for (size_t i = 0; i < strategies.len; i++) {
        thinks |= strategies.items[i]->thinks;
        plans |= strategies.items[i]->plans;
        searches |= strategies.items[i]->searches;
    }
    *out = (esp_agent){
        .strategy = strategies.items[0],
        .config = CLI_CONFIG(call, esp_agent_options),
        .concurrency = machine->concurrency,
        .monitor = call->monitor,
        .world = call->world,
        .thinker = {CLI_CONFIG(call, esp_thinker_options)},
        .attempts = CLI_CONFIG(call, esp_attempts_options),
        .levels = {CLI_CONFIG(call, esp_planner_options), CLI_CONFIG(call, esp_executor_options)},
        .traced = learner.speaker};
    if (thinks && !out->thinker.config)
        return esp_fail(err, ESP_ERR_INPUT, "%s has no thinker; use --strategy react",
                        call->command->name);
    if (out->config->examples)
        ESP_TRY(esp_examples_load(call->arena, out->config->examples, call->monitor, &out->examples,
                                  err));
    if (roles) ESP_TRY(esp_team_init(&out->team, roles, CLI_CONFIG(call, esp_modes_options), err));
    casting c = {call, out, learner, role_set_of(call, learner.samples)};
    const esp_lookahead_config *lookahead = CLI_CONFIG(call, esp_lookahead_options);
    const bool only_searches = searches && strategies.len == 1;
    const bool encodes = !learner.tuning && only_searches && lookahead && lookahead->world_model;
    c.role_set.only_reads = learner.only_reads || encodes;
    if (encodes) model_of(call, ESP_ACTOR)->accepts = ESP_ANY_MODEL;
    if (model_of(call, ESP_ACTOR)) ESP_TRY(load_roles(&c, thinks, err));
    if (!searches) cli_warn_of_idle_search(call);
    if (only_searches && call->command != &cli_plan)
        ESP_TRY(
            esp_options_refuse(&call->options, "draft", "a strategy that samples replies", err));
    if (learner.samples && !only_searches) ESP_TRY(give_drafters(call, c.role_set.host, out, err));
    if (plans) ESP_TRY(load_executor(&c, err));
    if (searches && learner.tuning && learner.samples)
        return esp_fail(
            err, ESP_ERR_INPUT,
            "a search samples no reply to learn from; use --strategy react, or give sft the "
            "episodes of collect --strategy mcts");
    if (searches && learner.samples) ESP_TRY(cli_open_lookahead(call, learner.seed, out, err));
    ESP_TRY(load_patient(&c, err));
    if (host) *host = c.role_set.host;
    if (!c.role_set.host)
        return esp_engine_new(call->arena, NULL, 0, 0, call->monitor, &out->engine, err);
    out->engine = c.role_set.host->engine;
    return ESP_OK;
}
