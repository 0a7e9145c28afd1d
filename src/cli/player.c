#include "cli/player.h"

#include <inttypes.h>
#include <sys/stat.h>

#define FIELD(f) ESP_FIELD(cli_playing_config, f)
static const esp_option options[] = {
    {FIELD(seed), .initial = "0", .max = 1e18,
     .help = "Decides every random choice, but not the tasks."},
    {FIELD(batch_size), .incidental = true, .initial = "0", .max = 4096,
     .help = "Episodes played together; 0 is --concurrency. Results do not depend on it."},
    {FIELD(expert), .help = "The environment's expert plays, in place of a model."},
    {FIELD(noise), .initial = "0", .max = 1,
     .help = "The share of the expert's moves that are random valid ones."},
    {FIELD(out), .incidental = true, .value = "FILE",
     .help = "Writes the episodes or sub-tasks, a line each."},
    {FIELD(resume), .incidental = true,
     .help =
         "Keeps the episodes that an earlier start with this --out finished, and plays the rest."},
    {FIELD(json), .incidental = true, .help = "Prints the result as one JSON object."},
};
const esp_option_group cli_playing_options =
    ESP_GROUP("Playing", NULL, cli_playing_config, options);

void cli_put_settings(esp_buf *b, const cli_call *call, bool incidental_too) {
    for (size_t i = 0; i < call->options.settings.len; i++) {
        const esp_setting *s = &call->options.settings.items[i];
        esp_buf value = {b->arena};
        if (s->option->incidental && !incidental_too) continue;
        esp_setting_value(s, &value);
        esp_put_raw(b, s->key, (esp_str){value.ptr, value.len});
        b->failed |= value.failed;
    }
}

static esp_status open_agent(cli_player *p, esp_env *env, esp_error *err) {
    const cli_playing_config *c = p->config;
    cli_call *call = p->call;
    cli_strategy_list strategies;
    ESP_TRY(cli_list_strategies(call, &strategies, err));
    const bool only_searches = strategies.len == 1 && strategies.items[0]->searches;
    if (only_searches && c->expert)
        return esp_fail(err, ESP_ERR_INPUT, "the expert does not search; leave out --expert");
    if (!only_searches && c->expert == cli_has_model(call))
        return esp_fail(err, ESP_ERR_INPUT, "give either --model or --expert");
    if (c->noise > 0 && !c->expert)
        return esp_fail(err, ESP_ERR_INPUT, "--noise is for --expert; a model has --temperature");
    if (!env)
        ESP_TRY(cli_open_env(call, ((esp_agent_config *)CLI_CONFIG(call, esp_agent_options))->env,
                             &env, err));
    /* Its rules say what a full context costs, and training plays by them. */
    if (env->rules.forfeits) ESP_TRY(esp_options_prefer(&call->options, "overflow", "end", err));
    ESP_TRY(cli_make_agent(call, (cli_learner){.seed = c->seed, .samples = true}, &p->agent, NULL,
                           err));
    p->agent.env = env;
    p->agent.noise = c->noise;
    p->agent.traced = ESP_SPEAKERS; /* nobody learns */
    if (c->batch_size) p->agent.concurrency = c->batch_size;
    return ESP_OK;
}

/* Adds what the episodes depend on, beside the options. */
static esp_status put_inputs(const cli_player *p, esp_buf *b, esp_error *err) {
    const cli_call *call = p->call;
    const esp_agent *agent = &p->agent;
    const char *actor, *thinker;
    esp_hash *tasks;
    ESP_TRY(esp_role_identify(&agent->actor, call->monitor, call->arena, &actor, err));
    thinker = actor;
    if (!agent->actor.lm || agent->thinker.role.lm != agent->actor.lm)
        ESP_TRY(esp_role_identify(&agent->thinker.role, call->monitor, call->arena, &thinker, err));
    ESP_TRY(esp_hash_new(call->arena, ESP_SHA256, &tasks, err));
    if (agent->env->ops->hash) ESP_TRY(agent->env->ops->hash(agent->env, tasks, err));
    ESP_TRY(esp_role_hash(&agent->executor, call->monitor, tasks, err));
    ESP_TRY(esp_team_hash(&agent->team, agent->actor.lm, call->monitor, tasks, err));
    ESP_TRY(esp_lookahead_hash(agent->lookahead, tasks, err));
    if (p->subtasks) ESP_TRY(esp_records_hash(p->subtasks->records, tasks, call->monitor, err));
    const esp_digest digest = esp_hash_finish(tasks);
    const char *const inputs[][2] = {{"the model", *actor ? actor : "the expert"},
                                     {"the thinker's model", thinker},
                                     {"the tasks", digest.hex}};
    for (size_t i = 0; i < ESP_COUNT(inputs); i++) {
        ESP_TRY(esp_world_match(call->world, esp_cstr(inputs[i][1]), inputs[i][0], ESP_SAME_FILES,
                                err));
        esp_put_text(b, inputs[i][0], inputs[i][1]);
    }
    return ESP_OK;
}

static esp_status open_journal(cli_player *p, esp_str settings, esp_error *err) {
    const cli_playing_config *c = p->config;
    const cli_call *call = p->call;
    ESP_NEED(p->journal_path = esp_format(call->arena, "%s.journal", c->out));
    if (c->resume && esp_exists(c->out) && !esp_exists(p->journal_path))
        return esp_fail(err, ESP_ERR_INPUT,
                        "%s is finished; leave out --resume to play it all again", c->out);
    ESP_TRY(esp_journal_open(call->arena, p->journal_path, settings, c->resume, call->world,
                             &p->journal, err));
    if (esp_journal_count(p->journal))
        esp_note(call->monitor, "resuming with %" PRId64 " finished episodes",
                 esp_journal_count(p->journal));
    return ESP_OK;
}

/* There is a journal unless there is no --out, or it is a pipe or a device. */
static esp_status open_outputs(cli_player *p, esp_error *err) {
    cli_call *call = p->call;
    const char *path = p->config->out;
    struct stat info;
    bool journals = path && (lstat(path, &info) || S_ISREG(info.st_mode));
    ESP_TRY(esp_world_broadcast(call->world, &journals, sizeof journals, err));
    if (p->config->resume && !journals)
        return esp_fail(err, ESP_ERR_INPUT, "--resume needs --out, a plain file");
    esp_buf b = {call->arena};
    esp_str settings;
    esp_put_open(&b, NULL, '{');
    cli_put_settings(&b, call, false);
    if (journals || call->world) ESP_TRY(put_inputs(p, &b, err));
    esp_put_close(&b, '}');
    ESP_TRY(esp_buf_finish(&b, &settings, err));
    const bool writes = path && !esp_rank(call->world);
    if (writes) ESP_TRY(cli_prepare_output(call, path, err));
    if (journals) ESP_TRY(open_journal(p, settings, err));
    return writes ? esp_writer_open(call->arena, path, &p->writer, err) : ESP_OK;
}

static esp_status open_player(cli_call *call, esp_env *env, const esp_subtasks *subtasks,
                              cli_player *out, esp_error *err) {
    *out = (cli_player){call, CLI_CONFIG(call, cli_playing_options), .subtasks = subtasks,
                        .line = {call->arena}};
    ESP_TRY(cli_match_options(call, err));
    ESP_TRY(cli_inherit(call, err));
    ESP_TRY(cli_match_adopted(call, err));
    ESP_TRY(open_agent(out, env, err));
    return open_outputs(out, err);
}

esp_status cli_player_open(cli_call *call, const esp_subtasks *subtasks, cli_player *out,
                           esp_error *err) {
    return open_player(call, NULL, subtasks, out, err);
}

esp_status cli_player_open_in(cli_call *call, esp_env *env, cli_player *out, esp_error *err) {
    return open_player(call, env, NULL, out, err);
}

/* A journal stays while it would save work: after a stop, or where some episodes failed. */
static esp_status close_journal(const cli_player *p, bool finished, esp_error *err) {
    if (!p->journal || esp_rank(p->call->world)) return ESP_OK;
    if (finished || !esp_journal_count(p->journal)) return esp_remove(p->journal_path, err);
    esp_note(p->call->monitor, "%s keeps %" PRId64 " finished episodes; --resume plays the others",
             p->journal_path, esp_journal_count(p->journal));
    return ESP_OK;
}

esp_status cli_player_abandon_if(const cli_player *p, esp_status status) {
    if (status) close_journal(p, false, &(esp_error){""});
    return status;
}

esp_status cli_player_play(cli_player *p, esp_evaluation plan, esp_tally *out, esp_error *err) {
    plan.rng = esp_rng_seed((uint64_t)p->config->seed);
    plan.journal = p->journal;
    plan.subtasks = p->subtasks;
    const esp_status status = cli_player_abandon_if(p, esp_evaluate(&p->agent, &plan, out, err));
    p->failed += out->failed;
    return status;
}

esp_status cli_player_write(cli_player *p, esp_error *err) {
    esp_str line;
    ESP_TRY(esp_buf_finish(&p->line, &line, err));
    p->line.len = 0;
    p->written++;
    return p->writer ? esp_writer_add(p->writer, line, err) : ESP_OK;
}

esp_status cli_player_close(cli_player *p, esp_error *err) {
    if (p->writer) ESP_TRY(esp_writer_commit(p->writer, err));
    return close_journal(p, !p->failed, err);
}
