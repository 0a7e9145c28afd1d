#include "env/search/tool.h"

#include "base/memo.h"
#include "env/search/excerpt.h"
#include "retrieval/knowledge/kb.h"

#include <pthread.h>

#define MOST_REMEMBERED_BYTES ((size_t)64 << 20)

struct esp_search_tool {
    esp_search_tool_config config;
    pthread_mutex_t lock; /* guards the rest */
    esp_backend *backend;
    esp_analyser *analyser;

    /* A group's episodes often ask the same. They then see the same, and a server is asked once. */
    esp_memo *answers; /* the observation and then its ids, each behind its length */
};

static void release_lock(void *lock) { pthread_mutex_destroy(lock); }

esp_status esp_search_tool_open(esp_arena *arena, esp_backend *backend,
                                esp_search_tool_config config, esp_search_tool **out,
                                esp_error *err) {
    ESP_ALLOC(arena, *out, 1);
    esp_search_tool *d = *out;
    *d = (esp_search_tool){config, PTHREAD_MUTEX_INITIALIZER, backend};
    ESP_TRY(esp_arena_defer(arena, release_lock, &d->lock, err));
    ESP_TRY(esp_memo_new(arena, MOST_REMEMBERED_BYTES, &d->answers, err));
    return esp_analyser_new(arena,
                            backend->index ? esp_kb_alphabet(backend->index) : ESP_TERMS_UNICODE,
                            &d->analyser, err);
}

static esp_status text_of(esp_arena *scratch, const esp_search_tool *d, const esp_hit *hit,
                          esp_str *out, esp_error *err) {
    esp_document page = {0};
    *out = hit->text.len ? hit->text : hit->snippet;
    if (hit->text.len || !d->config.fetches) return ESP_OK;
    const esp_status status = d->backend->fetch(d->backend, scratch, hit->id, &page, err);
    if (!status && page.text.len) *out = page.text;
    return status == ESP_ERR_IO ? ESP_OK : status; /* many pages may not be read */
}

/* What a short passage leaves of its share goes to those after it. */
static esp_status consult(esp_arena *scratch, esp_search_tool *d, esp_str query, esp_shown *out,
                          esp_error *err) {
    esp_hits hits = {0};
    esp_bag terms;
    esp_buf b = {scratch};
    size_t left = d->config.bytes;
    ESP_TRY(esp_backend_search(d->backend, scratch, query, d->config.passages, 0, &hits, err));
    ESP_TRY(esp_bag_of(d->analyser, scratch, query, &terms, err));
    esp_buf_text(&b, hits.len ? "<information>" : "<information>\nNothing was found.");
    for (size_t i = 0; i < hits.len; i++) {
        esp_str text;
        ESP_TRY(text_of(scratch, d, &hits.items[i], &text, err));
        esp_buf_printf(&b, "\n%zu. ", i + 1);
        const size_t start = b.len;
        ESP_TRY(esp_excerpt(scratch, d->analyser, &terms, hits.items[i].title, text,
                            left / (hits.len - i), &b, err));
        left -= b.len - start;
        ESP_PUSH(scratch, out->ids, hits.items[i].id);
    }
    esp_buf_text(&b, "\n</information>");
    return esp_buf_finish(&b, &out->observation, err);
}

static void add_part(esp_buf *packed, esp_str part) {
    esp_buf_add(packed, (esp_str){(const char *)&part.len, sizeof part.len});
    esp_buf_add(packed, part);
    esp_buf_char(packed, '\0');
}

static esp_str take_part(esp_str *packed) {
    esp_str part = {packed->ptr + sizeof part.len};
    memcpy(&part.len, packed->ptr, sizeof part.len);
    *packed = esp_str_from(*packed, sizeof part.len + part.len + 1);
    return part;
}

static esp_status remember(esp_arena *scratch, esp_search_tool *d, esp_str query, esp_error *err) {
    esp_shown shown = {0};
    esp_buf b = {scratch};
    esp_str packed;
    ESP_TRY(consult(scratch, d, query, &shown, err));
    add_part(&b, shown.observation);
    for (size_t i = 0; i < shown.ids.len; i++) add_part(&b, shown.ids.items[i]);
    ESP_TRY(esp_buf_finish(&b, &packed, err));
    return esp_memo_put(d->answers, query, packed, err);
}

static esp_status ask(esp_search_tool *d, esp_arena *arena, esp_str query, esp_shown *out,
                      esp_error *err) {
    esp_str packed;
    ESP_TRY(esp_memo_get(d->answers, query, arena, &packed, err));
    if (!packed.ptr) {
        ESP_TRY(ESP_WITH_ARENA(remember, d, query, err));
        ESP_TRY(esp_memo_get(d->answers, query, arena, &packed, err));
    }
    *out = (esp_shown){take_part(&packed)};
    while (packed.len) ESP_PUSH(arena, out->ids, take_part(&packed));
    return ESP_OK;
}

esp_status esp_search_tool_ask(esp_search_tool *d, esp_arena *arena, esp_str query, esp_shown *out,
                               esp_error *err) {
    pthread_mutex_lock(&d->lock);
    const esp_status status = ask(d, arena, query, out, err);
    pthread_mutex_unlock(&d->lock);
    return status;
}

esp_status esp_search_tool_hash(esp_search_tool *d, esp_hash *hash, esp_error *err) {
    if (!d->backend->index) return ESP_OK;
    pthread_mutex_lock(&d->lock);
    const esp_status status = esp_kb_hash(d->backend->index, hash, err);
    pthread_mutex_unlock(&d->lock);
    return status;
}
