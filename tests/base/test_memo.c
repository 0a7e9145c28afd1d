#include "base/memo.h"
#include "support/check.h"

static esp_memo *new_memo(size_t most_bytes) {
    esp_memo *memo;
    assert_ok(esp_memo_new(test_arena, most_bytes, &memo, &test_err));
    return memo;
}

static void put(esp_memo *memo, const char *key, const char *value) {
    assert_ok(esp_memo_put(memo, esp_cstr(key), esp_cstr(value), &test_err));
}

static esp_str get(esp_memo *memo, const char *key) {
    esp_str value;
    assert_ok(esp_memo_get(memo, esp_cstr(key), test_arena, &value, &test_err));
    return value;
}

TEST(a_key_keeps_its_first_value_even_an_empty_one) {
    esp_memo *memo = new_memo(SIZE_MAX);
    assert_null(get(memo, "fig").ptr);
    put(memo, "fig", "green");
    put(memo, "fig", "black");
    put(memo, "", "");
    assert_str(get(memo, "fig"), "green");
    assert_non_null(get(memo, "").ptr);
}

TEST(a_sweep_forgets_only_what_went_unused_since_the_last) {
    esp_memo *memo = new_memo(SIZE_MAX);
    put(memo, "unused", "1");
    put(memo, "got", "2");
    put(memo, "put again", "3");
    assert_ok(esp_memo_sweep(memo, &test_err));
    const esp_str copy = get(memo, "got");
    put(memo, "put again", "4");
    put(memo, "new", "5");
    assert_ok(esp_memo_sweep(memo, &test_err));
    assert_null(get(memo, "unused").ptr);
    assert_str(copy, "2");
    assert_str(get(memo, "got"), "2");
    assert_str(get(memo, "put again"), "3");
    assert_str(get(memo, "new"), "5");
}

TEST(long_keys_count_against_the_limit_and_the_latest_always_stays) {
    enum { KEYS = 50, KEY_BYTES = 1000, MOST_KEYS = 10 };
    esp_memo *memo = new_memo((size_t)MOST_KEYS * KEY_BYTES);
    int known = 0;
    for (int i = 0; i < KEYS; i++) {
        const char *key = esp_format(test_arena, "%*d", KEY_BYTES, i);
        put(memo, key, "v");
        assert_str(get(memo, key), "v");
    }
    for (int i = 0; i < KEYS; i++)
        known += get(memo, esp_format(test_arena, "%*d", KEY_BYTES, i)).ptr != NULL;
    assert_in_range(known, 2, MOST_KEYS);
}

TEST_MAIN(CASE(a_key_keeps_its_first_value_even_an_empty_one),
          CASE(a_sweep_forgets_only_what_went_unused_since_the_last),
          CASE(long_keys_count_against_the_limit_and_the_latest_always_stays))
