/* Logged episodes from any source: our own records, or GLIDER's files. */
#pragma once

#include "agent/levels/views.h"
#include "data/records.h"

/* A whole episode, or a row of a level's file, which is that level's view of one. */
typedef struct {
    const esp_records *records; /* NULL if it was converted to `line` */
    size_t index;               /* among the records; else its row from 1, or 0 */
    const char *path;
    esp_str line;
    esp_level level;
    bool unrewarded;
} esp_entry;

/* Start with `{arena, monitor}`. */
typedef struct {
    esp_arena *arena;
    const esp_monitor *monitor;
    ESP_VEC(esp_entry) entries;
    uint64_t bytes; /* that it holds in memory */
} esp_logbook;

/* Adds a file, or all the files of episodes in and below a folder. A file in high_data/ brings its
 * namesake in low_data/. `hash` is optional. */
esp_status esp_logbook_add(esp_logbook *book, const char *path, esp_hash *hash, esp_error *err);

/* `env` is optional, and gets the name of its environment, which may be empty. */
esp_status esp_entry_read(const esp_entry *entry, esp_arena *arena, esp_episode *out, esp_str *env,
                          esp_error *err);
/* The same, but a level's row is refused. */
esp_status esp_entry_read_whole(const esp_entry *entry, esp_arena *arena, esp_episode *out,
                                esp_str *env, esp_error *err);
/* Puts its place before the message in `err`, unless `status`, which it returns, is ESP_OK. */
esp_status esp_entry_blame(const esp_entry *entry, esp_status status, esp_error *err);
