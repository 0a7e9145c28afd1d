#include "retrieval/knowledge/internal.h"

#include <time.h>

enum { EMBEDDED_AT_ONCE = 48 };

/* `words` holds each record's stems under its number. Vectors go by content, so that a passage
 * that moves keeps its own.
 *
 * Two choices keep the cost of a document from growing with the corpus. `by_content` leaves
 * documents out, since hashes in no order would dirty all its pages at each commit. And `words`
 * merges many segments at once, so that each stem is written again only once or twice. */
static const esp_db_format format = {
    "a knowledge base", 0x4553504B /* ESPK */, 1,
    "CREATE TABLE settings(name TEXT PRIMARY KEY, value);"
    "CREATE TABLE records(number INTEGER PRIMARY KEY AUTOINCREMENT, kind TEXT NOT NULL,"
    "  id TEXT NOT NULL, sha256 TEXT NOT NULL, length INTEGER NOT NULL, fetched_at INTEGER,"
    "  origin TEXT, url TEXT, title TEXT, details TEXT, text TEXT);"
    "CREATE INDEX by_content ON records(sha256) WHERE kind != 'document';"
    "CREATE INDEX by_id ON records(id);"
    "CREATE INDEX by_origin ON records(origin);"
    "CREATE INDEX in_brief ON records(number, length, sha256);"
    "CREATE VIRTUAL TABLE words USING fts5(stems, tokenize = ascii, columnsize = 0);"
    "INSERT INTO words(words, rank) VALUES('automerge', 0), ('crisismerge', 64);"
    "CREATE VIRTUAL TABLE occurrences USING fts5vocab(words, instance);"
    "CREATE TABLE embedders(number INTEGER PRIMARY KEY, identity TEXT NOT NULL UNIQUE, name TEXT);"
    "CREATE TABLE vectors(sha256 TEXT NOT NULL, embedder INTEGER NOT NULL, vector BLOB NOT NULL,"
    "  UNIQUE(sha256, embedder));"
    "CREATE TABLE files(origin TEXT PRIMARY KEY, stamp TEXT NOT NULL)"};
static const char *const kinds[] = {"document", "source", "summary"};

esp_db *esp_kb_database(const esp_kb *kb) { return kb->db; }
esp_encoders *esp_kb_encoders(const esp_kb *kb) { return kb->encoders; }
esp_analyser *esp_kb_analyser(const esp_kb *kb) { return kb->analyser; }
esp_alphabet esp_kb_alphabet(const esp_kb *kb) { return kb->alphabet; }

/* Reads a number, and if it is not there yet, first adds it. */
static esp_status find_or_add(esp_db *db, const char *select, const char *insert,
                              const esp_db_value *values, int64_t *out, esp_error *err) {
    ESP_TRY(esp_db_number(db, select, ESP_DB_VALUES(values[0]), out, err));
    if (*out) return ESP_OK;
    ESP_TRY(esp_db_run(db, insert, values, err));
    return esp_db_number(db, select, ESP_DB_VALUES(values[0]), out, err);
}

esp_status esp_kb_open(esp_arena *arena, const char *path, esp_alphabet alphabet,
                       esp_encoders *encoders, esp_kb **out, esp_error *err) {
    const esp_cached_encoder *embedder = &encoders->embedder;
    int64_t found;
    ESP_ALLOC(arena, *out, 1);
    esp_kb *kb = *out;
    kb->encoders = encoders;
    ESP_TRY(esp_arena_child(arena, &kb->view_arena, err));
    ESP_TRY(esp_db_open(arena, path, &format, encoders->monitor, &kb->db, err));
    ESP_TRY(find_or_add(kb->db, "SELECT 1 + (value = 'unicode') FROM settings WHERE name = ?",
                        "INSERT OR IGNORE INTO settings VALUES(?, iif(?, 'unicode', 'ascii'))",
                        ESP_DB_VALUES(ESP_DB_TEXT(ESP_STR("terms")), ESP_DB_INT(alphabet)), &found,
                        err));
    kb->alphabet = found == 2 ? ESP_TERMS_UNICODE : ESP_TERMS_ASCII;
    ESP_TRY(esp_analyser_new(arena, kb->alphabet, &kb->analyser, err));
    if (!embedder->model) return ESP_OK;
    return find_or_add(kb->db, "SELECT number FROM embedders WHERE identity = ?",
                       "INSERT OR IGNORE INTO embedders VALUES(NULL, ?, ?)",
                       ESP_DB_VALUES(ESP_DB_TEXT(esp_cstr(embedder->identity.hex)),
                                     ESP_DB_TEXT(esp_cstr(embedder->name))),
                       &kb->embedder, err);
}

esp_status esp_kb_content(esp_arena *arena, esp_str title, esp_str text, esp_str *out,
                          esp_error *err) {
    esp_buf b = {arena};
    esp_buf_add(&b, title);
    if (title.len) esp_buf_char(&b, ' ');
    esp_buf_add(&b, text);
    return esp_buf_finish(&b, out, err);
}

static esp_status store_vector(esp_kb *kb, esp_str sha256, const float *vector, esp_error *err) {
    const esp_str bytes = {(const char *)vector, kb->encoders->dim * sizeof *vector};
    kb->view.is_read = false;
    return esp_db_run(
        kb->db, "INSERT OR IGNORE INTO vectors VALUES(?, ?, ?)",
        ESP_DB_VALUES(ESP_DB_TEXT(sha256), ESP_DB_INT(kb->embedder), ESP_DB_BLOB(bytes)), err);
}

static esp_status insert(esp_arena *scratch, esp_kb *kb, const esp_kb_record *r, esp_str content,
                         esp_str sha256, int64_t *row, esp_error *err) {
    esp_words terms = {0};
    esp_buf b = {scratch};
    esp_str stems;
    ESP_TRY(esp_words_of(kb->analyser, scratch, content, &terms, err));
    for (size_t i = 0; i < terms.len; i++) {
        esp_buf_add(&b, terms.items[i].stem);
        esp_buf_char(&b, ' ');
    }
    ESP_TRY(esp_buf_finish(&b, &stems, err));
    kb->view.is_read = false;
    ESP_TRY(
        esp_db_run(kb->db, "INSERT INTO records VALUES(NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                   ESP_DB_VALUES(ESP_DB_TEXT(esp_cstr(kinds[r->kind])), ESP_DB_TEXT(r->id),
                                 ESP_DB_TEXT(sha256), ESP_DB_INT(terms.len), ESP_DB_INT(time(NULL)),
                                 ESP_DB_TEXT(r->origin), ESP_DB_TEXT(r->url), ESP_DB_TEXT(r->title),
                                 ESP_DB_TEXT(r->details), ESP_DB_TEXT(r->text)),
                   err));
    ESP_TRY(esp_db_number(kb->db, "SELECT last_insert_rowid()", NULL, row, err));
    return esp_db_run(kb->db, "INSERT INTO words(rowid, stems) VALUES(?, ?)",
                      ESP_DB_VALUES(ESP_DB_INT(*row), ESP_DB_TEXT(stems)), err);
}

/* A corpus may say something new of a document whose words are the same. */
static esp_status refresh(esp_kb *kb, const esp_kb_record *r, int64_t row, esp_error *err) {
    return esp_db_run(
        kb->db,
        "UPDATE records SET (origin, url, title, details, text) = (?2, ?3, ?4, ?5, ?6) "
        "WHERE number = ?1 AND (origin, url, title, details) != (?2, ?3, ?4, ?5)",
        ESP_DB_VALUES(ESP_DB_INT(row), ESP_DB_TEXT(r->origin), ESP_DB_TEXT(r->url),
                      ESP_DB_TEXT(r->title), ESP_DB_TEXT(r->details), ESP_DB_TEXT(r->text)),
        err);
}

static esp_status find_known(esp_kb *kb, const esp_kb_record *r, esp_str sha256, int64_t *row,
                             esp_error *err) {
    ESP_TRY(esp_db_number(kb->db, "SELECT number FROM records WHERE id = ? AND sha256 = ? LIMIT 1",
                          ESP_DB_VALUES(ESP_DB_TEXT(r->id), ESP_DB_TEXT(sha256)), row, err));
    if (*row || r->kind == ESP_KB_DOCUMENT) return ESP_OK;
    return esp_db_number(
        kb->db, "SELECT number FROM records WHERE sha256 = ? AND kind != 'document' LIMIT 1",
        ESP_DB_VALUES(ESP_DB_TEXT(sha256)), row, err);
}

static esp_status add(esp_arena *scratch, esp_kb *kb, const esp_kb_record *r, int64_t *row,
                      esp_error *err) {
    esp_str content;
    esp_hash *hash;
    ESP_TRY(esp_kb_content(scratch, r->title, r->text, &content, err));
    ESP_TRY(esp_hash_new(scratch, ESP_SHA256, &hash, err));
    esp_hash_add(hash, content);
    const esp_digest digest = esp_hash_finish(hash);
    const esp_str sha256 = esp_cstr(digest.hex);
    ESP_TRY(find_known(kb, r, sha256, row, err));
    if (*row) return r->kind == ESP_KB_DOCUMENT ? refresh(kb, r, *row, err) : ESP_OK;
    ESP_TRY(insert(scratch, kb, r, content, sha256, row, err));
    return r->vector && kb->embedder ? store_vector(kb, sha256, r->vector, err) : ESP_OK;
}

esp_status esp_kb_add(esp_kb *kb, const esp_kb_record *record, int64_t *row, esp_error *err) {
    ESP_TRY(esp_db_begin(kb->db, err));
    return esp_db_end(kb->db, ESP_WITH_ARENA(add, kb, record, row, err), err);
}

typedef struct {
    esp_arena *arena;
    int64_t last; /* the number of the last record that was taken */
    size_t count;
    esp_str texts[EMBEDDED_AT_ONCE], hashes[EMBEDDED_AT_ONCE];
} backlog;

#define UNEMBEDDED                                                                                 \
    "NOT EXISTS(SELECT 1 FROM vectors WHERE sha256 = records.sha256 AND embedder = ?1)"

static esp_status take_unembedded(void *context, sqlite3_stmt *row, esp_error *err) {
    backlog *b = context;
    esp_str *hash = &b->hashes[b->count];
    b->last = sqlite3_column_int64(row, 0);
    *hash = esp_db_bytes(row, 1);
    ESP_NEED(hash->ptr = esp_strdup(b->arena, *hash));
    return esp_kb_content(b->arena, esp_db_bytes(row, 2), esp_db_bytes(row, 3),
                          &b->texts[b->count++], err);
}

/* No lock is held while the model works. */
static esp_status embed_some(esp_arena *scratch, esp_kb *kb, backlog *b, esp_error *err) {
    esp_encoders *e = kb->encoders;
    esp_status status = ESP_OK;
    float *vectors;
    *b = (backlog){scratch, b->last};
    ESP_TRY(esp_db_query(
        kb->db,
        "SELECT number, sha256, title, text FROM records WHERE number > ?2 AND " UNEMBEDDED
        " ORDER BY number LIMIT ?3",
        ESP_DB_VALUES(ESP_DB_INT(kb->embedder), ESP_DB_INT(b->last), ESP_DB_INT(EMBEDDED_AT_ONCE)),
        take_unembedded, b, err));
    ESP_ALLOC(scratch, vectors, b->count * e->dim);
    ESP_TRY(esp_encoder_embed(e->embedder.model, b->texts, b->count, true, vectors, err));
    e->computed += (int64_t)b->count;
    ESP_TRY(esp_db_begin(kb->db, err));
    for (size_t i = 0; !status && i < b->count; i++)
        status = store_vector(kb, b->hashes[i], vectors + i * e->dim, err);
    return esp_db_end(kb->db, status, err);
}

esp_status esp_kb_embed(esp_kb *kb, bool shows_progress, esp_error *err) {
    const esp_monitor *monitor = shows_progress ? kb->encoders->monitor : NULL;
    esp_progress progress = {"embed", "passages"};
    backlog b = {0};
    if (kb->embedder)
        ESP_TRY(esp_db_number(kb->db, "SELECT count(*) FROM records WHERE " UNEMBEDDED,
                              ESP_DB_VALUES(ESP_DB_INT(kb->embedder)), &progress.total, err));
    if (progress.total) esp_report(monitor, progress);
    while (progress.done < progress.total) {
        ESP_TRY(ESP_WITH_ARENA(embed_some, kb, &b, err));
        progress.done =
            b.count ? ESP_MIN(progress.done + (int64_t)b.count, progress.total) : progress.total;
        esp_report(monitor, progress);
    }
    return ESP_OK;
}

static esp_status remove_row(esp_kb *kb, int64_t row, esp_error *err) {
    const esp_db_value *values = ESP_DB_VALUES(ESP_DB_INT(row));
    kb->view.is_read = false;
    ESP_TRY(esp_db_run(kb->db, "DELETE FROM words WHERE rowid = ?", values, err));
    return esp_db_run(kb->db, "DELETE FROM records WHERE number = ?", values, err);
}

esp_status esp_kb_remove_row(esp_kb *kb, int64_t row, esp_error *err) {
    ESP_TRY(esp_db_begin(kb->db, err));
    return esp_db_end(kb->db, remove_row(kb, row, err), err);
}

/* Until `sql` finds no more. */
static esp_status remove_all(esp_kb *kb, const char *sql, const esp_db_value *values,
                             int64_t *removed, esp_error *err) {
    for (int64_t row;; ++*removed) {
        ESP_TRY(esp_db_number(kb->db, sql, values, &row, err));
        if (!row) return ESP_OK;
        ESP_TRY(remove_row(kb, row, err));
    }
}

#define CITES(condition)                                                                           \
    "SELECT number FROM records WHERE kind = 'summary' AND json_valid(details) AND EXISTS"         \
    "(SELECT 1 FROM json_each(details, '$.sources') WHERE " condition ") LIMIT 1"

/* Merging the full-text index drops the stems that it still holds of deleted rows. */
static esp_status remove_id(esp_kb *kb, esp_str id, int64_t *removed, esp_error *err) {
    const esp_db_value *values = ESP_DB_VALUES(ESP_DB_TEXT(id));
    ESP_TRY(remove_all(kb, CITES("value IN (SELECT id FROM records WHERE id = ?1 OR origin = ?1)"),
                       values, removed, err));
    ESP_TRY(remove_all(kb, "SELECT number FROM records WHERE id = ?1 OR origin = ?1 LIMIT 1",
                       values, removed, err));
    ESP_TRY(esp_db_run(kb->db, "INSERT INTO words(words) VALUES('optimize')", NULL, err));
    return esp_kb_tidy(kb, err);
}

esp_status esp_kb_remove(esp_kb *kb, esp_str id, int64_t *removed, esp_error *err) {
    *removed = 0;
    if (!id.len) return ESP_OK;
    ESP_TRY(esp_db_run(kb->db, "PRAGMA secure_delete = ON", NULL, err));
    ESP_TRY(esp_db_begin(kb->db, err));
    return esp_db_end(kb->db, remove_id(kb, id, removed, err), err);
}

static esp_status retire(esp_kb *kb, const esp_kb_record *page, esp_error *err) {
    int64_t removed = 0;
    ESP_TRY(remove_all(
        kb, "SELECT number FROM records WHERE id = ? AND url = ? AND NOT instr(?, text) LIMIT 1",
        ESP_DB_VALUES(ESP_DB_TEXT(page->id), ESP_DB_TEXT(page->url), ESP_DB_TEXT(page->text)),
        &removed, err));
    if (!removed) return ESP_OK;
    ESP_TRY(
        remove_all(kb, CITES("value = ?"), ESP_DB_VALUES(ESP_DB_TEXT(page->id)), &removed, err));
    return esp_kb_tidy(kb, err);
}

esp_status esp_kb_retire(esp_kb *kb, const esp_kb_record *page, esp_error *err) {
    ESP_TRY(esp_db_begin(kb->db, err));
    return esp_db_end(kb->db, retire(kb, page, err), err);
}

esp_status esp_kb_tidy(esp_kb *kb, esp_error *err) {
    return esp_db_run(
        kb->db, "DELETE FROM vectors WHERE sha256 NOT IN (SELECT sha256 FROM records)", NULL, err);
}

esp_status esp_kb_read_row(esp_arena *arena, sqlite3_stmt *row, esp_kb_record *out,
                           esp_error *err) {
    esp_str *fields[] = {&out->id, &out->url, &out->title, &out->text, &out->origin, &out->details};
    *out = (esp_kb_record){.fetched_at = sqlite3_column_int64(row, ESP_COUNT(fields) + 1)};
    for (size_t i = 0; i < ESP_COUNT(kinds); i++)
        if (esp_str_equal(esp_db_bytes(row, 0), esp_cstr(kinds[i]))) out->kind = (esp_kb_kind)i;
    for (size_t i = 0; i < ESP_COUNT(fields); i++) {
        *fields[i] = esp_db_bytes(row, (int)i + 1);
        ESP_NEED(fields[i]->ptr = esp_strdup(arena, *fields[i]));
    }
    return ESP_OK;
}

typedef struct {
    esp_arena *arena;
    esp_kb_records *records;
} gathering;

static esp_status take_record(void *context, sqlite3_stmt *row, esp_error *err) {
    const gathering *g = context;
    esp_kb_record record;
    ESP_TRY(esp_kb_read_row(g->arena, row, &record, err));
    ESP_PUSH(g->arena, *g->records, record);
    return ESP_OK;
}

esp_status esp_kb_get(esp_kb *kb, esp_arena *arena, esp_str id, esp_kb_records *out,
                      esp_error *err) {
    return esp_db_query(kb->db,
                        "SELECT " ESP_KB_COLUMNS " FROM records WHERE id = ? ORDER BY number",
                        ESP_DB_VALUES(ESP_DB_TEXT(id)), take_record, &(gathering){arena, out}, err);
}

static esp_status hash_row(void *hash, sqlite3_stmt *row, esp_error *err) {
    (void)err;
    esp_hash_add(hash, esp_db_bytes(row, 0));
    return ESP_OK;
}

esp_status esp_kb_hash(esp_kb *kb, esp_hash *hash, esp_error *err) {
    return esp_db_query(kb->db, "SELECT sha256 || id FROM records ORDER BY sha256, id", NULL,
                        hash_row, hash, err);
}
