#include "retrieval/measures.h"
#include "support/check.h"
#include "support/shelves.h"

static esp_str stems(esp_alphabet alphabet, const char *text) {
    esp_analyser *a;
    esp_words words = {0};
    esp_buf b = {test_arena};
    assert_ok(esp_analyser_new(test_arena, alphabet, &a, &test_err));
    assert_ok(esp_words_of(a, test_arena, esp_cstr(text), &words, &test_err));
    for (size_t i = 0; i < words.len; i++) esp_buf_printf(&b, "%s ", words.items[i].stem.ptr);
    return (esp_str){b.ptr, b.len};
}

TEST(terms_are_stems_without_stop_words) {
    assert_str(stems(ESP_TERMS_ASCII, "The IL-2 receptors, THEY were naïve"),
               "il 2 receptor were na ve ");
    assert_str(stems(ESP_TERMS_UNICODE, "Naïve CAFÉS of Straße, МИР 東京x \xFF!"),
               "naiv cafe strass мир 東 京 x ");
}

TEST(an_analyser_stops_growing_and_still_stems) {
    esp_arena *own, *scratch;
    esp_analyser *a;
    size_t bytes_when_full = 0;
    assert_ok(esp_arena_child(test_arena, &own, &test_err));
    assert_ok(esp_arena_child(test_arena, &scratch, &test_err));
    assert_ok(esp_analyser_new(own, ESP_TERMS_ASCII, &a, &test_err));
    for (int i = 0; i < 2 * ESP_REMEMBERED_WORDS; i++, esp_arena_clear(scratch)) {
        esp_words words = {0};
        const char *text = esp_format(scratch, "the a%dpears", i);
        assert_ok(esp_words_of(a, scratch, esp_cstr(text), &words, &test_err));
        assert_int_equal(words.len, 1);
        assert_str(words.items[0].stem, esp_format(scratch, "a%dpear", i));
        if (i == ESP_REMEMBERED_WORDS) bytes_when_full = esp_arena_bytes(own);
    }
    assert_int_equal(esp_arena_bytes(own), bytes_when_full);
}

static esp_kb *open_kb(const char *path) {
    esp_kb *kb;
    assert_ok(esp_kb_open(test_arena, path, ESP_TERMS_UNICODE, test_alloc(1, sizeof(esp_encoders)),
                          &kb, &test_err));
    return kb;
}

static int64_t add(esp_kb *kb, esp_kb_kind kind, const char *id, const char *text,
                   const char *details) {
    int64_t row;
    const esp_kb_record record = {kind, esp_cstr(id), .text = esp_cstr(text),
                                  .details = esp_cstr(details)};
    assert_ok(esp_kb_add(kb, &record, &row, &test_err));
    return row;
}

static esp_str found(esp_kb *kb, const char *query, size_t skip) {
    esp_kb_matches all = {0};
    esp_buf b = {test_arena};
    assert_ok(
        esp_kb_search(kb, test_arena, esp_cstr(query), ESP_BY_BOTH, skip, 10, &all, &test_err));
    for (size_t i = 0; i < all.len; i++) esp_buf_add(&b, all.items[i].record.id);
    return (esp_str){b.ptr, b.len};
}

TEST(records_are_added_once_found_and_removed_with_their_summaries) {
    esp_kb *kb = open_kb(test_path("kb")), *other = open_kb(test_path("kb"));
    int64_t removed;
    const int64_t row = add(kb, ESP_KB_SOURCE, "a", "pears and apples", NULL);
    assert_int_equal(add(kb, ESP_KB_SOURCE, "copy", "pears and apples", NULL), row);
    assert_str(found(other, "pear", 0), "a");
    add(kb, ESP_KB_SOURCE, "b", "pears pears pears", NULL);
    add(kb, ESP_KB_SUMMARY, "s", "apples", "{\"sources\":[\"a\"]}");
    assert_str(found(other, "pear", 0), "ba");
    assert_str(found(kb, "pear", 1), "a");
    assert_ok(esp_kb_remove(other, ESP_STR("a"), &removed, &test_err));
    assert_int_equal(removed, 2);
    assert_str(found(kb, "pear apple", 0), "b");
    assert_int_not_equal(add(kb, ESP_KB_DOCUMENT, "twin", "pears pears pears", NULL), row + 1);
}

TEST(a_document_is_known_only_under_its_own_id) {
    esp_kb *kb = open_kb(NULL);
    const int64_t row = add(kb, ESP_KB_DOCUMENT, "a", "medlar", NULL);
    assert_int_equal(add(kb, ESP_KB_DOCUMENT, "a", "medlar", NULL), row);
    assert_int_equal(add(kb, ESP_KB_SOURCE, "a", "medlar", NULL), row);
    assert_int_equal(add(kb, ESP_KB_DOCUMENT, "a", "loquat", NULL), row + 1);
    assert_int_equal(add(kb, ESP_KB_SOURCE, "b", "medlar", NULL), row + 2);
    assert_int_equal(add(kb, ESP_KB_SOURCE, "c", "medlar", NULL), row + 2);
}

static esp_status take_handle(void *out, sqlite3_stmt *row, esp_error *err) {
    (void)err;
    *(sqlite3 **)out = sqlite3_db_handle(row);
    return ESP_OK;
}

TEST(adding_a_record_scans_no_table) {
    esp_kb *kb = open_kb(NULL);
    sqlite3 *handle = NULL;
    int lookups = 0;
    for (int i = 0; i < 30; i++) {
        const char *word = esp_format(test_arena, "w%d", i);
        add(kb, (esp_kb_kind)(i % 3), word, word, NULL);
    }
    assert_ok(esp_db_query(esp_kb_database(kb), "SELECT 1", NULL, take_handle, &handle, &test_err));
    for (sqlite3_stmt *s = NULL; (s = sqlite3_next_stmt(handle, s));) {
        if (!strstr(sqlite3_sql(s), "FROM records")) continue;
        assert_int_equal(sqlite3_stmt_status(s, SQLITE_STMTSTATUS_FULLSCAN_STEP, false), 0);
        lookups++;
    }
    assert_true(lookups > 0);
}

TEST(a_query_is_never_syntax) {
    esp_kb *kb = open_kb(NULL);
    add(kb, ESP_KB_SOURCE, "a", "quince", NULL);
    add(kb, ESP_KB_SOURCE, "b", "quincentenary", NULL);
    static const char *const queries[] = {
        "\"quince",     "quince*",        "NOT quince",    "-quince",
        "stems:quince", "NEAR(quince x)", "^quince AND (", "quince'); DROP TABLE records; --",
        "%quince_"};
    for (size_t i = 0; i < ESP_COUNT(queries); i++) assert_str(found(kb, queries[i], 0), "a");
    assert_str(found(kb, "\" * the", 0), "");
}

TEST(another_kind_of_file_is_refused_and_left_alone) {
    esp_encoders *none = test_alloc(1, sizeof *none);
    esp_str text;
    esp_lru *lru;
    esp_kb *kb = open_kb(test_path("newer"));
    assert_ok(esp_db_run(esp_kb_database(kb), "PRAGMA user_version = 2", NULL, &test_err));
    assert_fails(esp_kb_open(test_arena, test_path("newer"), 0, none, &kb, &test_err),
                 ESP_ERR_UNSUPPORTED, "version 2");
    assert_ok(esp_lru_open(test_arena, test_path("cache"), NULL, &lru, &test_err));
    assert_fails(esp_kb_open(test_arena, test_path("cache"), 0, none, &kb, &test_err),
                 ESP_ERR_INPUT, "not a knowledge base");
    assert_fails(esp_kb_open(test_arena, test_file("notes", "my notes"), 0, none, &kb, &test_err),
                 ESP_ERR_INPUT, "move it away");
    assert_fails(esp_kb_open(test_arena, test_file("one", "x"), 0, none, &kb, &test_err),
                 ESP_ERR_INPUT, "move it away");
    assert_ok(esp_file_read(test_arena, test_path("notes"), 100, &text, &test_err));
    assert_str(text, "my notes");
}

static esp_lru *restart(void) {
    esp_lru *lru;
    assert_ok(esp_lru_open(test_arena, test_path("cache"), NULL, &lru, &test_err));
    return lru;
}

static void put(esp_lru *lru, esp_lru_shelf shelf, const char *text) {
    const esp_str value = esp_cstr(text);
    esp_digest key;
    assert_ok(esp_lru_key(&value, 1, &key, &test_err));
    esp_lru_put(lru, shelf, &key, 1, &value);
}

static bool has(esp_lru *lru, esp_lru_shelf shelf, const char *text) {
    esp_str value = esp_cstr(text);
    esp_digest key;
    assert_ok(esp_lru_key(&value, 1, &key, &test_err));
    esp_lru_get(lru, shelf, &key, 1, test_arena, &value);
    if (value.ptr) assert_str(value, text);
    return value.ptr != NULL;
}

TEST(the_worked_examples_of_the_cache) {
    const esp_lru_shelf two = {0, 2, 100};
    esp_digest key;
    assert_ok(esp_lru_key((esp_str[]){ESP_STR("ab"), ESP_STR("c")}, 2, &key, &test_err));
    assert_memory_equal(key.hex, "43ee655579de01ca", 16);
    esp_lru *lru = restart();
    put(lru, two, "A");
    put(lru, two, "B");
    assert_true(has(lru, two, "A"));
    put(lru = restart(), two, "C");
    assert_true(has(lru, two, "A") && !has(lru, two, "B") && has(lru, two, "C"));
}

TEST(a_shelf_keeps_to_its_bytes_and_a_damaged_entry_is_a_miss) {
    const esp_lru_shelf small = {0, 100, 8}, other = {1, 1, 100};
    esp_lru *lru = restart();
    sqlite3 *db;
    put(lru, other, "");
    put(lru, small, "1234");
    put(lru, small, "1234");
    put(lru, small, "5678");
    put(lru, small, "too long to keep");
    assert_true(has(lru, small, "1234") && has(lru, small, "5678"));
    put(lru, small, "abcde");
    assert_true(!has(lru, small, "5678") && has(lru, small, "abcde") && has(lru, other, ""));
    assert_int_equal(sqlite3_open(test_path("cache"), &db), SQLITE_OK);
    assert_int_equal(sqlite3_exec(db, "UPDATE contents SET value = 'abcdX'", NULL, NULL, NULL),
                     SQLITE_OK);
    sqlite3_close(db);
    assert_false(has(lru, small, "abcde"));
    put(lru, small, "abcde");
    assert_true(has(lru, small, "abcde"));
}

TEST(scifact_has_the_stated_terms) {
    const esp_backend_config config = {.corpus = test_data("scifact"), .index = test_path("index")};
    esp_backend *backend;
    esp_kb_size size;
    int64_t distinct;
    assert_ok(esp_local_open(test_arena, &config, test_alloc(1, sizeof(esp_encoders)), &backend,
                             &test_err));
    assert_ok(esp_kb_measure(backend->index, &size, &test_err));
    assert_near((double)size.terms / (double)size.records, 164.015, 1e-3);
    assert_ok(esp_db_number(esp_kb_database(backend->index),
                            "SELECT count(DISTINCT term) FROM occurrences", NULL, &distinct,
                            &test_err));
    assert_int_equal(distinct, 26402);
}

TEST_MAIN(CASE(terms_are_stems_without_stop_words), CASE(an_analyser_stops_growing_and_still_stems),
          CASE(records_are_added_once_found_and_removed_with_their_summaries),
          CASE(a_document_is_known_only_under_its_own_id), CASE(adding_a_record_scans_no_table),
          CASE(a_query_is_never_syntax), CASE(another_kind_of_file_is_refused_and_left_alone),
          CASE(the_worked_examples_of_the_cache),
          CASE(a_shelf_keeps_to_its_bytes_and_a_damaged_entry_is_a_miss),
          CASE(scifact_has_the_stated_terms))
