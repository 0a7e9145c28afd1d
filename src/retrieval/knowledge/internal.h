#pragma once

#include "base/set.h"
#include "retrieval/knowledge/kb.h"

typedef struct {
    int32_t place, count;
} esp_posting;
typedef ESP_VEC(esp_posting) esp_postings;

/* What searches have read from the file, which is dropped when that changes. */
typedef struct {
    bool is_read;
    int64_t version; /* SQLite's count of other processes' commits */
    ESP_VEC(int64_t) rows;
    esp_ids lengths;
    int64_t terms;
    float *vectors; /* NULL until one is needed; zeros for a record that has none */
    esp_set stems;
    ESP_VEC(esp_postings) postings;
} esp_kb_view;

struct esp_kb {
    esp_db *db;
    esp_alphabet alphabet;
    esp_analyser *analyser;
    esp_encoders *encoders;
    int64_t embedder; /* its number in the file; 0 with none */
    esp_arena *view_arena;
    esp_kb_view view;
};

#define ESP_KB_COLUMNS "kind, id, url, title, text, origin, details, fetched_at"
/* Copies a row of those columns. */
esp_status esp_kb_read_row(esp_arena *arena, sqlite3_stmt *row, esp_kb_record *out, esp_error *err);
