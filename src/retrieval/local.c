/* The back end of a corpus on disk: a knowledge base that is kept in line with it. */
#include "base/json.h"
#include "retrieval/indexing.h"
#include "retrieval/open.h"
#include "retrieval/sentences.h"

enum { SNIPPET_BYTES = 300 };

typedef struct {
    esp_backend base;
    esp_retriever by;
} local;

esp_hit esp_hit_of(const esp_kb_match *m) {
    const esp_kb_record *r = &m->record;
    return (esp_hit){r->id,
                     r->url,
                     r->title,
                     esp_text_head(r->text, SNIPPET_BYTES),
                     m->rank,
                     m->fusion,
                     r->text,
                     r->vector,
                     esp_str_equal(r->origin, ESP_STR("/")) ? (esp_str){0} : r->origin};
}

static esp_status search(esp_backend *base, esp_arena *arena, esp_str query, size_t count,
                         size_t page, esp_hits *out, esp_error *err) {
    esp_kb_matches matches = {0};
    ESP_TRY(esp_kb_search(base->index, arena, query, ((local *)base)->by, page * count, count,
                          &matches, err));
    for (size_t i = 0; i < matches.len; i++) ESP_PUSH(arena, *out, esp_hit_of(&matches.items[i]));
    return ESP_OK;
}

static esp_status fetch(esp_backend *base, esp_arena *arena, esp_str id, esp_document *out,
                        esp_error *err) {
    esp_kb_records found = {0};
    json_object *details = NULL;
    ESP_TRY(esp_kb_get(base->index, arena, id, &found, err));
    if (!found.len)
        return esp_fail(err, ESP_ERR_IO, "%s has no document \"%.*s\"", base->name,
                        ESP_STR_BRIEF(id));
    const esp_kb_record *r = &found.items[found.len - 1];
    *out = (esp_document){r->title, r->text};
    if (r->details.len) ESP_TRY(esp_json_parse(arena, r->details, &details, err));
    const json_object *starts = esp_json_get(details, "sentence_starts");
    for (size_t i = 0; i < esp_json_len(starts); i++)
        ESP_PUSH(arena, out->sentence_starts,
                 json_object_get_int(json_object_array_get_idx(starts, i)));
    return ESP_OK;
}

static esp_status usual_index(esp_arena *arena, const char *corpus, esp_alphabet alphabet,
                              const char **out, esp_error *err) {
    esp_digest key;
    const esp_str fields[] = {esp_cstr(corpus), esp_cstr(alphabet ? "unicode" : "ascii")};
    ESP_TRY(esp_lru_key(fields, ESP_COUNT(fields), &key, err));
    const char *name = esp_format(arena, "research/index-%.16s.sqlite", key.hex);
    ESP_NEED(name);
    ESP_TRY_AT(esp_cache_path(arena, name, out, err), err, "there is no --index");
    return ESP_OK;
}

esp_status esp_local_open(esp_arena *arena, const esp_backend_config *c, esp_encoders *encoders,
                          esp_backend **out, esp_error *err) {
    const char *corpus, *records, *path = c->index;
    esp_kb_size size;
    int64_t is_a_memory;
    local *l;
    ESP_ALLOC(arena, l, 1);
    *l = (local){{search, fetch, c->corpus, .fuses = encoders->dim && c->retriever == ESP_BY_BOTH},
                 c->retriever};
    *out = &l->base;
    if (c->retriever == ESP_BY_VECTORS && !encoders->dim)
        return esp_fail(err, ESP_ERR_INPUT, "--retriever vectors needs an --embedder");
    ESP_TRY(esp_path_absolute(arena, c->corpus, &corpus, err));
    ESP_TRY(esp_beir_corpus(arena, corpus, &records, err));
    const esp_alphabet alphabet = c->terms  ? c->terms - 1
                                  : records ? ESP_TERMS_ASCII
                                            : ESP_TERMS_UNICODE;
    if (!path) ESP_TRY(usual_index(arena, corpus, alphabet, &path, err));
    ESP_TRY(esp_kb_open(arena, path, alphabet, encoders, &l->base.index, err));
    ESP_TRY(esp_db_number(esp_kb_database(l->base.index),
                          "SELECT kind != 'document' FROM records LIMIT 1", NULL, &is_a_memory,
                          err));
    if (is_a_memory)
        return esp_fail(err, ESP_ERR_INPUT,
                        "%s is an agent's --knowledge; name another file as --index", path);
    if (c->terms && esp_kb_alphabet(l->base.index) != alphabet)
        return esp_fail(err, ESP_ERR_INPUT, "%s was made with other --terms; name another --index",
                        path);
    ESP_TRY(esp_index_corpus(l->base.index, corpus, encoders->monitor, err));
    ESP_TRY(esp_kb_measure(l->base.index, &size, err));
    if (!size.records) return esp_refuse_empty_corpus(c->corpus, err);
    return esp_kb_embed(l->base.index, true, err);
}
