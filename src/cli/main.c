#include "cli/cli.h"

#include <stdio.h>

static bool is_help(const char *word) {
    return !strcmp(word, "--help") || !strcmp(word, "-h") || !strcmp(word, "help");
}

static esp_status run_command(esp_arena *arena, const char *name, bool help, int argc, char **argv,
                              esp_error *err) {
    const cli_command *command;
    cli_call call;
    ESP_TRY(cli_find_command(name, &command, err));
    ESP_TRY(cli_call_init(&call, arena, command, cli_terminal(), err));
    esp_status status = esp_options_parse(&call.options, argc, argv, &call.words, err);
    /* Where the line parses, a "--help" in it was some option's value. */
    for (int i = 0; status && i < argc; i++) help |= !strcmp(argv[i], "--help");
    for (size_t i = 0; i < call.words.len; i++) help |= !strcmp(call.words.items[i], "-h");
    if (help) {
        esp_buf text = {arena};
        cli_help(&call, &text);
        return cli_print(&text, err);
    }
    ESP_TRY(status);
    if (call.words.len > command->word_count)
        return esp_fail(err, ESP_ERR_INPUT, "unexpected \"%.100s\"; the usage is: espalier %s %s",
                        call.words.items[command->word_count], name, command->usage);
    cli_catch_signals();
    return command->run(&call, err);
}

static esp_status dispatch(esp_arena *arena, int argc, char **argv, esp_error *err) {
    esp_buf text = {arena};
    if (argc > 2 && is_help(argv[1])) return run_command(arena, argv[2], true, 0, NULL, err);
    if (argc > 1 && is_help(argv[1]))
        cli_overview(&text);
    else if (argc > 1 && !strcmp(argv[1], "--version"))
        esp_buf_printf(&text, "espalier %s\n", esp_version());
    else if (argc > 1 && !strcmp(argv[1], "--reference"))
        ESP_TRY(cli_reference(arena, &text, err));
    else
        return run_command(arena, argc > 1 ? argv[1] : NULL, false, argc - 2, argv + 2, err);
    return cli_print(&text, err);
}

int main(int argc, char **argv) {
    esp_error error, *err = &error;
    esp_status status = ESP_WITH_ARENA(dispatch, argc, argv, err);
    cli_clear_progress();
    if (!status) return 0;
    fprintf(stderr, "espalier: %s\n", error.message);
    if (status == ESP_ERR_INTERRUPTED) return 130;
    return status == ESP_ERR_INPUT || status == ESP_ERR_UNSUPPORTED ? 2 : 1;
}
