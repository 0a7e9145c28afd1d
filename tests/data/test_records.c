#include "data/records.h"
#include "support/check.h"

#include <stdio.h>
#include <unistd.h>
#include <zlib.h>

static esp_records *open_records(const char *path) {
    esp_records *records;
    assert_ok(esp_records_open(test_arena, path, NULL, &records, &test_err));
    return records;
}

static esp_str text_of(const esp_records *records, size_t index) {
    json_object *record;
    assert_ok(esp_records_get(records, index, test_arena, &record, &test_err));
    return esp_json_str(esp_json_get(record, "text"));
}

static void assert_refused(esp_str content, const char *words) {
    const char *path = test_path("data.jsonl");
    esp_records *records;
    assert_ok(esp_file_write(path, content, &test_err));
    assert_fails(esp_records_open(test_arena, path, NULL, &records, &test_err), ESP_ERR_INPUT,
                 words);
    assert_non_null(strstr(test_err.message, path));
}

TEST(reads_a_bom_crlf_blank_lines_and_no_last_newline) {
    const char *content = "\xEF\xBB\xBF{\"text\":\"a\"}\r\n\r\n \t\n{\"text\":\"b\\n\"}";
    esp_records *records = open_records(test_file("data.jsonl", content));
    assert_int_equal(esp_records_count(records), 2);
    assert_str(text_of(records, 0), "a");
    assert_str(text_of(records, 1), "b\n");
    esp_hash *hash, *own;
    assert_ok(esp_hash_new(test_arena, ESP_SHA256, &hash, &test_err));
    esp_hash_add(hash, esp_cstr(content));
    assert_ok(esp_hash_new(test_arena, ESP_SHA256, &own, &test_err));
    assert_ok(esp_records_hash(records, own, NULL, &test_err));
    assert_string_equal(esp_hash_finish(own).hex, esp_hash_finish(hash).hex);
}

TEST(failures_name_the_line_counting_blank_ones) {
    esp_records *records = open_records(test_file("data.jsonl", "{}\n\n{\"a\":\n7\nnull\n"));
    json_object *record;
    assert_fails(esp_records_get(records, 1, test_arena, &record, &test_err), ESP_ERR_INPUT,
                 "data.jsonl, line 3: bad JSON");
    assert_fails(esp_records_get(records, 2, test_arena, &record, &test_err), ESP_ERR_INPUT,
                 "line 4: a record must be a JSON object");
    assert_fails(esp_records_get(records, 3, test_arena, &record, &test_err), ESP_ERR_INPUT,
                 "line 5: a record must be a JSON object");
    assert_fails(esp_records_get(records, 4, test_arena, &record, &test_err), ESP_ERR_INPUT,
                 "has no record 4");
    esp_error_set(&test_err, "too long");
    assert_int_equal(esp_records_blame(records, 0, ESP_OK, &test_err), ESP_OK);
    assert_fails(esp_records_blame(records, 0, ESP_ERR_UNSUPPORTED, &test_err), ESP_ERR_UNSUPPORTED,
                 "data.jsonl, line 1: too long");
}

TEST(gzip_is_unpacked_member_by_member) {
    esp_records *records;
    for (int i = 0; i < 2; i++) {
        gzFile file = gzopen(test_path("data.gz"), "ab");
        for (int line = 0; line < 5000; line++) gzputs(file, "{\"text\": \"a\"}\n");
        gzclose(file);
    }
    assert_ok(esp_records_open(test_arena, test_path("data.gz"), NULL, &records, &test_err));
    assert_int_equal(esp_records_count(records), 10000);
    assert_int_equal(truncate(test_path("data.gz"), 60), 0);
    assert_fails(esp_records_open(test_arena, test_path("data.gz"), NULL, &records, &test_err),
                 ESP_ERR_INPUT, "cut short");
}

TEST(other_formats_are_named) {
    assert_refused(ESP_STR(""), "no records");
    assert_refused(ESP_STR("\xEF\xBB\xBF\n \n"), "no records");
    assert_refused(ESP_STR("\xFF\xFE{\0}"), "UTF-16LE text that is damaged");
    assert_refused(ESP_STR("PK\3\4"), "save the sheet as CSV");
    assert_refused(ESP_STR("\x1F\x8B\x08\0"), "gzip");
    assert_refused(ESP_STR("PAR1\x15"), "Parquet data is damaged (the file is cut off)");
}

TEST(a_missing_file_or_a_folder_is_bad_input) {
    esp_records *records;
    assert_fails(esp_records_open(test_arena, test_path("none"), NULL, &records, &test_err),
                 ESP_ERR_INPUT, "check the path");
    assert_fails(esp_records_open(test_arena, test_path("."), NULL, &records, &test_err),
                 ESP_ERR_INPUT, "name a file");
}

TEST(the_limit_is_64_mib_exactly) {
    char *content = test_alloc(ESP_MAX_RECORD + 4, 1);
    memset(content, 'x', ESP_MAX_RECORD + 4);
    content[0] = '{', content[1] = '}', content[2] = '\n';
    assert_refused((esp_str){content, ESP_MAX_RECORD + 4}, "line 2: over the limit of 64 MiB");
    assert_int_equal(truncate(test_path("data.jsonl"), ESP_MAX_RECORD + 3), 0);
    assert_int_equal(esp_records_count(open_records(test_path("data.jsonl"))), 2);
}

TEST(an_endless_line_is_refused) {
    esp_records *records;
    assert_fails(esp_records_open(test_arena, "/dev/zero", NULL, &records, &test_err),
                 ESP_ERR_INPUT, "line 1: over the limit of 64 MiB");
}

TEST(a_dash_reads_standard_input) {
    int ends[2], saved = dup(STDIN_FILENO);
    assert_int_equal(pipe(ends), 0);
    assert_ok(esp_fd_write(ends[1], "pipe", ESP_STR("{\"text\":\"piped\"}\n{\n"), &test_err));
    close(ends[1]);
    dup2(ends[0], STDIN_FILENO);
    esp_records *records = open_records("-");
    dup2(saved, STDIN_FILENO);
    close(saved);
    close(ends[0]);
    assert_str(text_of(records, 0), "piped");
    json_object *record;
    assert_fails(esp_records_get(records, 1, test_arena, &record, &test_err), ESP_ERR_INPUT,
                 "standard input, line 2");
}

TEST(emptying_the_file_does_not_disturb_a_reader) {
    const char *path = test_file("data.jsonl", "{\"text\":\"kept\"}\n");
    esp_records *records = open_records(path);
    assert_int_equal(truncate(path, 0), 0);
    assert_str(text_of(records, 0), "kept");
}

static void write_byte(const char *path, size_t at, char byte) {
    FILE *file = fopen(path, "r+");
    assert_true(file && !fseek(file, (long)at, SEEK_SET) && fputc(byte, file) >= 0);
    assert_int_equal(fclose(file), 0);
}

TEST(a_large_file_that_is_changed_or_shortened_fails_its_reader) {
    const size_t half = ESP_MAX_RECORD / 2 + 16;
    const char *path = test_path("large.jsonl");
    char *content = test_alloc(2 * half, 1);
    json_object *record;
    memset(content, ' ', 2 * half);
    memcpy(content, "{\"text\":\"a\"}", 13), content[12] = ' ', content[80] = '\n';
    content[half - 1] = '\n';
    content[2 * half - 4] = '\n', content[2 * half - 3] = '{', content[2 * half - 2] = '}';
    assert_ok(esp_file_write(path, (esp_str){content, 2 * half}, &test_err));
    esp_records *records = open_records(path);
    assert_true(esp_records_memory(records) < 100);
    assert_str(text_of(records, 0), "a");
    for (size_t at = 0; at < 80; at++) { /* two blocks of the checksum, and its tail */
        write_byte(path, at, (char)(content[at] ^ 1));
        assert_fails(esp_records_get(records, 0, test_arena, &record, &test_err), ESP_ERR_INPUT,
                     "line 1: the file was changed while in use");
        write_byte(path, at, content[at]);
    }
    assert_str(text_of(records, 0), "a");
    assert_int_equal(truncate(path, 100), 0);
    assert_fails(esp_records_get(records, 1, test_arena, &record, &test_err), ESP_ERR_INPUT,
                 "was shortened while in use");
}

TEST(a_torn_last_line_fails_only_its_reader_wherever_it_is_torn) {
    const esp_str log = ESP_STR("{\"text\":\"a\"}\n{\"t\":[{\"b\":1},{\"c\":\"é\"}]}");
    const esp_monitor monitor = {0};
    for (size_t len = 14; len < log.len; len++) {
        esp_records *records;
        json_object *record;
        assert_ok(esp_file_write(test_path("log"), esp_str_slice(log, 0, len), &test_err));
        assert_ok(esp_records_open(test_arena, test_path("log"), &monitor, &records, &test_err));
        assert_int_equal(esp_records_count(records), 2);
        assert_str(text_of(records, 0), "a");
        assert_fails(esp_records_get(records, 1, test_arena, &record, &test_err), ESP_ERR_INPUT,
                     "line 2: bad JSON");
    }
}

TEST(a_torn_line_does_not_swallow_those_after_it) {
    esp_records *records = open_records(
        test_file("log", "{\"a\":[\n{\"text\":\"b\"}\n{\"text\":\"c\"}\n{\"d\":\"e\n{}"));
    assert_int_equal(esp_records_count(records), 5);
    assert_str(text_of(records, 1), "b");
    assert_str(text_of(records, 2), "c");
}

TEST(windows_1252_is_not_guessed_where_nobody_would_be_told) {
    json_object *record;
    esp_records *records = open_records(test_file("data.jsonl", "{\"text\":\"caf\xE9\"}\n"));
    assert_fails(esp_records_get(records, 0, test_arena, &record, &test_err), ESP_ERR_INPUT,
                 "not UTF-8");
}

TEST_MAIN(CASE(a_large_file_that_is_changed_or_shortened_fails_its_reader),
          CASE(a_torn_last_line_fails_only_its_reader_wherever_it_is_torn),
          CASE(a_torn_line_does_not_swallow_those_after_it),
          CASE(windows_1252_is_not_guessed_where_nobody_would_be_told),
          CASE(reads_a_bom_crlf_blank_lines_and_no_last_newline),
          CASE(failures_name_the_line_counting_blank_ones), CASE(gzip_is_unpacked_member_by_member),
          CASE(other_formats_are_named), CASE(a_missing_file_or_a_folder_is_bad_input),
          CASE(the_limit_is_64_mib_exactly), CASE(an_endless_line_is_refused),
          CASE(a_dash_reads_standard_input), CASE(emptying_the_file_does_not_disturb_a_reader))
