/* One question from the command line, or one from each line of standard input. */
#include "cli/cli.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static esp_status answer_one(esp_arena *arena, esp_str query, const char *place,
                             cli_query_fn *answer, void *context, esp_error *err) {
    if (esp_utf8_valid_prefix(query) < query.len)
        return esp_fail(err, ESP_ERR_INPUT, "%s is not UTF-8; convert it", place);
    return answer(context, arena, query, err);
}

esp_status cli_each_query(const cli_call *call, const char *given, const char *flag,
                          cli_query_fn *answer, void *context, esp_error *err) {
    if (given) return ESP_WITH_ARENA(answer_one, esp_cstr(given), flag, answer, context, err);
    if (isatty(STDIN_FILENO)) esp_note(call->monitor, "Type one query on each line; Ctrl-D ends.");
    char *line = NULL;
    size_t room = 0, answered = 0;
    esp_status status = ESP_OK;
    for (ssize_t len; !status && (len = getline(&line, &room, stdin)) >= 0;) {
        const esp_str query = esp_str_trim((esp_str){line, (size_t)len});
        answered += query.len > 0;
        if (query.len)
            status =
                ESP_WITH_ARENA(answer_one, query, "a line of standard input", answer, context, err);
    }
    free(line);
    ESP_TRY(status);
    ESP_TRY(esp_check_stop(call->monitor, err));
    if (answered || isatty(STDIN_FILENO)) return ESP_OK;
    return esp_fail(err, ESP_ERR_INPUT, "standard input has no query; give one on each line, or %s",
                    flag);
}
