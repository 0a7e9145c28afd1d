/* Searching through SearXNG. A result's id is its URL. */
#include "base/set.h"
#include "retrieval/web/pages.h"
#include "retrieval/web/web.h"
#include "retrieval/web/words.h"

enum { MAX_QUERY = 1000, MAX_SERVER_PAGES = 10 };

/* The server's pages have no fixed size, so ours are cut from all its results so far. */
typedef struct {
    const char *query; /* escaped */
    esp_hits hits;
    esp_set urls;
    int server_pages;
    bool is_whole;
} listing;

typedef struct {
    esp_backend backend;
    esp_web *web;
    esp_pages *pages;
    const char *endpoint;
    esp_arena *memory; /* holds the last query's listing */
    listing last;
} searxng;

static esp_status judge(const char *origin, int code, json_object *json, esp_error *err) {
    if (code == 403)
        return esp_fail(err, ESP_ERR_INPUT,
                        "%s refuses to answer in JSON (status 403); add json to search.formats in "
                        "its settings.yml, and restart it",
                        origin);
    if (code == 429)
        return esp_fail(err, ESP_ERR_IO,
                        "%s limits its clients (status 429); use an instance of your own, with "
                        "server.limiter off",
                        origin);
    if (code == 404 || (code == 200 && !json_object_is_type(json, json_type_object)))
        return esp_fail(err, ESP_ERR_INPUT,
                        "%s does not answer as SearXNG does (status %d); check --backend-url",
                        origin, code);
    const char *error = esp_json_str(esp_json_get(json, "error")).ptr;
    if (code != 200 || error)
        return esp_fail(err, ESP_ERR_IO, "the search at %s failed (status %d): %.200s", origin,
                        code, error ? error : "see the server's log");
    /* One engine or another is nearly always down, so that matters only when nothing is found. */
    json_object *silent = esp_web_item(esp_json_get(json, "unresponsive_engines"), 0);
    if (!silent || esp_json_len(esp_json_get(json, "results"))) return ESP_OK;
    const char *engine = esp_json_str(esp_web_item(silent, 0)).ptr,
               *reason = esp_json_str(esp_web_item(silent, 1)).ptr;
    return esp_fail(err, ESP_ERR_IO,
                    "%s found nothing, and the engine %.60s failed it: %.200s; try again later",
                    origin, engine ? engine : "that it asked", reason ? reason : "no reason given");
}

static esp_status add_result(esp_arena *scratch, searxng *s, json_object *result, esp_error *err) {
    esp_hit hit = {0};
    esp_url parsed;
    ESP_TRY(esp_web_text(s->memory, result, "url", &hit.url, err));
    if (strlen(hit.url.ptr) < hit.url.len || esp_set_find(&s->last.urls, hit.url) >= 0)
        return ESP_OK;
    const esp_status status = esp_web_locate(scratch, hit.url.ptr, NULL, &parsed, err);
    if (status) return status == ESP_ERR_IO ? ESP_OK : status; /* such as a magnet link */
    hit.id = hit.url;
    ESP_TRY(esp_web_text(s->memory, result, "title", &hit.title, err));
    ESP_TRY(esp_web_text(s->memory, result, "content", &hit.snippet, err));
    ESP_TRY(esp_set_add(&s->last.urls, s->memory, hit.url, &(int32_t){0}, err));
    ESP_PUSH(s->memory, s->last.hits, hit);
    return ESP_OK;
}

static esp_status list_more(esp_arena *scratch, searxng *s, esp_error *err) {
    listing *l = &s->last;
    const char *url = esp_format(scratch, "%s?q=%s&format=json&pageno=%d", s->endpoint, l->query,
                                 l->server_pages + 1);
    ESP_NEED(url);
    json_object *reply;
    ESP_TRY(esp_web_call(s->web, scratch, url, judge, &reply, err));
    const json_object *results = esp_json_get(reply, "results");
    const size_t before = l->hits.len;
    for (size_t i = 0; i < esp_json_len(results); i++)
        ESP_TRY(add_result(scratch, s, esp_web_item(results, i), err));
    l->is_whole = ++l->server_pages == MAX_SERVER_PAGES || l->hits.len == before;
    return ESP_OK;
}

static esp_status start_listing(esp_arena *scratch, searxng *s, esp_str query, esp_error *err) {
    esp_web_words words;
    const char *escaped;
    ESP_TRY(esp_query_words(scratch, query, MAX_QUERY, &words, err));
    ESP_TRY(esp_words_escape(scratch, words.items, words.len, &escaped, err));
    if (s->last.query && !strcmp(s->last.query, escaped)) return ESP_OK;
    esp_arena_clear(s->memory);
    s->last = (listing){esp_strdup(s->memory, esp_cstr(escaped)), .is_whole = !words.len};
    ESP_NEED(s->last.query);
    return ESP_OK;
}

static esp_status search(esp_backend *backend, esp_arena *arena, esp_str query, size_t count,
                         size_t page, esp_hits *out, esp_error *err) {
    searxng *s = (searxng *)backend;
    if (!count || page >= SIZE_MAX / count) return ESP_OK;
    const size_t first = page * count;
    ESP_TRY(ESP_WITH_ARENA(start_listing, s, query, err));
    while (!s->last.is_whole && s->last.hits.len < first + count) {
        const esp_status status = ESP_WITH_ARENA(list_more, s, err);
        if (status == ESP_ERR_IO && s->last.hits.len > first) break; /* fewer beat none */
        ESP_TRY(status);
    }
    for (size_t i = first; i < ESP_MIN(first + count, s->last.hits.len); i++) {
        esp_hit hit = s->last.hits.items[i];
        ESP_NEED(hit.id.ptr = hit.url.ptr = esp_strdup(arena, hit.url));
        ESP_NEED(hit.title.ptr = esp_strdup(arena, hit.title));
        ESP_NEED(hit.snippet.ptr = esp_strdup(arena, hit.snippet));
        ESP_PUSH(arena, *out, hit);
    }
    return ESP_OK;
}

static esp_status fetch(esp_backend *backend, esp_arena *arena, esp_str id, esp_document *out,
                        esp_error *err) {
    return esp_pages_read(((searxng *)backend)->pages, arena, id, out, err);
}

esp_status esp_searxng_open(esp_arena *arena, const char *url, const void *config,
                            const esp_monitor *monitor, esp_backend **out, esp_error *err) {
    searxng *s;
    esp_url base;
    ESP_TRY(esp_web_base(arena, url ? url : "http://127.0.0.1:8888", &base, err));
    ESP_ALLOC(arena, s, 1);
    s->backend = (esp_backend){search, fetch, base.host};
    const bool is_whole = esp_str_ends(esp_cstr(base.target), ESP_STR("/search"));
    ESP_NEED(s->endpoint = esp_format(arena, "%s%s", base.url, is_whole ? "" : "/search"));
    ESP_TRY(esp_web_open(arena, config, monitor, &s->web, err));
    ESP_TRY(
        esp_pages_open(arena, s->web, ((const esp_web_config *)config)->max_page, &s->pages, err));
    ESP_TRY(esp_arena_child(arena, &s->memory, err));
    *out = &s->backend;
    return ESP_OK;
}
