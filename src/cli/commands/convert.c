/* Writing episodes as our records or as GLIDER's files. */
#include "agent/levels/files.h"
#include "agent/levels/logbook.h"
#include "agent/transcript.h"
#include "cli/cli.h"

#include <inttypes.h>

typedef struct {
    const char *data, *out, *name;
    int format;
    int64_t balance;
} convert_config;
enum { EPISODES, GLIDER };

#define FIELD(f) ESP_FIELD(convert_config, f)
static const esp_option options[] = {
    {FIELD(data), .input = true, .value = "PATH",
     .help = "Collected or cut episodes, or a folder of GLIDER's."},
    {FIELD(out), .value = "PATH", .help = "The file, or for GLIDER's a new folder."},
    {FIELD(format), .initial = "episodes", .choices = "episodes|glider",
     .help = "A line for each episode; or GLIDER's episode, high and low files."},
    {FIELD(name), .initial = "expert", .value = "NAME",
     .help = "The name of the high and the low file."},
    {FIELD(balance), .initial = "0", .max = 1e6,
     .help = "Repeats the episodes of each kind of task in turn until it has this many."},
};
static const esp_option_group group = ESP_GROUP("Converting", NULL, convert_config, options);

typedef struct {
    const char *name;
    ESP_VEC(const esp_entry *) entries;
} kind;

typedef struct {
    cli_call *call;
    const convert_config *config;
    esp_levels levels;
    esp_writer *writer;
    const char *folder;
    esp_glider_table high, low;
    ESP_VEC(kind) kinds;
    int64_t written;
} converter;

/* As a folder's name. */
static const char *kind_of(const esp_episode *e, esp_arena *arena) {
    char *name =
        esp_strdup(arena, e->labels.difficulty.len ? e->labels.difficulty : ESP_STR("task0"));
    for (char *c = name; c && *c; c++)
        if (!esp_is_alnum(*c) && *c != '_') *c = '-';
    return name;
}

static esp_status write_episode_file(const converter *c, const esp_episode *e, esp_error *err) {
    const char *name = kind_of(e, e->arena), *path;
    const char *folder = name ? esp_format(e->arena, "%s/episodes/%s", c->folder, name) : NULL;
    esp_buf text = {e->arena};
    ESP_NEED(folder);
    ESP_TRY(esp_folder_make(folder, err));
    ESP_NEED(path = esp_format(e->arena, "%s/variation%" PRId64 ".json", folder, e->task.index));
    if (esp_exists(path))
        ESP_NEED(path = esp_format(e->arena, "%s/variation%" PRId64 "_%" PRId64 ".json", folder,
                                   e->task.index, c->written));
    ESP_TRY(esp_glider_put_episode(&text, e, err));
    return esp_json_save(&text, path, err);
}

static esp_status write_episode(converter *c, esp_episode *e, esp_str env, bool repeat,
                                esp_error *err) {
    if (c->writer) {
        esp_buf b = {e->arena};
        esp_str line;
        esp_episode_write(e, env.ptr, 0, &b);
        ESP_TRY(esp_buf_finish(&b, &line, err));
        return esp_writer_add(c->writer, line, err);
    }
    if (!e->legs.len)
        return esp_fail(err, ESP_ERR_INPUT,
                        "the episode has no sub-tasks; give it to espalier cut");
    ESP_TRY(esp_episode_refuse_test(e, err)); /* their files name no split */
    esp_episode_place_reward(e);
    ESP_TRY(esp_glider_table_add(&c->high, &c->levels, e, err));
    ESP_TRY(esp_glider_table_add(&c->low, &c->levels, e, err));
    return repeat ? ESP_OK : write_episode_file(c, e, err);
}

static esp_status note_kind(converter *c, const esp_episode *e, const esp_entry *entry,
                            esp_error *err) {
    esp_arena *arena = c->call->arena;
    const char *name = kind_of(e, e->arena);
    size_t at = 0;
    ESP_NEED(name);
    while (at < c->kinds.len && strcmp(c->kinds.items[at].name, name) != 0) at++;
    if (at == c->kinds.len) ESP_PUSH(arena, c->kinds, (kind){kind_of(e, arena)});
    ESP_NEED(c->kinds.items[at].name);
    ESP_PUSH(arena, c->kinds.items[at].entries, entry);
    return ESP_OK;
}

static esp_status convert(esp_arena *scratch, converter *c, const esp_entry *entry, bool repeat,
                          esp_error *err) {
    esp_episode e;
    esp_str env;
    ESP_TRY(esp_check_stop(c->call->monitor, err));
    ESP_TRY(esp_entry_read_whole(entry, scratch, &e, &env, err));
    if (e.end == ESP_END_FAILED || !e.turns.len) return ESP_OK;
    ESP_TRY(esp_entry_blame(entry, write_episode(c, &e, env, repeat, err), err));
    c->written++;
    return repeat ? ESP_OK : note_kind(c, &e, entry, err);
}

static esp_status convert_all(converter *c, const esp_logbook *book, esp_error *err) {
    for (size_t i = 0; i < book->entries.len; i++)
        ESP_TRY(ESP_WITH_ARENA(convert, c, &book->entries.items[i], false, err));
    for (const kind *k = c->kinds.items; k < c->kinds.items + c->kinds.len; k++)
        for (size_t i = k->entries.len; i < (size_t)c->config->balance; i++)
            ESP_TRY(ESP_WITH_ARENA(convert, c, k->entries.items[i % k->entries.len], true, err));
    if (c->written) return ESP_OK;
    return esp_fail(err, ESP_ERR_INPUT, "%s has no episode with a turn; collect some",
                    c->config->data);
}

static esp_status save_table(const converter *c, const char *level, const esp_glider_table *table,
                             esp_error *err) {
    const char *folder = esp_format(c->call->arena, "%s/%s_data", c->folder, level);
    const char *path =
        folder ? esp_format(c->call->arena, "%s/%s.json", folder, c->config->name) : NULL;
    ESP_NEED(path);
    ESP_TRY(esp_folder_make(folder, err));
    return esp_glider_table_save(table, path, err);
}

static esp_status fill_folder(converter *c, const esp_logbook *book, esp_error *err) {
    ESP_TRY(convert_all(c, book, err));
    ESP_TRY(save_table(c, "high", &c->high, err));
    ESP_TRY(save_table(c, "low", &c->low, err));
    return esp_folder_commit(c->folder, c->config->out, err);
}

static esp_status write_folder(converter *c, const esp_logbook *book, esp_error *err) {
    const convert_config *config = c->config;
    if (esp_exists(config->out))
        return esp_fail(err, ESP_ERR_INPUT, "%s exists already; choose another --out", config->out);
    if (strchr(config->name, '/')) return esp_fail(err, ESP_ERR_INPUT, "--name takes no slash");
    ESP_TRY(esp_folder_stage(c->call->arena, config->out, &c->folder, err));
    const esp_status status = fill_folder(c, book, err);
    if (status) esp_remove(c->folder, &(esp_error){""});
    return status;
}

static esp_status write_file(converter *c, const esp_logbook *book, esp_error *err) {
    ESP_TRY(cli_prepare_output(c->call, c->config->out, err));
    ESP_TRY(esp_writer_open(c->call->arena, c->config->out, &c->writer, err));
    ESP_TRY(convert_all(c, book, err));
    return esp_writer_commit(c->writer, err);
}

static esp_status run(cli_call *call, esp_error *err) {
    const convert_config *config = CLI_CONFIG(call, group);
    esp_logbook book = {call->arena, call->monitor};
    converter c = {call,
                   config,
                   {CLI_CONFIG(call, esp_planner_options), CLI_CONFIG(call, esp_executor_options)},
                   .high = {call->arena, ESP_PLANNER},
                   .low = {call->arena, ESP_EXECUTOR}};
    ESP_TRY(cli_require(config->data, "--data", err));
    ESP_TRY(cli_require(config->out, "--out", err));
    ESP_TRY(esp_logbook_add(&book, config->data, NULL, err));
    ESP_TRY((config->format == GLIDER ? write_folder : write_file)(&c, &book, err));
    esp_put_open(&call->result, NULL, '{');
    esp_put_int(&call->result, "written", c.written);
    esp_put_close(&call->result, '}');
    esp_buf line = {call->arena};
    esp_buf_printf(&line, "%" PRId64 " episodes written to %s\n", c.written, config->out);
    return cli_print(&line, err);
}

const cli_command cli_convert = {
    .name = "convert",
    .usage = "--data EPISODES [--format episodes|glider] --out PATH",
    .summary = "Turns GLIDER's files into episodes, and back.",
    .options = (const esp_option_group *const[]){&group, CLI_LEVEL_OPTIONS, NULL},
    .out_suffix = ".jsonl",
    .run = run,
};
