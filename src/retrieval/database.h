/* SQLite files of our own. Statements are constant text, and data only ever a bound value. A commit
 * survives the death of the process, and several processes may share a file. */
#pragma once

#include "base/monitor.h"
#include "base/str.h"

#include <sqlite3.h>

typedef struct {
    const char *what; /* "a knowledge base" */
    int32_t id, version;
    const char *schema;
} esp_db_format;

/* One thread at a time uses it. */
typedef struct esp_db esp_db;
/* Makes the file and its folder if need be. With no path, it lives in memory. */
esp_status esp_db_open(esp_arena *arena, const char *path, const esp_db_format *format,
                       const esp_monitor *monitor, esp_db **out, esp_error *err);
const char *esp_db_name(const esp_db *db);

typedef struct {
    int type; /* SQLite's; 0 ends a list */
    int64_t number;
    esp_str bytes;
} esp_db_value;
#define ESP_DB_INT(x) ((esp_db_value){SQLITE_INTEGER, (int64_t)(x)})
#define ESP_DB_TEXT(s) ((esp_db_value){SQLITE_TEXT, 0, (s)})
#define ESP_DB_BLOB(s) ((esp_db_value){SQLITE_BLOB, 0, (s)})
#define ESP_DB_VALUES(...) ((const esp_db_value[]){__VA_ARGS__, {0}})

typedef esp_status esp_db_row_fn(void *context, sqlite3_stmt *row, esp_error *err);
/* `sql` must outlive the database, which keeps it prepared. `values` and `visit` are optional. */
esp_status esp_db_query(esp_db *db, const char *sql, const esp_db_value *values,
                        esp_db_row_fn *visit, void *context, esp_error *err);
static inline esp_status esp_db_run(esp_db *db, const char *sql, const esp_db_value *values,
                                    esp_error *err) {
    return esp_db_query(db, sql, values, NULL, NULL, err);
}
/* The first column of the last row; 0 if there is none. */
esp_status esp_db_number(esp_db *db, const char *sql, const esp_db_value *values, int64_t *out,
                         esp_error *err);
/* A column's bytes, until the next row. */
esp_str esp_db_bytes(sqlite3_stmt *row, int column);

/* A transaction that writes, which may lie within another. `end` commits if it is given ESP_OK, and
 * otherwise undoes the outermost one and returns that status. */
esp_status esp_db_begin(esp_db *db, esp_error *err);
esp_status esp_db_end(esp_db *db, esp_status status, esp_error *err);
