#include "support/check.h"

TEST(memory_is_zeroed_aligned_and_distinct_after_a_clear_too) {
    esp_arena *arena;
    assert_ok(esp_arena_child(test_arena, &arena, &test_err));
    static const size_t sizes[] = {0, 1, 17, 4096, 5000, 65536, 65537, 1 << 20, 3};
    for (int round = 0; round < 2; round++, esp_arena_clear(arena)) {
        char *blocks[ESP_COUNT(sizes)];
        for (size_t i = 0; i < ESP_COUNT(sizes); i++) {
            blocks[i] = esp_arena_alloc(arena, sizes[i], 1);
            if (!blocks[i] || (uintptr_t)blocks[i] % 16) FAIL("block %zu is null or unaligned", i);
            for (size_t j = 0; j < sizes[i]; j++)
                if (blocks[i][j]) FAIL("byte %zu of block %zu is not zero", j, i);
            memset(blocks[i], (int)i + 1, sizes[i]);
        }
        for (size_t i = 1; i < ESP_COUNT(sizes); i++)
            assert_true(blocks[i][0] == (char)(i + 1) && blocks[i][sizes[i] - 1] == (char)(i + 1));
    }
}

static esp_status allocate(size_t count, esp_error *err) {
    double *items;
    ESP_ALLOC(test_arena, items, count);
    return ESP_OK;
}

TEST(a_size_that_overflows_fails) {
    assert_fails(allocate(SIZE_MAX / 8 + 2, &test_err), ESP_ERR_MEMORY, "out of memory");
    assert_null(esp_arena_alloc(test_arena, SIZE_MAX - 4, 1));
    assert_ok(allocate(1, &test_err));
}

static esp_buf released;

static void note_release(void *name) { esp_buf_text(&released, name); }

TEST(objects_are_released_once_and_newest_first) {
    released = (esp_buf){test_arena};
    esp_arena *parent = esp_arena_new(), *child;
    assert_ok(esp_arena_defer(parent, note_release, "a", &test_err));
    assert_ok(esp_arena_child(parent, &child, &test_err));
    assert_ok(esp_arena_defer(parent, note_release, "b", &test_err));
    assert_ok(esp_arena_defer(child, note_release, "c", &test_err));
    esp_arena_clear(child);
    assert_ok(esp_arena_defer(child, note_release, "d", &test_err));
    esp_arena_free(parent);
    esp_arena_free(NULL);
    assert_str(((esp_str){released.ptr, released.len}), "cbda");
}

static esp_status count_twice(int32_t limit, esp_ids *ids, esp_error *err) {
    for (int32_t i = 0; i < limit; i++) ESP_PUSH(test_arena, *ids, (int32_t)ids->len);
    ESP_EXTEND(test_arena, *ids, ids->items, ids->len);
    return ESP_OK;
}

TEST(a_vector_keeps_its_items_and_may_extend_itself) {
    esp_ids ids = {0};
    assert_ok(count_twice(1000, &ids, &test_err));
    assert_int_equal(ids.len, 2000);
    for (size_t i = 0; i < ids.len; i++) assert_int_equal(ids.items[i], i % 1000);
    assert_memory_equal(esp_arena_copy(test_arena, ids.items, 2000, 4), ids.items, 8000);
    assert_non_null(esp_arena_copy(test_arena, NULL, 0, 4));
}

TEST_MAIN(CASE(memory_is_zeroed_aligned_and_distinct_after_a_clear_too),
          CASE(a_size_that_overflows_fails), CASE(objects_are_released_once_and_newest_first),
          CASE(a_vector_keeps_its_items_and_may_extend_itself))
