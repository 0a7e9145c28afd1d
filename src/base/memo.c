#include "base/memo.h"

#include "base/set.h"

enum { BYTES_BESIDE_AN_ENTRY = 128 }; /* about: its places in the arrays, and their old copies */

typedef struct {
    esp_str value;
    bool is_used; /* since the last sweep */
} entry;

typedef struct {
    esp_arena *arena;
    esp_set keys;
    ESP_VEC(entry) entries; /* of each of those */
    size_t bytes;
} table;

struct esp_memo {
    size_t most_bytes;
    table kept, spare; /* a sweep copies from one to the other */
};

static void empty(table *t) {
    esp_arena_clear(t->arena);
    *t = (table){t->arena};
}

static esp_status add(table *t, esp_str key, entry e, esp_error *err) {
    ESP_NEED(e.value.ptr = esp_strdup(t->arena, e.value));
    ESP_RESERVE(t->arena, t->entries, t->entries.len + 1);
    ESP_TRY(esp_set_add(&t->keys, t->arena, key, &(int32_t){0}, err));
    t->entries.items[t->entries.len++] = e;
    t->bytes += key.len + e.value.len + BYTES_BESIDE_AN_ENTRY;
    return ESP_OK;
}

esp_status esp_memo_new(esp_arena *arena, size_t most_bytes, esp_memo **out, esp_error *err) {
    ESP_ALLOC(arena, *out, 1);
    (*out)->most_bytes = most_bytes;
    ESP_TRY(esp_arena_child(arena, &(*out)->kept.arena, err));
    return esp_arena_child(arena, &(*out)->spare.arena, err);
}

esp_status esp_memo_get(esp_memo *m, esp_str key, esp_arena *arena, esp_str *out, esp_error *err) {
    const int32_t known = esp_set_find(&m->kept.keys, key);
    *out = (esp_str){0};
    if (known < 0) return ESP_OK;
    entry *e = &m->kept.entries.items[known];
    e->is_used = true;
    ESP_NEED(out->ptr = esp_strdup(arena, e->value));
    out->len = e->value.len;
    return ESP_OK;
}

esp_status esp_memo_put(esp_memo *m, esp_str key, esp_str value, esp_error *err) {
    const int32_t known = esp_set_find(&m->kept.keys, key);
    if (known >= 0) {
        m->kept.entries.items[known].is_used = true;
        return ESP_OK;
    }
    if (m->kept.bytes > m->most_bytes) empty(&m->kept);
    return add(&m->kept, key, (entry){value, true}, err);
}

esp_status esp_memo_sweep(esp_memo *m, esp_error *err) {
    const table old = m->kept;
    empty(&m->spare); /* of a sweep that failed */
    for (size_t i = 0; i < old.entries.len; i++)
        if (old.entries.items[i].is_used)
            ESP_TRY(
                add(&m->spare, old.keys.keys.items[i], (entry){old.entries.items[i].value}, err));
    m->kept = m->spare;
    m->spare = old;
    empty(&m->spare);
    return ESP_OK;
}
