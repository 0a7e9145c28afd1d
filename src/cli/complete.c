#include "cli/complete.h"

#include "cli/cli.h"
#include "cli/shipped.h"

/* The word at the cursor. */
typedef struct {
    esp_str kept; /* its start, such as "--method=", which every candidate repeats */
    esp_str typed;
    esp_buf *out;
} cursor;

static void offer(const cursor *c, esp_str word, const char *suffix) {
    if (esp_str_starts(word, c->typed))
        esp_buf_printf(c->out, "%.*s%.*s%s\n", ESP_STR_ARG(c->kept), ESP_STR_ARG(word), suffix);
}

static void offer_choices(const cursor *c, esp_str choices) {
    while (choices.len) offer(c, esp_str_take(&choices, '|'), "");
}

static void offer_values(const cursor *c, const esp_setting *s) {
    const esp_option *o = s->option;
    if (o->choices) offer_choices(c, esp_cstr(o->choices));
    if (!strcmp(s->key, "method"))
        for (const esp_method *const *m = cli_methods; *m; m++) offer(c, esp_cstr((*m)->name), "");
    if (!strcmp(s->key, "strategy"))
        for (const esp_strategy *const *y = cli_strategies; *y; y++)
            offer(c, esp_cstr((*y)->name), "");
    if (!strcmp(s->key, "env") || !strcmp(s->key, "eval_env"))
        for (const esp_env_kind *const *k = cli_env_kinds; *k; k++)
            offer(c, esp_cstr((*k)->name), ":");
}

static void offer_flags(const cursor *c, const cli_call *call) {
    offer(c, ESP_STR("--help"), "");
    for (size_t i = 0; i < call->options.settings.len; i++) {
        const esp_setting *s = &call->options.settings.items[i];
        esp_buf flag = {call->arena};
        esp_setting_flag(s, &flag);
        if ((c->out->failed |= flag.failed)) return;
        offer(c, (esp_str){flag.ptr, flag.len}, "");
        if (s->option->type == ESP_OPT_BOOL && *(const bool *)s->field)
            offer(c, esp_cstr(esp_format(call->arena, "--no%.*s", (int)flag.len - 1, flag.ptr + 1)),
                  "");
    }
}

static esp_status offer_words(const cursor *c, const cli_call *call, esp_error *err) {
    esp_names recipes = {0};
    if (call->command == &cli_install) offer_choices(c, esp_cstr(cli_install.usage));
    if (call->command == &cli_run) ESP_TRY(cli_shipped_list(call->arena, &recipes, err));
    for (size_t i = 0; i < recipes.len; i++) offer(c, esp_cstr(recipes.items[i]), "");
    return ESP_OK;
}

static const esp_setting *setting_of(const cli_call *call, esp_str flag) {
    if (!esp_str_starts(flag, ESP_STR("--"))) return NULL;
    return esp_options_find(&call->options, esp_str_from(flag, 2));
}

esp_status cli_complete(esp_arena *arena, int count, char *const *words, esp_buf *out,
                        esp_error *err) {
    const esp_str last = esp_cstr(words[count - 1]);
    const cursor whole = {ESP_STR(""), last, out};
    if (count == 1) {
        for (const cli_command *const *c = cli_commands; *c; c++)
            offer(&whole, esp_cstr((*c)->name), "");
        if (last.len) offer_choices(&whole, ESP_STR("--help|--version"));
        return ESP_OK;
    }
    const cli_command *command;
    cli_call call;
    ESP_TRY(cli_find_command(words[0], &command, err));
    ESP_TRY(cli_call_init(&call, arena, command, NULL, err));
    const size_t equals = esp_str_find(last, ESP_STR("="), 0);
    const esp_setting *before = setting_of(&call, esp_cstr(words[count - 2]));
    if (equals != ESP_NOT_FOUND) {
        const esp_setting *own = setting_of(&call, esp_str_slice(last, 0, equals));
        const cursor value = {esp_str_slice(last, 0, equals + 1), esp_str_from(last, equals + 1),
                              out};
        if (own) offer_values(&value, own);
    } else if (before && before->option->type != ESP_OPT_BOOL) {
        offer_values(&whole, before);
    } else if (esp_str_starts(last, ESP_STR("-")) || !command->word_count) {
        offer_flags(&whole, &call);
    } else {
        return offer_words(&whole, &call, err);
    }
    return ESP_OK;
}
