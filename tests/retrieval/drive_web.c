/* drive_web [--web.OPTIONS] mediawiki|searxng [URL]: reads one call a line, {"search": QUERY,
 * "count": N, "page": N} or {"fetch": ID}, and prints each one's result or failure as a line. */
#include "base/json.h"
#include "retrieval/web/web.h"

#include <stdio.h>

static esp_status call(esp_arena *arena, esp_backend *backend, esp_str line, esp_buf *out,
                       esp_error *err) {
    json_object *request;
    ESP_TRY(esp_json_parse(arena, line, &request, err));
    const esp_str id = esp_json_str(esp_json_get(request, "fetch"));
    if (id.ptr) {
        esp_document document;
        ESP_TRY(backend->fetch(backend, arena, id, &document, err));
        esp_put_str(out, "title", document.title);
        esp_put_str(out, "text", document.text);
        return ESP_OK;
    }
    int64_t count = 10, page = 0;
    esp_hits hits = {0};
    ESP_TRY(esp_json_int(request, "count", 0, INT64_MAX, &count, err));
    ESP_TRY(esp_json_int(request, "page", 0, INT64_MAX, &page, err));
    ESP_TRY(backend->search(backend, arena, esp_json_str(esp_json_get(request, "search")),
                            (size_t)count, (size_t)page, &hits, err));
    esp_put_open(out, "hits", '[');
    for (size_t i = 0; i < hits.len; i++) {
        esp_put_open(out, NULL, '{');
        esp_put_str(out, "id", hits.items[i].id);
        esp_put_str(out, "url", hits.items[i].url);
        esp_put_str(out, "title", hits.items[i].title);
        esp_put_str(out, "snippet", hits.items[i].snippet);
        esp_put_close(out, '}');
    }
    esp_put_close(out, ']');
    return ESP_OK;
}

static esp_status answer(esp_arena *arena, esp_backend *backend, esp_str line, esp_error *err) {
    esp_buf out = {arena};
    esp_put_open(&out, NULL, '{');
    const esp_status status = call(arena, backend, line, &out, err);
    if (status) esp_put_text(&out, status == ESP_ERR_IO ? "error" : "fatal", err->message);
    esp_put_close(&out, '}');
    printf("%.*s\n", ESP_STR_ARG(out));
    fflush(stdout);
    return ESP_OK;
}

static esp_status drive(esp_arena *arena, int argc, char **argv, esp_error *err) {
    esp_options options = {arena};
    esp_names words = {0};
    esp_backend *backend;
    esp_str input;
    ESP_TRY(esp_options_add(&options, &esp_web_options, err));
    ESP_TRY(esp_options_parse(&options, argc - 1, argv + 1, &words, err));
    if (!words.len) return esp_fail(err, ESP_ERR_INPUT, "name a back end");
    ESP_TRY((strcmp(words.items[0], "searxng") ? esp_mediawiki_open : esp_searxng_open)(
        arena, words.len > 1 ? words.items[1] : NULL, esp_options_get(&options, &esp_web_options),
        NULL, &backend, err));
    ESP_TRY(esp_file_read(arena, "/dev/stdin", 1 << 24, &input, err));
    for (size_t at = 0, end; (end = esp_str_find(input, ESP_STR("\n"), at)) != ESP_NOT_FOUND;
         at = end + 1)
        ESP_TRY(ESP_WITH_ARENA(answer, backend, esp_str_slice(input, at, end), err));
    return ESP_OK;
}

int main(int argc, char **argv) {
    esp_error error, *err = &error;
    const esp_status status = ESP_WITH_ARENA(drive, argc, argv, err);
    if (status) fprintf(stderr, "%s\n", error.message);
    return status ? 2 : 0;
}
