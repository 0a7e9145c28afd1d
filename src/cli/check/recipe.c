/* Tries what each stage names, as far as that can be done without the stages before it. */
#include "cli/recipe.h"
#include "cli/check/check.h"
#include "cli/commands/train.h"
#include "cli/inputs.h"
#include "data/texts.h"

/* Stands for the folder of a run, so a path that has it is a stage's output. */
#define OUT "${out}"

typedef struct {
    cli_findings *f;
    cli_stages stages;
    esp_set tried; /* the files and environments */
    esp_buf detail;
    bool reads_chats; /* this stage does, so ShareGPT's and Alpaca's records must make sense */
} audit;

/* The stage whose output the path is, or is in. */
static const cli_stage *source_of(const audit *a, const char *path) {
    for (const cli_stage *s = a->stages.items; s < a->stages.items + a->stages.len; s++)
        if (s->out && esp_str_starts(esp_cstr(path), esp_cstr(s->out)) &&
            (!path[strlen(s->out)] || path[strlen(s->out)] == '/'))
            return s;
    return NULL;
}

static esp_status check_reference(const cli_stage *from, cli_input in, esp_error *err) {
    const bool is_model = from->call.command == &cli_train || from->call.command == &cli_init;
    const bool is_file = *from->call.command->out_suffix, is_all = !strcmp(in.path, from->out);
    if (is_file ? is_all && in.kind != CLI_MODEL : !(is_all && is_model && in.kind == CLI_DATA))
        return ESP_OK;
    return esp_fail(err, ESP_ERR_INPUT, "the stage %s writes %s; name another", from->name,
                    is_file ? "a file of records" : "a model");
}

static esp_status read_through(esp_arena *arena, const audit *a, const char *path, esp_error *err) {
    const esp_monitor *monitor = &a->f->monitor;
    esp_records *records;
    esp_arena *scratch;
    ESP_TRY(esp_records_or_text(arena, path, (esp_plain_rules){0}, monitor, &records, &(esp_str){0},
                                err));
    ESP_TRY(esp_arena_child(arena, &scratch, err));
    for (size_t i = 0; records && i < esp_records_count(records); i++, esp_arena_clear(scratch)) {
        ESP_TRY(esp_check_stop(monitor, err));
        ESP_TRY((a->reads_chats ? esp_records_get : esp_records_get_verbatim)(
            records, i, scratch, &(json_object *){0}, err));
    }
    return ESP_OK;
}

static esp_status check_file(esp_arena *arena, const audit *a, cli_input in, esp_error *err) {
    const bool is_data = esp_str_ends(esp_cstr(in.key), ESP_STR("data"));
    const bool is_language_model = !strcmp(in.key, "model") || !strcmp(in.key, "thinker.model");
    const esp_monitor *monitor = &a->f->monitor;
    if (!*in.path)
        return esp_fail(err, ESP_ERR_INPUT,
                        "it is empty; set its variable, or name a stage that writes something");
    if (in.kind == CLI_MODEL && esp_is_endpoint(in.path)) return ESP_OK;
    if (!esp_exists(in.path) && (in.kind == CLI_MODEL ? esp_hub_is_id(in.path)
                                                      : is_data && esp_texts_may_be_hub(in.path))) {
        if (is_data || is_language_model || strchr(in.path, '/')) /* else a word such as none */
            esp_warn(monitor, "%s is no file here, so it is taken as a Hub id, and not tried",
                     in.path);
        return ESP_OK;
    }
    if (!esp_exists(in.path))
        return esp_fail(err, ESP_ERR_INPUT, "there is no %s; check the path", in.path);
    if (is_data && !esp_is_folder(in.path)) return read_through(arena, a, in.path, err);
    const char *run = esp_path(arena, in.path, ESP_CONFIG_FILE);
    ESP_NEED(run);
    if (!is_language_model || esp_exists(run)) return ESP_OK; /* a run may hold another kind */
    return esp_source_find(arena, in.path, NULL, monitor, &(esp_source){0}, err);
}

static esp_status is_new(audit *a, const char *name, bool *out, esp_error *err) {
    *out = esp_set_find(&a->tried, esp_cstr(name)) < 0;
    return esp_set_add(&a->tried, a->f->arena, esp_cstr(name), &(int32_t){0}, err);
}

static esp_status check_input(audit *a, cli_input in, esp_error *err) {
    const cli_stage *from = source_of(a, in.path);
    bool untried;
    if (from) {
        esp_buf_printf(&a->detail, ", %s from %s", in.key, from->name);
        return check_reference(from, in, err);
    }
    if (in.kind == CLI_NAME) return ESP_OK;
    esp_buf_printf(&a->detail, ", %s %s", in.key, in.path);
    const char *use = esp_format(a->f->arena, "%s %s", a->reads_chats ? "chats" : "file", in.path);
    ESP_NEED(use);
    ESP_TRY(is_new(a, use, &untried, err));
    return untried ? ESP_WITH_ARENA(check_file, a, in, err) : ESP_OK;
}

static bool is_of_an_env(const cli_call *call, const esp_option_group *group) {
    for (const esp_env_kind *const *kind = call->env_kinds; *kind; kind++)
        if ((*kind)->options == group) return true;
    return group == &esp_agentboard_options;
}

/* Whatever keeps it from opening is a problem, unless that is an output that is yet to come. */
static esp_status check_env(audit *a, cli_call *call, const char *spec, esp_error *err) {
    esp_env *env;
    bool untried;
    if (!spec || strstr(spec, OUT)) return ESP_OK;
    esp_buf use = {call->arena};
    esp_str name;
    esp_buf_text(&use, spec);
    for (size_t i = 0; i < call->options.settings.len; i++) {
        const esp_setting *s = &call->options.settings.items[i];
        if (!s->given || !is_of_an_env(call, s->group)) continue;
        esp_buf_printf(&use, " %s=", s->key);
        esp_setting_value(s, &use);
    }
    ESP_TRY(esp_buf_finish(&use, &name, err));
    ESP_TRY(is_new(a, name.ptr, &untried, err));
    const esp_status status = untried ? cli_open_env(call, spec, &env, err) : ESP_OK;
    if (!status || strstr(err->message, OUT)) return ESP_OK;
    return status == ESP_ERR_INTERRUPTED || status == ESP_ERR_MEMORY ? status : ESP_ERR_INPUT;
}

static esp_status check_needs(cli_call *call, const char *env, esp_error *err) {
    if (call->command == &cli_train)
        return cli_given(call, "config") ? ESP_OK : cli_vet_training(call, err);
    if (call->command != &cli_eval && call->command != &cli_collect) return ESP_OK;
    return cli_require(env, "--env", err);
}

static esp_status check_stage(audit *a, cli_stage *stage, esp_error *err) {
    cli_findings *f = a->f;
    cli_call *call = &stage->call;
    const esp_train_config *train = CLI_CONFIG(call, esp_train_options);
    const esp_agent_config *agent = CLI_CONFIG(call, esp_agent_options);
    const char *env = agent && call->command->takes_env ? agent->env : NULL;
    const esp_method *method;
    cli_inputs inputs;
    a->reads_chats = train && !cli_find_method(train->method, &method, err) && method->read;
    ESP_NEED(f->place = esp_format(f->arena, "stage %s", stage->name));
    a->detail.len = 0;
    esp_buf_printf(&a->detail, "%s%s%s", call->command->name, train ? " " : "",
                   train ? train->method : "");
    if (env && !strstr(env, OUT)) esp_buf_printf(&a->detail, ", env %s", env);
    ESP_TRY(cli_findings_take(f, check_needs(call, env, err), err));
    ESP_TRY(cli_list_inputs(f->arena, call, &inputs, err));
    for (size_t i = 0; i < inputs.len; i++) {
        const esp_status status = check_input(a, inputs.items[i], err);
        if (status) esp_error_prefix(err, "%s", inputs.items[i].key);
        ESP_TRY(cli_findings_take(f, status, err));
    }
    ESP_TRY(cli_findings_take(f, check_env(a, call, env, err), err));
    ESP_TRY(cli_findings_take(f, check_env(a, call, train ? train->eval_env : NULL, err), err));
    ESP_NEED(!a->detail.failed);
    cli_findings_quote(f, stage->name, (esp_str){a->detail.ptr, a->detail.len});
    esp_put_text(&f->json, stage->name, call->command->name);
    esp_arena_clear(call->arena);
    f->place = NULL;
    return ESP_OK;
}

esp_status cli_check_recipe(cli_findings *f, const char *path, esp_names settings, esp_error *err) {
    audit a = {f, .detail = {f->arena}};
    const cli_recipe recipe = {path, OUT, .settings = settings};
    const esp_status status = cli_recipe_read(f->arena, &recipe, &f->monitor, &a.stages, err);
    if (status) return cli_findings_take(f, status, err);
    cli_findings_begin(f, "recipe", "Recipe", path);
    esp_put_open(&f->json, "stages", '{');
    for (size_t i = 0; i < a.stages.len; i++) ESP_TRY(check_stage(&a, &a.stages.items[i], err));
    esp_put_close(&f->json, '}');
    return cli_findings_end(f, err);
}
