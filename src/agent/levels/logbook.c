#include "agent/levels/logbook.h"

#include "agent/levels/files.h"
#include "agent/transcript.h"

#include <stdlib.h>

enum { DEEPEST_FOLDER = 8 };

esp_status esp_entry_blame(const esp_entry *entry, esp_status status, esp_error *err) {
    if (entry->records) return esp_records_blame(entry->records, entry->index, status, err);
    if (status && entry->index)
        esp_error_prefix(err, "%s, record %zu", entry->path, entry->index);
    else if (status)
        esp_error_prefix(err, "%s", entry->path);
    return status;
}

static esp_status read_record(json_object *record, esp_arena *arena, esp_episode *out,
                              esp_error *err) {
    esp_level level;
    if (esp_is_episode(record)) return esp_episode_read(arena, record, out, err);
    if (esp_glider_layout(record, &level) && level == ESP_FLAT)
        return esp_glider_read_episode(arena, record, out, err);
    return esp_fail(
        err, ESP_ERR_INPUT,
        "this is no episode; give a file that collect or cut wrote, or one of GLIDER's");
}

esp_status esp_entry_read(const esp_entry *entry, esp_arena *arena, esp_episode *out, esp_str *env,
                          esp_error *err) {
    json_object *record;
    ESP_TRY(entry->records ? esp_records_get(entry->records, entry->index, arena, &record, err)
                           : esp_json_parse(arena, entry->line, &record, err));
    if (env) *env = esp_json_str(esp_json_get(record, "env"));
    return esp_entry_blame(entry, read_record(record, arena, out, err), err);
}

esp_status esp_entry_read_whole(const esp_entry *entry, esp_arena *arena, esp_episode *out,
                                esp_str *env, esp_error *err) {
    if (entry->level == ESP_FLAT) return esp_entry_read(entry, arena, out, env, err);
    return esp_fail(err, ESP_ERR_INPUT,
                    "%s holds only what one level sees; give the episodes that it was made from",
                    entry->path);
}

static esp_status add_converted(esp_logbook *book, esp_entry entry, const esp_episode *e,
                                esp_hash *hash, esp_error *err) {
    esp_buf b = {e->arena};
    esp_episode_write(e, NULL, 0, &b);
    ESP_TRY(esp_buf_finish(&b, &entry.line, err));
    ESP_NEED(entry.line.ptr = esp_strdup(book->arena, entry.line));
    if (hash) esp_hash_add(hash, entry.line);
    book->bytes += entry.line.len;
    ESP_PUSH(book->arena, book->entries, entry);
    return ESP_OK;
}

static esp_status add_row(esp_arena *scratch, esp_logbook *book, esp_entry entry,
                          const json_object *root, esp_hash *hash, esp_error *err) {
    esp_episode view;
    bool rewarded;
    ESP_TRY(esp_check_stop(book->monitor, err));
    const esp_status status =
        esp_glider_read_row(scratch, root, entry.level, entry.index - 1, &view, &rewarded, err);
    ESP_TRY(esp_entry_blame(&entry, status, err));
    entry.unrewarded = !rewarded;
    return add_converted(book, entry, &view, hash, err);
}

/* The authors keep an episode as task3/variation17.json. */
static void name_by_path(esp_episode *e, esp_str path) {
    const size_t slash = esp_str_find_last(path, ESP_STR("/"));
    if (!path.ptr || slash == ESP_NOT_FOUND) return;
    const esp_str name = esp_str_from(path, slash + 1), folder = {path.ptr, slash};
    if (!esp_str_starts(name, ESP_STR("variation"))) return;
    e->task.index = ESP_MAX(0, strtoll(name.ptr + strlen("variation"), NULL, 10));
    e->labels.difficulty = esp_str_from(folder, esp_str_find_last(folder, ESP_STR("/")) + 1);
}

static esp_status add_glider_file(esp_arena *scratch, esp_logbook *book, esp_entry entry,
                                  const json_object *root, esp_hash *hash, esp_error *err) {
    if (entry.level == ESP_FLAT) {
        esp_episode e;
        ESP_TRY(esp_entry_blame(&entry, esp_glider_read_episode(scratch, root, &e, err), err));
        name_by_path(&e, esp_cstr(entry.path));
        return add_converted(book, entry, &e, hash, err);
    }
    size_t rows;
    ESP_TRY(esp_entry_blame(&entry, esp_glider_count_rows(root, entry.level, &rows, err), err));
    while (entry.index++ < rows) ESP_TRY(ESP_WITH_ARENA(add_row, book, entry, root, hash, err));
    return ESP_OK;
}

static esp_status add_records(esp_logbook *book, const char *path, esp_hash *hash, esp_error *err) {
    esp_records *records;
    ESP_TRY(esp_records_open(book->arena, path, book->monitor, &records, err));
    if (hash) ESP_TRY(esp_records_hash(records, hash, book->monitor, err));
    book->bytes += esp_records_memory(records) + 2 * sizeof(esp_entry) * esp_records_count(records);
    for (size_t i = 0; i < esp_records_count(records); i++)
        ESP_PUSH(book->arena, book->entries, (esp_entry){records, i, path});
    return ESP_OK;
}

static esp_status add_file(esp_arena *scratch, esp_logbook *book, const char *path, esp_hash *hash,
                           esp_error *err) {
    esp_entry entry = {.path = path};
    json_object *root;
    ESP_TRY(esp_check_stop(book->monitor, err));
    if (!esp_str_ends(esp_cstr(path), ESP_STR(".json"))) return add_records(book, path, hash, err);
    ESP_TRY(esp_json_load(scratch, path, &root, err));
    if (esp_glider_layout(root, &entry.level))
        return add_glider_file(scratch, book, entry, root, hash, err);
    return esp_fail(err, ESP_ERR_INPUT,
                    "%s is none of GLIDER's episode, high and low files; name records .jsonl",
                    path);
}

static bool names_episodes(esp_str name) {
    return esp_str_ends(name, ESP_STR(".json")) || esp_str_ends(name, ESP_STR(".jsonl")) ||
           esp_str_ends(name, ESP_STR(".parquet"));
}

static esp_status add_folder(esp_logbook *book, const char *folder, int depth, esp_hash *hash,
                             esp_error *err) {
    esp_names names = {0};
    if (depth > DEEPEST_FOLDER)
        return esp_fail(err, ESP_ERR_INPUT, "%s is over 8 folders deep; name a nearer one", folder);
    ESP_TRY(esp_folder_list(book->arena, folder, &names, err));
    for (size_t i = 0; i < names.len; i++) {
        if (!strcmp(names.items[i], "high_data"))
            return esp_fail(err, ESP_ERR_INPUT,
                            "%s may hold each episode twice; name one file in its high_data/, or a "
                            "folder of episodes alone",
                            folder);
        if (!strcmp(names.items[i], "metrics.jsonl"))
            return esp_fail(err, ESP_ERR_INPUT, "%s is a run; name its episodes.jsonl", folder);
    }
    for (size_t i = 0; i < names.len; i++) {
        const char *path = esp_path(book->arena, folder, names.items[i]);
        ESP_NEED(path);
        if (*names.items[i] == '.') continue;
        if (esp_is_folder(path))
            ESP_TRY(add_folder(book, path, depth + 1, hash, err));
        else if (names_episodes(esp_cstr(path)))
            ESP_TRY(ESP_WITH_ARENA(add_file, book, path, hash, err));
    }
    return ESP_OK;
}

static esp_status add_namesake(esp_logbook *book, const char *path, esp_hash *hash,
                               esp_error *err) {
    ESP_TRY(esp_path_absolute(book->arena, path, &path, err));
    const char *name = strrchr(path, '/');
    const char *low = esp_format(book->arena, "%.*s/../low_data%s", (int)(name - path), path, name);
    ESP_NEED(low);
    if (!esp_exists(low)) return ESP_OK;
    ESP_TRY(esp_path_absolute(book->arena, low, &low, err));
    return ESP_WITH_ARENA(add_file, book, low, hash, err);
}

esp_status esp_logbook_add(esp_logbook *book, const char *path, esp_hash *hash, esp_error *err) {
    const size_t before = book->entries.len;
    const bool folder = esp_is_folder(path);
    ESP_TRY(folder ? add_folder(book, path, 0, hash, err)
                   : ESP_WITH_ARENA(add_file, book, path, hash, err));
    if (book->entries.len == before)
        return esp_fail(err, ESP_ERR_INPUT, "%s has no episodes; name a file or folder that has",
                        path);
    const bool high = !folder && book->entries.items[before].level == ESP_PLANNER;
    return high ? add_namesake(book, path, hash, err) : ESP_OK;
}
