#include "retrieval/lru.h"

#include "base/set.h"
#include "retrieval/database.h"

/* Values lie apart, so that renewing an entry rewrites little. The triggers keep the totals. */
static const esp_db_format format = {
    "a cache", 0x45535043 /* ESPC */, 1,
    "CREATE TABLE entries(number INTEGER PRIMARY KEY, key TEXT NOT NULL UNIQUE,"
    "  shelf INTEGER NOT NULL, used INTEGER NOT NULL, bytes INTEGER NOT NULL);"
    "CREATE INDEX by_use ON entries(shelf, used);"
    "CREATE TABLE contents(number INTEGER PRIMARY KEY, checksum INTEGER, value BLOB);"
    "CREATE TABLE shelves(shelf INTEGER PRIMARY KEY, entries INTEGER, bytes INTEGER);"
    "CREATE TRIGGER added AFTER INSERT ON entries BEGIN"
    "  INSERT INTO shelves VALUES(new.shelf, 1, new.bytes) ON CONFLICT(shelf)"
    "  DO UPDATE SET entries = entries + 1, bytes = bytes + new.bytes; END;"
    "CREATE TRIGGER dropped AFTER DELETE ON entries BEGIN"
    "  DELETE FROM contents WHERE number = old.number;"
    "  UPDATE shelves SET entries = entries - 1, bytes = bytes - old.bytes"
    "  WHERE shelf = old.shelf; END"};
#define NOW "(SELECT coalesce(max(used), 0) + 1 FROM entries WHERE shelf = ?2)"

struct esp_lru {
    esp_db *db; /* NULL once it has failed */
    const esp_monitor *monitor;
};

static esp_status digest(esp_arena *scratch, const esp_str *fields, size_t count, esp_digest *out,
                         esp_error *err) {
    esp_hash *hash;
    ESP_TRY(esp_hash_new(scratch, ESP_SHA256, &hash, err));
    for (const esp_str *field = fields; field < fields + count; field++) {
        char length[8];
        for (size_t i = 0; i < sizeof length; i++)
            length[i] = (char)((uint64_t)field->len >> 8 * i);
        esp_hash_add(hash, (esp_str){length, sizeof length});
        esp_hash_add(hash, *field);
    }
    *out = esp_hash_finish(hash);
    return ESP_OK;
}

esp_status esp_lru_key(const esp_str *fields, size_t count, esp_digest *out, esp_error *err) {
    return ESP_WITH_ARENA(digest, fields, count, out, err);
}

static void tolerate(esp_lru *lru, esp_status status, const esp_error *why) {
    if (!status) return;
    if (status != ESP_ERR_INTERRUPTED)
        esp_warn(lru->monitor, "going on without the cache: %s", why->message);
    lru->db = NULL;
}

esp_status esp_lru_open(esp_arena *arena, const char *path, const esp_monitor *monitor,
                        esp_lru **out, esp_error *err) {
    ESP_ALLOC(arena, *out, 1);
    (*out)->monitor = monitor;
    tolerate(*out, esp_db_open(arena, path, &format, monitor, &(*out)->db, err), err);
    return (*out)->db ? ESP_OK : esp_db_open(arena, NULL, &format, monitor, &(*out)->db, err);
}

static int64_t checksum(esp_str key, esp_str value) {
    return (int64_t)esp_mix(esp_fingerprint(key), esp_fingerprint(value));
}

typedef struct {
    esp_arena *arena;
    esp_str key, *value;
} lookup;

static esp_status take_value(void *context, sqlite3_stmt *row, esp_error *err) {
    const lookup *l = context;
    const esp_str value = esp_db_bytes(row, 1);
    char *copy;
    if (sqlite3_column_int64(row, 0) != checksum(l->key, value)) return ESP_OK;
    ESP_ALLOC(l->arena, copy, value.len + 1);
    *l->value = (esp_str){memcpy(copy, value.ptr, value.len), value.len};
    return ESP_OK;
}

static esp_status get(esp_db *db, esp_lru_shelf shelf, lookup l, esp_error *err) {
    ESP_TRY(esp_db_query(db,
                         "SELECT checksum, value FROM entries JOIN contents USING(number) "
                         "WHERE key = ?",
                         ESP_DB_VALUES(ESP_DB_TEXT(l.key)), take_value, &l, err));
    if (!l.value->ptr) return ESP_OK;
    return esp_db_run(db, "UPDATE entries SET used = " NOW " WHERE key = ?1",
                      ESP_DB_VALUES(ESP_DB_TEXT(l.key), ESP_DB_INT(shelf.number)), err);
}

static esp_status put(esp_db *db, esp_lru_shelf shelf, esp_str key, esp_str value, esp_error *err) {
    if ((int64_t)value.len > shelf.bytes) return ESP_OK;
    ESP_TRY(
        esp_db_run(db, "DELETE FROM entries WHERE key = ?", ESP_DB_VALUES(ESP_DB_TEXT(key)), err));
    ESP_TRY(esp_db_run(
        db, "INSERT INTO entries VALUES(NULL, ?1, ?2, " NOW ", ?3)",
        ESP_DB_VALUES(ESP_DB_TEXT(key), ESP_DB_INT(shelf.number), ESP_DB_INT(value.len)), err));
    ESP_TRY(esp_db_run(db, "INSERT OR REPLACE INTO contents VALUES(last_insert_rowid(), ?, ?)",
                       ESP_DB_VALUES(ESP_DB_INT(checksum(key, value)), ESP_DB_BLOB(value)), err));
    for (int64_t dropped = 1; dropped;)
        ESP_TRY(esp_db_number(
            db,
            "DELETE FROM entries WHERE number = (SELECT number FROM entries WHERE shelf = ?1 AND"
            "  (SELECT entries > ?2 OR bytes > ?3 FROM shelves WHERE shelf = ?1)"
            "  ORDER BY used LIMIT 1) RETURNING 1",
            ESP_DB_VALUES(ESP_DB_INT(shelf.number), ESP_DB_INT(shelf.entries),
                          ESP_DB_INT(shelf.bytes)),
            &dropped, err));
    return ESP_OK;
}

static bool begin(esp_lru *lru, size_t count, esp_error *why) {
    if (lru->db && count) tolerate(lru, esp_db_begin(lru->db, why), why);
    return lru->db && count;
}

void esp_lru_get(esp_lru *lru, esp_lru_shelf shelf, const esp_digest *keys, size_t count,
                 esp_arena *arena, esp_str *values) {
    esp_status status = ESP_OK;
    esp_error why;
    for (size_t i = 0; i < count; i++) values[i] = (esp_str){0};
    if (!begin(lru, count, &why)) return;
    for (size_t i = 0; !status && i < count; i++)
        status = get(lru->db, shelf, (lookup){arena, esp_cstr(keys[i].hex), &values[i]}, &why);
    tolerate(lru, esp_db_end(lru->db, status, &why), &why);
}

void esp_lru_put(esp_lru *lru, esp_lru_shelf shelf, const esp_digest *keys, size_t count,
                 const esp_str *values) {
    esp_status status = ESP_OK;
    esp_error why;
    if (!begin(lru, count, &why)) return;
    for (size_t i = 0; !status && i < count; i++)
        status = put(lru->db, shelf, esp_cstr(keys[i].hex), values[i], &why);
    tolerate(lru, esp_db_end(lru->db, status, &why), &why);
}
