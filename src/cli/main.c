#include "cli/cli.h"
#include "cli/complete.h"

#include <stdio.h>

static bool is_help(const char *word) {
    return !strcmp(word, "--help") || !strcmp(word, "-h") || !strcmp(word, "help");
}

static esp_status run_command(esp_arena *arena, esp_world *world, const char *name, bool help,
                              int argc, char **argv, esp_error *err) {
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
    cli_note_binding(&call, world);
    return cli_perform(&call, world, err);
}

static esp_status dispatch(esp_arena *arena, esp_world *world, int argc, char **argv,
                           esp_error *err) {
    esp_buf text = {arena};
    if (argc > 2 && is_help(argv[1])) return run_command(arena, world, argv[2], true, 0, NULL, err);
    if (argc > 1 && is_help(argv[1]))
        cli_overview(&text);
    else if (argc > 1 && !strcmp(argv[1], "--version"))
        esp_buf_printf(&text, "espalier %s\n", esp_version());
    else if (argc > 1 && !strcmp(argv[1], "--reference"))
        ESP_TRY(cli_reference(arena, &text, err));
    else if (argc > 2 && !strcmp(argv[1], "--complete"))
        ESP_TRY(cli_complete(arena, argc - 2, argv + 2, &text, err));
    else
        return run_command(arena, world, argc > 1 ? argv[1] : NULL, false, argc - 2, argv + 2, err);
    return cli_print(&text, err);
}

/* The ranks settle before any releases its device, which may wait for the others' devices. */
static esp_status run_on_rank(esp_arena *arena, esp_world *world, int argc, char **argv,
                              esp_error *err) {
    if (esp_rank(world)) cli_silence();
    return esp_world_settle(world, dispatch(arena, world, argc, argv, err), err);
}

int main(int argc, char **argv) {
    esp_error error, *err = &error;
    esp_world *world = NULL;
    esp_arena *arena = esp_arena_new();
    esp_status status = arena ? esp_world_open(arena, &world, err) : esp_no_memory(err);
    if (!status) status = ESP_WITH_ARENA(run_on_rank, world, argc, argv, err);
    cli_clear_progress();
    /* Before leaving the job, since a launcher kills all ranks when the first exits. */
    if (status && (!esp_rank(world) || esp_world_is_broken(world)))
        fprintf(stderr, "espalier: %s\n", error.message);
    esp_arena_free(arena);
    if (!status) return 0;
    if (status == ESP_ERR_INTERRUPTED) return 130;
    return status == ESP_ERR_INPUT || status == ESP_ERR_UNSUPPORTED ? 2 : 1;
}
