#include "cli/cli.h"
#include "role/record.h"

enum { GREEDY, SAMPLE, WAVES = 4 /* prompts held at once, in units of the concurrency */ };

typedef struct {
    const char *prompt, *data;
    int decode;
    int64_t seed, batch_size;
    bool json;
} generate_config;

#define FIELD(f) ESP_FIELD(generate_config, f)
static const esp_option options[] = {
    {FIELD(prompt), .value = "TEXT", .help = "Raw text to continue."},
    {FIELD(data), .value = "FILE",
     .help = "Records with \"messages\", which use the chat template, or with \"text\", \"prompt\" "
             "or \"ids\"; - is standard input."},
    {FIELD(decode), .initial = "greedy", .choices = "greedy|sample",
     .help = "Giving --temperature, --top-k or --top-p chooses sample."},
    {FIELD(seed), .initial = "0", .max = 1e18, .help = "Decides every random choice."},
    {FIELD(batch_size), .initial = "0", .max = 4096,
     .help = "Prompts decoded together; 0 is --concurrency. Results do not depend on it."},
    {FIELD(json), .help = "Prints a line for each reply, with its text, ids, log-probabilities and "
                          "finish_reason, and the prompt's ids."},
};
static const esp_option_group group = ESP_GROUP("Generation", NULL, generate_config, options);

typedef struct {
    esp_arena *arena;
    esp_ids prompt;
    esp_reply reply;
} entry;

typedef struct {
    const generate_config *config;
    esp_role role;
    const esp_records *records; /* NULL for --prompt */
    size_t concurrency;
    esp_progress progress;
    entry *wave;
} generator;

static esp_status read_prompt(const generator *g, json_object *record, entry *e, esp_error *err) {
    const esp_lm *lm = g->role.lm;
    if (record)
        ESP_TRY(esp_record_ids(&lm->voice, e->arena, record, true, &e->prompt, err));
    else
        ESP_TRY(esp_voice_encode(&lm->voice, e->arena, esp_cstr(g->config->prompt), ESP_ENCODE_WRAP,
                                 &e->prompt, err));
    if (!e->prompt.len)
        return esp_fail(err, ESP_ERR_INPUT, "the prompt is empty; give it some text");
    return esp_check_context(e->prompt.len + 1, lm->context, "shorten the prompt", err);
}

static esp_status complete(void *context, size_t index, esp_error *err) {
    const generator *g = context;
    entry *e = &g->wave[index];
    esp_rng rng = esp_rng_fork(esp_rng_seed((uint64_t)g->config->seed), g->progress.done + index);
    return esp_role_complete(&g->role, e->arena, e->prompt, rng, &e->reply, err);
}

static void put_reply(esp_buf *out, const entry *e, bool json, bool has_text) {
    if (!json) {
        cli_add_harmless(out, e->reply.text);
        esp_buf_char(out, '\n');
        return;
    }
    esp_put_open(out, NULL, '{');
    if (has_text)
        esp_put_str(out, "text", e->reply.text);
    else
        esp_put_text(out, "text", NULL);
    esp_put_ids(out, "ids", e->reply.ids, e->reply.len);
    esp_put_text(out, "finish_reason", e->reply.finish == ESP_FINISH_LENGTH ? "length" : "stop");
    esp_put_floats(out, "logprobs", e->reply.logp, e->reply.len);
    esp_put_ids(out, "prompt_ids", e->prompt.items, e->prompt.len);
    esp_buf_text(out, "}\n");
}

static esp_status run_wave(esp_arena *arena, generator *g, esp_error *err) {
    size_t first = (size_t)g->progress.done;
    size_t count = ESP_MIN((size_t)g->progress.total - first, WAVES * g->concurrency);
    ESP_ALLOC(arena, g->wave, count);
    for (size_t i = 0; i < count; i++) {
        json_object *record = NULL;
        ESP_TRY(esp_arena_child(arena, &g->wave[i].arena, err));
        if (g->records) ESP_TRY(esp_records_get(g->records, first + i, arena, &record, err));
        esp_status status = read_prompt(g, record, &g->wave[i], err);
        ESP_TRY(g->records ? esp_records_blame(g->records, first + i, status, err) : status);
    }
    ESP_TRY(esp_engine_run(g->role.lm->engine, count, g->concurrency, complete, g, err));
    esp_buf out = {arena};
    for (size_t i = 0; i < count; i++)
        put_reply(&out, &g->wave[i], g->config->json, g->role.lm->voice.tokenizer != NULL);
    g->progress.done += (int64_t)count;
    return cli_print(&out, err);
}

static esp_status run(cli_call *call, esp_error *err) {
    const generate_config *c = CLI_CONFIG(call, group);
    const esp_machine_config *machine = CLI_CONFIG(call, esp_machine_options);
    esp_sampling_config *sampling = CLI_CONFIG(call, esp_sampling_options);
    if (!c->prompt == !c->data)
        return esp_fail(err, ESP_ERR_INPUT, "give either --prompt or --data");
    if (esp_utf8_valid_prefix(esp_cstr(c->prompt)) < esp_cstr(c->prompt).len)
        return esp_fail(err, ESP_ERR_INPUT, "--prompt is not UTF-8; convert it");
    bool tuned =
        cli_given(call, "temperature") || cli_given(call, "top_k") || cli_given(call, "top_p");
    bool greedy = c->decode == GREEDY && (cli_given(call, "decode") || !tuned);
    if (greedy && tuned && sampling->temperature > 0)
        esp_warn(call->monitor, "--decode greedy ignores --temperature, --top-k and --top-p");
    if (greedy) sampling->temperature = 0;
    esp_records *records = NULL;
    esp_lm *lm;
    if (c->data) ESP_TRY(esp_records_open(call->arena, c->data, call->monitor, &records, err));
    ESP_TRY(cli_inherit(call, err));
    ESP_TRY(cli_open_lm(call, true, &lm, err));
    if (!c->json) ESP_TRY(esp_voice_require(&lm->voice, false, err));
    generator g = {c,
                   {lm, lm->policy, *sampling},
                   records,
                   (size_t)(c->batch_size ? c->batch_size : machine->concurrency),
                   {"generate", "prompts", 0, records ? (int64_t)esp_records_count(records) : 1}};
    while (g.progress.done < g.progress.total) {
        if (records) esp_report(call->monitor, g.progress);
        ESP_TRY(ESP_WITH_ARENA(run_wave, &g, err));
    }
    if (records) esp_report(call->monitor, g.progress);
    esp_put_open(&call->result, NULL, '{');
    esp_put_int(&call->result, "prompts", g.progress.total);
    esp_put_close(&call->result, '}');
    return ESP_OK;
}

const cli_command cli_generate = {
    .name = "generate",
    .usage = "--model X (--prompt TEXT | --data FILE) [--json]",
    .summary = "Continues a prompt, or answers chats.",
    .options = (const esp_option_group *const[]){&group, &esp_lm_options, &esp_sampling_options,
                                                 &esp_machine_options, NULL},
    .run = run,
};
