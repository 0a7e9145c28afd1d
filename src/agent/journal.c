#include "agent/journal.h"

#include "base/json_values.h"
#include "base/log.h"

#include <stdlib.h>

enum { JOURNAL_VERSION = 1 };

typedef struct {
    int64_t number;
    esp_str line;
} entry;

struct esp_journal {
    const char *path;
    esp_log_file *file;     /* NULL on ranks that only read */
    ESP_VEC(entry) entries; /* by number */
    int64_t added;
    esp_buf line;
};

static int by_number(const void *left, const void *right) {
    const entry *a = left, *b = right;
    return (a->number > b->number) - (a->number < b->number);
}

/* A setting that only one of them has comes from another release. */
static esp_status check_header(esp_arena *scratch, esp_str line, esp_str settings, esp_error *err) {
    json_object *header, *now, *then;
    int64_t version = 0;
    ESP_TRY(esp_json_parse(scratch, line, &header, err));
    ESP_TRY(esp_json_parse(scratch, settings, &now, err));
    ESP_TRY(esp_json_int(header, "version", 1, INT32_MAX, &version, err));
    if (!version) return esp_fail(err, ESP_ERR_INPUT, "this is no journal; leave out --resume");
    if (version > JOURNAL_VERSION)
        return esp_fail(err, ESP_ERR_UNSUPPORTED,
                        "it has format version %d; use a newer Espalier, or leave out --resume",
                        (int)version);
    json_object_object_foreach(now, key, value) {
        if (!json_object_object_get_ex(esp_json_get(header, "settings"), key, &then) ||
            json_object_equal(then, value))
            continue;
        const char *before = esp_json_print(scratch, then), *after = esp_json_print(scratch, value);
        ESP_NEED(before && after);
        return esp_fail(err, ESP_ERR_INPUT,
                        "it began with %s %.200s, and cannot go on with %.200s; restore that, or "
                        "leave out --resume",
                        key, before, after);
    }
    return ESP_OK;
}

static esp_status read_number(esp_arena *scratch, entry *e, esp_error *err) {
    json_object *record;
    esp_episode episode;
    e->number = -1;
    ESP_TRY(esp_json_parse(scratch, e->line, &record, err));
    ESP_TRY(esp_json_int(record, "number", 0, INT64_MAX, &e->number, err));
    ESP_TRY(esp_episode_read_any(scratch, esp_json_get(record, "episode"), &episode, err));
    if (e->number >= 0 && episode.end) return ESP_OK;
    return esp_fail(err, ESP_ERR_INPUT, "this is no finished episode; remove the line");
}

/* Sets *whole to the bytes of its whole lines: a process that died may have left part of one, and
 * a machine that lost power, zeros in place of what had not reached the disk. */
static esp_status read_all(esp_arena *arena, esp_journal *j, esp_str settings, size_t *whole,
                           esp_error *err) {
    esp_str text;
    ESP_TRY(esp_file_map(arena, j->path, &text, err));
    text.len = strnlen(text.ptr, text.len);
    for (size_t line = 1, end; (end = esp_str_find(text, ESP_STR("\n"), *whole)) != ESP_NOT_FOUND;
         line++) {
        entry e = {0, esp_str_slice(text, *whole, end)};
        *whole = end + 1;
        ESP_TRY_AT(line == 1 ? ESP_WITH_ARENA(check_header, e.line, settings, err)
                             : ESP_WITH_ARENA(read_number, &e, err),
                   err, "%s, line %zu", j->path, line);
        if (line > 1) ESP_PUSH(arena, j->entries, e);
    }
    if (j->entries.len) qsort(j->entries.items, j->entries.len, sizeof(entry), by_number);
    return ESP_OK;
}

static esp_status write_line(esp_journal *j, esp_error *err) {
    esp_buf_text(&j->line, "}\n");
    const esp_status status = esp_log_add(j->file, &j->line, err);
    j->line.len = 0;
    return status;
}

esp_status esp_journal_open(esp_arena *arena, const char *path, esp_str settings, bool resume,
                            esp_world *world, esp_journal **out, esp_error *err) {
    esp_journal *j;
    size_t whole = 0;
    ESP_ALLOC(arena, j, 1);
    *j = (esp_journal){path, .line = {arena}};
    const char *lock = esp_format(arena, "%s" ESP_LOCK_FILE, path);
    ESP_NEED(lock);
    if (!esp_rank(world)) ESP_TRY(esp_lock(arena, lock, path, NULL, err));
    if (resume) ESP_TRY(esp_path_exists(path, &resume, err));
    if (resume) ESP_TRY(read_all(arena, j, settings, &whole, err));
    ESP_TRY(esp_world_match(world, (esp_str){(const char *)&whole, sizeof whole}, "the journal",
                            "put --out on a file system that they share", err));
    *out = j;
    if (esp_rank(world)) return ESP_OK;
    ESP_TRY(esp_log_open(arena, path, (int64_t)whole, &j->file, err));
    if (whole) return ESP_OK;
    esp_put_open(&j->line, NULL, '{');
    esp_put_int(&j->line, "version", JOURNAL_VERSION);
    esp_put_raw(&j->line, "settings", settings);
    return write_line(j, err);
}

int64_t esp_journal_count(const esp_journal *j) { return (int64_t)j->entries.len + j->added; }

esp_status esp_journal_find(const esp_journal *j, int64_t number, esp_arena *arena,
                            esp_episode *out, bool *found, esp_error *err) {
    const entry *e = j->entries.len ? bsearch(&(entry){number}, j->entries.items, j->entries.len,
                                              sizeof *e, by_number)
                                    : NULL;
    json_object *record;
    *found = e != NULL;
    if (!e) return ESP_OK;
    ESP_TRY(esp_json_parse(arena, e->line, &record, err));
    return esp_episode_read_any(arena, esp_json_get(record, "episode"), out, err);
}

esp_status esp_journal_add(esp_journal *j, int64_t number, const esp_episode *episode,
                           esp_error *err) {
    if (!j->file || episode->end == ESP_END_FAILED) return ESP_OK;
    esp_put_open(&j->line, NULL, '{');
    esp_put_int(&j->line, "number", number);
    esp_episode_put(&j->line, "episode", episode, NULL, 0);
    ESP_TRY(write_line(j, err));
    j->added++;
    return ESP_OK;
}
