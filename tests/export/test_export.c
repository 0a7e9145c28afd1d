#include "export/encode.h"
#include "export/export.h"
#include "model/adapter.h"
#include "role/create.h"
#include "support/check.h"

static const esp_str words = {"go to the ball, go to the key", 29};

/* An adapter on a new model whose MLP's rows fill no block. */
static const char *new_adapter(void) {
    const esp_shape_config shape = {300, 64, 2, 4, 2, 50, 32};
    const char *base = test_path("base"), *folder = test_path("adapter");
    esp_created made;
    esp_device *dev;
    esp_model *model;
    esp_adapter *adapter;
    assert_ok(esp_folder_make(base, &test_err));
    assert_ok(esp_folder_make(folder, &test_err));
    assert_ok(
        esp_lm_create(test_arena, &shape, &words, 1, esp_rng_seed(0), base, &made, &test_err));
    assert_ok(esp_device_open(test_arena, ESP_DEVICE_CPU, 1, 0, &dev, &test_err));
    assert_ok(esp_model_open(test_arena, dev, base, ESP_PRECISION_AUTO, false, &model, &test_err));
    assert_ok(
        esp_adapter_create(test_arena, model, 3, 6, "all", esp_rng_seed(1), &adapter, &test_err));
    assert_ok(esp_adapter_save(adapter, base, folder, &test_err));
    return folder;
}

TEST(each_format_holds_the_weights_that_it_counts) {
    enum { ADAPTER = 2 * 3 * (2 * 128 + 2 * 96 + 3 * 114) };
    esp_export_config c = {new_adapter(), .threads = 2};
    esp_exported done;
    int64_t whole = 0;
    for (c.dtype = ESP_PRECISION_AUTO; c.dtype <= ESP_PRECISION_Q4; c.dtype++) {
        for (int i = 0; i < 4; i++) {
            c.format = ESP_MIN(i, ESP_EXPORT_GGUF);
            c.adapter_only = i % 2;
            c.out = test_path(esp_format(test_arena, "%d-%d", c.dtype, i));
            if (c.dtype >= ESP_PRECISION_Q8 && i != ESP_EXPORT_GGUF) continue;
            assert_ok(esp_export(&c, NULL, &done, &test_err));
            if (!whole) whole = done.weights;
            assert_int_equal(done.weights, c.adapter_only ? ADAPTER : whole);
            if (c.format != ESP_EXPORT_GGUF) continue;
            esp_str file;
            assert_ok(esp_file_map(test_arena, c.out, &file, &test_err));
            assert_true(file.len % 32 == 0 && file.len > (size_t)done.bytes);
        }
    }
}

TEST(an_export_that_is_stopped_leaves_nothing) {
    const atomic_bool stop = true;
    const esp_monitor monitor = {.stop = &stop};
    esp_export_config c = {new_adapter(), .out = test_path("exports/out"), .threads = 1};
    esp_exported done;
    esp_names left;
    for (c.format = ESP_EXPORT_MERGED; c.format <= ESP_EXPORT_GGUF; c.format++) {
        assert_int_equal(esp_export(&c, &monitor, &done, &test_err), ESP_ERR_INTERRUPTED);
        assert_ok(esp_folder_list(test_arena, test_path("exports"), &left, &test_err));
        assert_int_equal(left.len, 0);
    }
}

TEST(a_block_of_zeros_or_of_tiny_values_is_quantised_to_zeros) {
    const float values[2 * ESP_QUANT_BLOCK] = {[ESP_QUANT_BLOCK] = 1e-39F};
    char bytes[2 * (2 + ESP_QUANT_BLOCK)];
    assert_true(esp_encode(bytes, values, ESP_COUNT(values), ESP_Q8));
    for (size_t i = 0; i < sizeof bytes; i++) assert_int_equal(bytes[i], 0);
    assert_true(esp_encode(bytes, values + ESP_QUANT_BLOCK, ESP_QUANT_BLOCK, ESP_Q4));
    assert_near(esp_load(bytes, ESP_F16, 0), 0, 0);
    assert_int_equal((uint8_t)bytes[2], 0x88);
}

TEST_MAIN(CASE(each_format_holds_the_weights_that_it_counts),
          CASE(an_export_that_is_stopped_leaves_nothing),
          CASE(a_block_of_zeros_or_of_tiny_values_is_quantised_to_zeros))
