/* Renders chats for the comparisons with transformers: drive_template FOLDER < REQUESTS.
 *
 * A request is a line {"messages", "add_generation_prompt", "variables"}. Its "file" or its
 * "source" replaces the folder's template. The reply is a line {"text"} or {"status", "error"}. */
#include "base/file.h"
#include "text/jinja/jinja.h"
#include "text/template.h"

#include <stdio.h>
#include <stdlib.h>

static esp_status render_source(esp_arena *arena, json_object *request, esp_str *out,
                                esp_error *err) {
    const jinja_program *program;
    jinja_run run = {.arena = arena, .err = err};
    jinja_value variables;
    esp_str source = esp_json_str(esp_json_get(request, "source"));
    ESP_TRY(esp_jinja_parse(arena, "source", source, &program, err));
    ESP_TRY(esp_jinja_from_json(&run, esp_json_get(request, "variables"), &variables));
    if (variables.kind != JINJA_DICT) return esp_fail(err, ESP_ERR_IO, "give variables");
    return esp_jinja_render(&run, program, variables.dict, out);
}

static esp_status render_chat(esp_arena *arena, const char *folder, json_object *request,
                              esp_str *out, esp_error *err) {
    esp_template *tpl;
    const char *file = esp_json_str(esp_json_get(request, "file")).ptr;
    esp_str eos = esp_json_str(esp_json_get(request, "fallback_eos"));
    ESP_TRY(esp_template_open(arena, folder, file, eos, &tpl, err));
    json_object *list = esp_json_get(request, "messages");
    esp_message *messages;
    ESP_ALLOC(arena, messages, esp_json_len(list));
    for (size_t i = 0; i < esp_json_len(list); i++) {
        json_object *message = json_object_array_get_idx(list, i);
        messages[i] = (esp_message){esp_json_str(esp_json_get(message, "role")).ptr,
                                    esp_json_str(esp_json_get(message, "content")), message};
    }
    bool prompt = false;
    ESP_TRY(esp_json_bool(request, "add_generation_prompt", &prompt, err));
    return esp_template_render(tpl, arena, messages, esp_json_len(list), prompt,
                               esp_json_get(request, "variables"), out, err);
}

static esp_status answer(esp_arena *arena, const char *folder, esp_str line, esp_error *err) {
    json_object *request;
    esp_str text;
    ESP_TRY(esp_json_parse(arena, line, &request, err));
    esp_status status = esp_json_get(request, "source")
                            ? render_source(arena, request, &text, err)
                            : render_chat(arena, folder, request, &text, err);
    esp_buf reply = {arena};
    esp_put_open(&reply, NULL, '{');
    if (status == ESP_OK) {
        esp_put_str(&reply, "text", text);
    } else {
        esp_put_text(&reply, "status",
                     status == ESP_ERR_INPUT         ? "input"
                     : status == ESP_ERR_UNSUPPORTED ? "unsupported"
                                                     : "other");
        esp_put_text(&reply, "error", err->message);
    }
    esp_put_close(&reply, '}');
    ESP_TRY(esp_buf_finish(&reply, &text, err));
    puts(text.ptr);
    return ESP_OK;
}

int main(int argc, char **argv) {
    if (argc != 2) {
        fputs("usage: drive_template FOLDER < REQUESTS\n", stderr);
        return 2;
    }
    esp_arena *arena = esp_arena_new();
    esp_error err;
    esp_status status = arena ? ESP_OK : esp_no_memory(&err);
    char *line = NULL;
    size_t cap = 0;
    for (ssize_t len; status == ESP_OK && (len = getline(&line, &cap, stdin)) > 0;) {
        status = answer(arena, argv[1], (esp_str){line, (size_t)len}, &err);
        esp_arena_clear(arena);
    }
    if (status != ESP_OK) fprintf(stderr, "%s\n", err.message);
    free(line);
    esp_arena_free(arena);
    return status != ESP_OK;
}
