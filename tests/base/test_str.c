#include "support/check.h"

#define REPLACED "\xEF\xBF\xBD"

TEST(searching_handles_nul_bytes_and_empty_strings) {
    esp_str text = ESP_STR("ab\0ab"), none = {0};
    assert_int_equal(esp_str_find(text, ESP_STR("ab"), 1), 3);
    assert_int_equal(esp_str_find(text, none, 5), 5);
    assert_int_equal(esp_str_find(text, none, 6), ESP_NOT_FOUND);
    assert_int_equal(esp_str_find(none, text, 0), ESP_NOT_FOUND);
    assert_int_equal(esp_str_find_last(text, ESP_STR("ab")), 3);
    assert_int_equal(esp_str_find_last(text, ESP_STR("ab\0")), 0);
    assert_int_equal(esp_str_find_last(text, ESP_STR("ba")), ESP_NOT_FOUND);
    assert_int_equal(esp_str_find_last(none, none), 0);
    assert_true(esp_str_equal(none, ESP_STR("")) && !esp_str_equal(text, ESP_STR("ab")));
    assert_true(esp_str_ends(text, ESP_STR("\0ab")) && !esp_str_starts(none, text));
    assert_str(esp_str_trim(ESP_STR("\t\v a b\r\n")), "a b");
    assert_str(esp_str_trim(ESP_STR("  ")), "");
}

TEST(distance_counts_edits) {
    assert_int_equal(esp_str_distance(ESP_STR("kitten"), ESP_STR("sitting")), 3);
    assert_int_equal(esp_str_distance(ESP_STR(""), ESP_STR("abc")), 3);
    assert_int_equal(esp_str_distance(ESP_STR("abc"), ESP_STR("abc")), 0);
}

/* The expected text is that of Python's bytes.decode(errors="replace"). */
TEST(bad_utf8_is_replaced_as_python_does) {
    static const struct {
        const char *bytes, *lossy;
        size_t valid;
    } cases[] = {
        {"a\u00E9\u20AC\U0010FFFF", "a\u00E9\u20AC\U0010FFFF", 10},
        {"a\xF0\x9F\x98", "a" REPLACED, 1},
        {"\xE2\x82z", REPLACED "z", 0},
        {"\xC0\x80", REPLACED REPLACED, 0},
        {"\xE0\x9F\x80", REPLACED REPLACED REPLACED, 0},
        {"\xED\xA0\x80", REPLACED REPLACED REPLACED, 0},
        {"\xF4\x90\xFF", REPLACED REPLACED REPLACED, 0},
    };
    for (size_t i = 0; i < ESP_COUNT(cases); i++) {
        assert_int_equal(esp_utf8_valid_prefix(esp_cstr(cases[i].bytes)), cases[i].valid);
        esp_buf b = {test_arena};
        esp_buf_add_lossy(&b, esp_cstr(cases[i].bytes));
        assert_str(((esp_str){b.ptr, b.len}), cases[i].lossy);
    }
}

TEST(a_stray_byte_is_found_at_every_place_among_ascii) {
    char text[27];
    for (size_t at = 0; at + 1 < sizeof text; at++) {
        memset(text, 'a', sizeof text);
        text[at] = '\xC3';
        assert_int_equal(esp_utf8_valid_prefix((esp_str){text, sizeof text}), at);
        text[at + 1] = '\xA9';
        assert_int_equal(esp_utf8_valid_prefix((esp_str){text, sizeof text}), sizeof text);
    }
}

TEST(formatting_fits_at_every_length) {
    assert_string_equal(esp_format(test_arena, "%s", ""), "");
    for (int width = 1; width < 300; width++) {
        esp_buf b = {test_arena};
        esp_str text;
        esp_buf_char(&b, '<');
        esp_buf_printf(&b, "%*d", width, 7);
        assert_ok(esp_buf_finish(&b, &text, &test_err));
        assert_true(text.len == (size_t)width + 1 && strlen(text.ptr) == text.len);
        assert_true(text.ptr[0] == '<' && text.ptr[width] == '7');
    }
}

TEST(a_buffer_is_reused_and_reports_failure_at_the_end) {
    esp_buf b = {test_arena};
    esp_str text;
    assert_ok(esp_buf_finish(&b, &text, &test_err));
    assert_string_equal(text.ptr, "");
    esp_buf_text(&b, "longer");
    b.len = 0;
    esp_buf_text(&b, "ab");
    assert_ok(esp_buf_finish(&b, &text, &test_err));
    assert_string_equal(text.ptr, "ab");
    esp_buf_add(&b, (esp_str){"", PTRDIFF_MAX});
    esp_buf_printf(&b, "%d", 1);
    assert_fails(esp_buf_finish(&b, &text, &test_err), ESP_ERR_MEMORY, "out of memory");
}

TEST(a_message_may_quote_itself) {
    esp_error_set(&test_err, "cause");
    esp_error_set(&test_err, "(%s)", test_err.message);
    esp_error_prefix(&test_err, "line %d", 3);
    assert_string_equal(test_err.message, "line 3: (cause)");
}

TEST_MAIN(CASE(searching_handles_nul_bytes_and_empty_strings), CASE(distance_counts_edits),
          CASE(bad_utf8_is_replaced_as_python_does),
          CASE(a_stray_byte_is_found_at_every_place_among_ascii),
          CASE(formatting_fits_at_every_length),
          CASE(a_buffer_is_reused_and_reports_failure_at_the_end), CASE(a_message_may_quote_itself))
