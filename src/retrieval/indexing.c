#include "retrieval/indexing.h"

#include "base/json_values.h"
#include "base/set.h"
#include "data/http.h"
#include "data/records.h"
#include "retrieval/files.h"
#include "retrieval/sentences.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/stat.h>

#define READER "1" /* in each stamp; raise it when files would give other passages */
enum { PASSAGE_BYTES = 1500, SMALLEST_COMMIT = 4000, LARGEST_COMMIT = 64000 /* records */ };

typedef ESP_VEC(int64_t) row_list;

/* One pass over a corpus. It opens a transaction when it has to write, and commits now and then. */
typedef struct {
    esp_kb *kb;
    esp_db *db;
    const esp_monitor *monitor;
    bool is_open, has_removed;
    int64_t added, committed;

    /* Of the file under way. */
    esp_arena *arena;
    esp_str origin, stamp;
    row_list kept, stale;
} indexer;

esp_status esp_beir_corpus(esp_arena *arena, const char *path, const char **out, esp_error *err) {
    static const char *const endings[] = {".jsonl", ".jsonl.gz", ".parquet", ".json",  ".json.gz",
                                          ".csv",   ".csv.gz",   ".tsv",     ".tsv.gz"};
    for (size_t i = 0; i < ESP_COUNT(endings); i++) {
        const char *tail = path + strlen(path) - ESP_MIN(strlen(path), strlen(endings[i]));
        *out = path;
        if (!esp_is_folder(path) && esp_caseless_same(tail, endings[i])) return ESP_OK;
        ESP_NEED(*out = esp_format(arena, "%s/corpus%s", path, endings[i]));
        if (esp_exists(*out)) return ESP_OK;
    }
    *out = NULL;
    return ESP_OK;
}

static esp_status open_transaction(indexer *x, esp_error *err) {
    if (!x->is_open) ESP_TRY(esp_db_begin(x->db, err));
    x->is_open = true;
    return ESP_OK;
}

static esp_status commit(indexer *x, esp_status status, esp_error *err) {
    if (!x->is_open) return status;
    x->is_open = false;
    x->committed = x->added;
    return esp_db_end(x->db, status, err);
}

static esp_status add(indexer *x, esp_kb_record record, esp_error *err) {
    int64_t row;
    record.origin = x->origin;
    ESP_TRY(open_transaction(x, err));
    ESP_TRY(esp_kb_add(x->kb, &record, &row, err));
    ESP_PUSH(x->arena, x->kept, row);
    /* A commit writes each page that it touched, so a larger index needs larger ones. */
    const int64_t due = ESP_MIN(ESP_MAX(x->committed, SMALLEST_COMMIT), LARGEST_COMMIT);
    if (++x->added - x->committed >= due) ESP_TRY(commit(x, ESP_OK, err));
    return esp_check_stop(x->monitor, err);
}

static int compare_rows(const void *a, const void *b) {
    return (*(const int64_t *)a > *(const int64_t *)b) -
           (*(const int64_t *)a < *(const int64_t *)b);
}

static esp_status take_stale(void *context, sqlite3_stmt *row, esp_error *err) {
    indexer *x = context;
    const int64_t number = sqlite3_column_int64(row, 0);
    if (!x->kept.len || !bsearch(&number, x->kept.items, x->kept.len, sizeof number, compare_rows))
        ESP_PUSH(x->arena, x->stale, number);
    return ESP_OK;
}

/* Removes the file's records that were not just added, and notes its stamp, or that it has none. */
static esp_status end_file(indexer *x, esp_error *err) {
    const esp_db_value *origin = ESP_DB_VALUES(ESP_DB_TEXT(x->origin));
    if (x->kept.len) qsort(x->kept.items, x->kept.len, sizeof(int64_t), compare_rows);
    ESP_TRY(open_transaction(x, err));
    ESP_TRY(esp_db_query(x->db, "SELECT number FROM records WHERE origin = ? AND kind = 'document'",
                         origin, take_stale, x, err));
    for (size_t i = 0; i < x->stale.len; i++)
        ESP_TRY(esp_kb_remove_row(x->kb, x->stale.items[i], err));
    x->has_removed |= x->stale.len > 0;
    if (!x->stamp.len) return esp_db_run(x->db, "DELETE FROM files WHERE origin = ?", origin, err);
    return esp_db_run(x->db, "INSERT OR REPLACE INTO files VALUES(?, ?)",
                      ESP_DB_VALUES(origin[0], ESP_DB_TEXT(x->stamp)), err);
}

static void begin_file(indexer *x, esp_arena *arena, esp_str origin) {
    x->arena = arena;
    x->origin = origin;
    x->stamp = (esp_str){0};
    x->kept = x->stale = (row_list){0};
}

/* The old stamp goes first, or a file that is put back after a kill would pass for indexed. */
static esp_status check_stamp(indexer *x, const char *path, bool *is_known, esp_error *err) {
    struct stat info = {0};
    int64_t known;
    stat(path, &info); /* reading it will report a failure */
    x->stamp = esp_cstr(
        esp_format(x->arena, READER " %s %" PRId64 " %" PRId64 ".%ld %" PRId64 ".%ld", path,
                   (int64_t)info.st_size, (int64_t)info.st_mtim.tv_sec, info.st_mtim.tv_nsec,
                   (int64_t)info.st_ctim.tv_sec, info.st_ctim.tv_nsec));
    ESP_NEED(x->stamp.ptr);
    ESP_TRY(esp_db_number(x->db, "SELECT 1 FROM files WHERE origin = ? AND stamp = ?",
                          ESP_DB_VALUES(ESP_DB_TEXT(x->origin), ESP_DB_TEXT(x->stamp)), &known,
                          err));
    if ((*is_known = known)) return ESP_OK;
    ESP_TRY(open_transaction(x, err));
    return esp_db_run(x->db, "INSERT OR REPLACE INTO files VALUES(?, '')",
                      ESP_DB_VALUES(ESP_DB_TEXT(x->origin)), err);
}

static esp_status read_record(esp_arena *arena, const json_object *json, esp_kb_record *out,
                              esp_error *err) {
    json_object *id = esp_json_get(json, esp_json_get(json, "_id") ? "_id" : "id");
    const json_object *metadata = esp_json_get(json, "metadata");
    json_object *starts = esp_json_get(metadata, "sentence_starts");
    *out = (esp_kb_record){.id = json_object_is_type(id, json_type_int)
                                     ? esp_cstr(json_object_get_string(id))
                                     : esp_json_str(id)};
    ESP_TRY(esp_json_text(json, "title", &out->title, err));
    ESP_TRY(esp_json_text(json, "text", &out->text, err));
    if (!out->id.len || !out->text.ptr)
        return esp_fail(err, ESP_ERR_INPUT, "a document needs an \"_id\" and a \"text\"");
    out->url = esp_json_str(esp_json_get(esp_json_get(json, "url") ? json : metadata, "url"));
    if (!esp_json_len(starts)) return ESP_OK;
    const char *list = esp_json_print(arena, starts);
    ESP_NEED(list);
    out->details = esp_cstr(esp_format(arena, "{\"sentence_starts\":%s}", list));
    ESP_NEED(out->details.ptr);
    return ESP_OK;
}

static esp_status add_record(esp_arena *scratch, indexer *x, const esp_records *records, size_t i,
                             esp_set *ids, esp_error *err) {
    json_object *json;
    esp_kb_record record;
    int32_t first;
    ESP_TRY(esp_records_get_verbatim(records, i, scratch, &json, err));
    ESP_TRY(esp_records_blame(records, i, read_record(scratch, json, &record, err), err));
    ESP_TRY(esp_set_add(ids, x->arena, record.id, &first, err));
    if ((size_t)first == i) return add(x, record, err);
    esp_error_set(err, "an earlier document has the id \"%.*s\"; give each its own",
                  ESP_STR_BRIEF(record.id));
    return esp_records_blame(records, i, ESP_ERR_INPUT, err);
}

static esp_status index_records(esp_arena *arena, indexer *x, const char *path, esp_error *err) {
    esp_records *records;
    esp_set ids = {0};
    bool is_known;
    begin_file(x, arena, ESP_STR("/")); /* which is no file's name */
    ESP_TRY(check_stamp(x, path, &is_known, err));
    if (is_known) return ESP_OK;
    ESP_TRY(esp_records_open(arena, path, x->monitor, &records, err));
    esp_progress progress = {"index", "documents", 0, (int64_t)esp_records_count(records)};
    while (progress.done < progress.total) {
        ESP_TRY(ESP_WITH_ARENA(add_record, x, records, (size_t)progress.done++, &ids, err));
        esp_report(x->monitor, progress);
    }
    return end_file(x, err);
}

/* The first has the file's own id, and the rest FILE/2 and so on, which no other file can have. */
static esp_status add_passages(indexer *x, const char *path, esp_document document,
                               esp_error *err) {
    esp_kb_record record = {.id = x->origin, .title = document.title};
    esp_sentences sentences;
    esp_text_chunks passages;
    esp_buf url = {x->arena};
    esp_buf_text(&url, "file://");
    esp_http_escape(&url, path, "/");
    ESP_TRY(esp_buf_finish(&url, &record.url, err));
    ESP_TRY(esp_split_sentences(x->arena, document.text, (esp_ids){0}, ESP_CHUNK_BYTES, &sentences,
                                err));
    ESP_TRY(esp_pack_chunks(x->arena, sentences, PASSAGE_BYTES, false, &passages, err));
    for (size_t i = 0; i < passages.len; i++) {
        if (i) record.id = esp_cstr(esp_format(x->arena, "%s/%zu", x->origin.ptr, i + 1));
        ESP_NEED(record.id.ptr);
        record.text = passages.items[i].text;
        ESP_TRY(add(x, record, err));
    }
    return ESP_OK;
}

static esp_status index_file(esp_arena *arena, indexer *x, const char *corpus, const char *name,
                             esp_str origin, bool *is_known, esp_error *err) {
    const char *path = esp_is_folder(corpus) ? esp_path(arena, corpus, name) : corpus;
    esp_document document;
    ESP_NEED(path);
    begin_file(x, arena, origin);
    ESP_TRY(check_stamp(x, path, is_known, err));
    if (*is_known) return ESP_OK;
    const esp_status status = esp_read_document(arena, path, x->monitor, &document, err);
    if (status == ESP_ERR_INPUT) {
        esp_warn(x->monitor, "skipped %s: %s", origin.ptr, err->message);
        x->stamp.len = 0;
        *is_known = true;
    } else {
        ESP_TRY(status);
        ESP_TRY(add_passages(x, path, document, err));
    }
    return end_file(x, err);
}

/* Bytes that are not UTF-8 are spelled as in a URL, so that two names stay two. */
static esp_status origin_of(esp_arena *arena, const char *name, esp_str *out, esp_error *err) {
    esp_buf b = {arena};
    if (esp_utf8_valid_prefix(esp_cstr(name)) == strlen(name))
        esp_buf_text(&b, name);
    else
        esp_http_escape(&b, name, "/ ");
    return esp_buf_finish(&b, out, err);
}

static esp_status index_files(esp_arena *arena, indexer *x, const char *corpus, esp_set *present,
                              esp_error *err) {
    esp_names names = {0};
    bool has_news = false;
    ESP_TRY(esp_list_documents(arena, corpus, x->monitor, &names, err));
    for (size_t i = 0; i < names.len; i++) {
        esp_str origin;
        bool is_known;
        ESP_TRY(origin_of(arena, names.items[i], &origin, err));
        ESP_TRY(esp_set_add(present, arena, origin, &(int32_t){0}, err));
        ESP_TRY(ESP_WITH_ARENA(index_file, x, corpus, names.items[i], origin, &is_known, err));
        if ((has_news |= !is_known))
            esp_report(x->monitor,
                       (esp_progress){"index", "files", (int64_t)i + 1, (int64_t)names.len});
    }
    return ESP_OK;
}

typedef struct {
    esp_arena *arena;
    esp_set origins;
} census;

static esp_status take_origin(void *context, sqlite3_stmt *row, esp_error *err) {
    census *c = context;
    return esp_set_add(&c->origins, c->arena, esp_db_bytes(row, 0), &(int32_t){0}, err);
}

esp_status esp_refuse_empty_corpus(const char *corpus, esp_error *err) {
    return esp_fail(
        err, ESP_ERR_INPUT,
        "%s has no text to search; name a folder with .txt, .md or .html files, or with "
        "BEIR's corpus.jsonl",
        corpus);
}

static esp_status update(esp_arena *arena, indexer *x, const char *corpus, esp_error *err) {
    census c = {arena};
    const char *records;
    ESP_TRY(esp_beir_corpus(arena, corpus, &records, err));
    ESP_TRY(records ? ESP_WITH_ARENA(index_records, x, records, err)
                    : index_files(arena, x, corpus, &c.origins, err));
    if (records) ESP_TRY(esp_set_add(&c.origins, arena, ESP_STR("/"), &(int32_t){0}, err));
    const size_t present = c.origins.keys.len;
    if (!present) return esp_refuse_empty_corpus(corpus, err); /* as an unmounted disk looks */
    ESP_TRY(esp_db_query(x->db, "SELECT origin FROM files", NULL, take_origin, &c, err));
    for (size_t gone = present; gone < c.origins.keys.len; gone++) {
        begin_file(x, arena, c.origins.keys.items[gone]);
        ESP_TRY(end_file(x, err));
    }
    return x->has_removed ? esp_kb_tidy(x->kb, err) : ESP_OK;
}

esp_status esp_index_corpus(esp_kb *kb, const char *corpus, const esp_monitor *monitor,
                            esp_error *err) {
    indexer x = {kb, esp_kb_database(kb), monitor};
    return commit(&x, ESP_WITH_ARENA(update, &x, corpus, err), err);
}
