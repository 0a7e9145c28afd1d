/* What the page shows is tested in test_page.py. These give the readers bad input, for the
 * sanitizers. */
#include "report/report.h"
#include "support/check.h"

static size_t warnings;

static void count_warning(void *context, bool warning, const char *text) {
    (void)context, (void)text;
    warnings += warning;
}

static esp_status report_on(const char *path, uint64_t transcript_bytes) {
    const esp_report_plan plan = {{&path, 1},
                                  test_path("out.html"),
                                  transcript_bytes,
                                  .monitor = &(esp_monitor){.note = count_warning}};
    return esp_report_write(&plan, &test_err);
}

/* A line for each way to cut the record short, or to put a mark in place of one byte. */
static void write_mangled(const char *name, const char *record) {
    esp_buf b = {test_arena};
    for (int at = 0; record[at]; at++) {
        esp_buf_printf(&b, "%.*s\n", at, record);
        for (const char *mark = "\"\\{}[],: 9\xFF"; *mark; mark++)
            esp_buf_printf(&b, "%.*s%c%s\n", at, record, *mark, record + at + 1);
    }
    assert_ok(esp_file_write(test_path(name), (esp_str){b.ptr, b.len}, &test_err));
}

TEST(mangled_logs_give_a_report_and_a_warning_each) {
    test_file("config.yaml", "version: 1\nstop: [a, null]\ninputs: {model: x}\n");
    write_mangled("metrics.jsonl", "{\"step\":1e3,\"episodes\":64,\"reward\":1e308,\"groups\":0,"
                                   "\"groups_without_signal\":1,\"entropy\":null}");
    write_mangled("episodes.jsonl", "{\"step\":1,\"task\":2,\"end\":\"failed\",\"success\":true,"
                                    "\"turns\":[{\"reply\":\"a\\\"\",\"cut_off\":true},7]}");
    write_mangled("trees.jsonl", "{\"step\":1,\"nodes\":[{\"target\":-1e30},{\"parent\":0}]}");
    for (uint64_t bytes = 0; bytes <= 1 << 20; bytes += 1 << 20) {
        warnings = 0;
        assert_ok(report_on(test_path("."), bytes));
        assert_int_equal(warnings, 3);
    }
}

TEST(a_recipes_records_may_be_of_any_type_but_name_no_other_folder) {
    test_file("a.jsonl", "");
    test_file("stages.json", "{\"stages\":{\"a\":7,\"b\":{\"options\":[],\"result\":[NaN,{}]}}}");
    assert_ok(report_on(test_path("."), 0));
    test_file("stages.json", "{\"stages\":{\"../a\":{}}}");
    assert_fails(report_on(test_path("."), 0), ESP_ERR_INPUT, "no recipe can name");
    test_file("stages.json", "{\"stages\":[]}");
    assert_fails(report_on(test_path("."), 0), ESP_ERR_INPUT, "has no \"stages\"");
    test_file("stages.json", "{\"version\":2}");
    assert_fails(report_on(test_path("."), 0), ESP_ERR_INPUT, "newer Espalier");
}

TEST_MAIN(CASE(mangled_logs_give_a_report_and_a_warning_each),
          CASE(a_recipes_records_may_be_of_any_type_but_name_no_other_folder))
