/* Cutting episodes into a planner's sub-tasks, by rules or by a model. */
#include "agent/levels/cutter.h"
#include "agent/levels/rules.h"
#include "agent/transcript.h"
#include "cli/player.h"

#include <inttypes.h>

typedef struct {
    const char *data, *rules;
} cut_config;

static const esp_option options[] = {
    {ESP_FIELD(cut_config, data), .input = true, .incidental = true, .value = "PATH",
     .help = "Collected episodes, or a folder of GLIDER's."},
    {ESP_FIELD(cut_config, rules), .input = true, .value = "NAME",
     .help = "A file of rules, or alfworld, babyai, pddl, scienceworld or progress. With neither "
             "this nor --model, each episode's environment decides."},
};
static const esp_option_group group = ESP_GROUP("Sub-tasks", NULL, cut_config, options);

typedef struct {
    const char *name;
    esp_rules rules;
} rule_set;

typedef struct {
    cli_call *call;
    const cut_config *config;
    esp_logbook book;
    ESP_VEC(rule_set) sets; /* those opened so far */
    cli_player player;
    int64_t skipped, unreadable, not_joining;
} cutting;

static bool is_usable(const esp_episode *e) { return e->end != ESP_END_FAILED && e->turns.len; }

static esp_status require_some(const cutting *c, int64_t usable, esp_error *err) {
    if (usable) return ESP_OK;
    return esp_fail(err, ESP_ERR_INPUT, "%s has no episode with a command; collect some",
                    c->config->data);
}

/* Reads them all, so that a bad one is found before a model is paid. */
static esp_status keep_usable(esp_arena *scratch, cutting *c, esp_error *err) {
    const size_t count = c->book.entries.len;
    c->book.entries.len = 0;
    for (size_t i = 0; i < count; i++, esp_arena_clear(scratch)) {
        const esp_entry entry = c->book.entries.items[i];
        esp_episode e;
        ESP_TRY(esp_check_stop(c->call->monitor, err));
        ESP_TRY(esp_entry_read_whole(&entry, scratch, &e, NULL, err));
        ESP_TRY(esp_commands_view(&e, scratch, &e, err));
        if (is_usable(&e)) c->book.entries.items[c->book.entries.len++] = entry;
    }
    c->skipped = (int64_t)(count - c->book.entries.len);
    return require_some(c, (int64_t)c->book.entries.len, err);
}

static esp_status rules_named(cutting *c, const char *name, const esp_rules **out, esp_error *err) {
    size_t at = 0;
    while (at < c->sets.len && c->sets.items[at].name != name) at++;
    if (at == c->sets.len) {
        ESP_PUSH(c->call->arena, c->sets, (rule_set){name});
        ESP_TRY(esp_rules_open(c->call->arena, name, &c->sets.items[at].rules, err));
    }
    *out = &c->sets.items[at].rules;
    return ESP_OK;
}

static esp_status cut_by_rules(esp_arena *scratch, cutting *c, const esp_entry *entry,
                               esp_error *err) {
    const esp_rules *rules;
    esp_episode e;
    esp_str env;
    ESP_TRY(esp_check_stop(c->call->monitor, err));
    ESP_TRY(esp_entry_read_whole(entry, scratch, &e, &env, err));
    ESP_TRY(esp_commands_view(&e, scratch, &e, err));
    if (!is_usable(&e)) {
        c->skipped++;
        return ESP_OK;
    }
    const char *usual = esp_rules_for(e.labels.member.len ? e.labels.member : env);
    ESP_TRY(rules_named(c, c->config->rules ? c->config->rules : usual, &rules, err));
    ESP_TRY(esp_entry_blame(entry, esp_rules_cut(rules, &e, err), err));
    esp_episode_write(&e, env.ptr, 0, &c->player.line);
    return cli_player_write(&c->player, err);
}

static esp_status use_rules(cutting *c, const char *out, esp_error *err) {
    cli_call *call = c->call;
    ESP_TRY(esp_logbook_add(&c->book, c->config->data, NULL, err));
    c->player = (cli_player){call, .line = {call->arena}};
    ESP_TRY(cli_prepare_output(call, out, err));
    ESP_TRY(esp_writer_open(call->arena, out, &c->player.writer, err));
    for (size_t i = 0; i < c->book.entries.len; i++)
        ESP_TRY(ESP_WITH_ARENA(cut_by_rules, c, &c->book.entries.items[i], err));
    ESP_TRY(require_some(c, c->player.written, err));
    return esp_writer_commit(c->player.writer, err);
}

static esp_status keep_if_sound(void *context, const esp_episode *e, esp_error *err) {
    cutting *c = context;
    if (e->end == ESP_END_FAILED) return ESP_OK;
    if (e->success) {
        esp_buf_add(&c->player.line, e->observation);
        return cli_player_write(&c->player, err);
    }
    ++*(esp_str_equal(e->observation, ESP_STR(ESP_CUT_UNJOINED)) ? &c->not_joining
                                                                 : &c->unreadable);
    return ESP_OK;
}

static esp_status use_model(cutting *c, esp_error *err) {
    esp_hash *hash;
    esp_env *env;
    esp_tally tally;
    if (c->config->rules) return esp_fail(err, ESP_ERR_INPUT, "give either --rules or --model");
    ESP_TRY(esp_hash_new(c->call->arena, ESP_SHA256, &hash, err));
    ESP_TRY(esp_logbook_add(&c->book, c->config->data, hash, err));
    ESP_TRY(ESP_WITH_ARENA(keep_usable, c, err));
    ESP_TRY(esp_cutter_env(c->call->arena, &c->book, esp_hash_finish(hash), &env, err));
    /* A planner's run must not pass on its strategy. */
    esp_options_find(&c->call->options, ESP_STR("strategy"))->given = true;
    ESP_TRY(cli_player_open_in(c->call, env, &c->player, err));
    const esp_evaluation plan = {.label = "cut", .visit = keep_if_sound, .context = c};
    ESP_TRY(cli_player_play(&c->player, plan, &tally, err));
    if (c->player.written) return cli_player_close(&c->player, err);
    return esp_fail(
        err, ESP_ERR_IO,
        "the model cut no episode soundly (%" PRId64 " unreadable, %" PRId64
        " not joining to the original); use a stronger --model, or raise --max-new-tokens",
        c->unreadable, c->not_joining);
}

static esp_status report(const cutting *c, const cli_playing_config *playing, esp_error *err) {
    esp_buf *b = &c->call->result, out = {c->call->arena};
    esp_put_open(b, NULL, '{');
    esp_put_int(b, "written", c->player.written);
    esp_put_int(b, "skipped", c->skipped);
    esp_put_int(b, "failed", c->player.failed);
    esp_put_int(b, ESP_CUT_UNREADABLE, c->unreadable);
    esp_put_int(b, ESP_CUT_UNJOINED, c->not_joining);
    esp_put_close(b, '}');
    ESP_NEED(!b->failed);
    if (playing->json) {
        esp_buf_printf(&out, "%.*s\n", ESP_STR_ARG(*b));
        return cli_print(&out, err);
    }
    esp_buf_printf(&out, "%" PRId64 " episodes written to %s\n", c->player.written, playing->out);
    if (c->skipped) esp_buf_printf(&out, "%" PRId64 " had failed, or had no command\n", c->skipped);
    if (c->unreadable + c->not_joining)
        esp_buf_printf(&out,
                       "Dropped: %" PRId64 " unreadable, %" PRId64 " not joining to the original\n",
                       c->unreadable, c->not_joining);
    return cli_print(&out, err);
}

static esp_status run(cli_call *call, esp_error *err) {
    const cli_playing_config *playing = CLI_CONFIG(call, cli_playing_options);
    cutting c = {call, CLI_CONFIG(call, group), {call->arena, call->monitor}};
    ESP_TRY(cli_require(c.config->data, "--data", err));
    ESP_TRY(cli_require(playing->out, "--out", err));
    if (playing->expert)
        return esp_fail(err, ESP_ERR_INPUT, "no expert can cut; give --rules or --model");
    ESP_TRY(cli_given(call, "model") ? use_model(&c, err) : use_rules(&c, playing->out, err));
    return report(&c, playing, err);
}

const cli_command cli_cut = {
    .name = "cut",
    .usage = "--data EPISODES [--rules NAME | --model X] --out FILE",
    .summary = "Cuts episodes into sub-tasks for a planner to name.",
    .options = (const esp_option_group *const[]){&group, &cli_playing_options, CLI_ACTOR_OPTIONS,
                                                 &esp_machine_options, NULL},
    .defaults = (const char *const[]){"temperature", "0", "max_new_tokens", "4096", NULL},
    .out_suffix = ".jsonl",
    .run = run,
};
