#include "base/options.h"
#include "support/check.h"

typedef struct {
    int64_t lora_rank;
    double lr;
    bool json;
    const char *prompt;
    esp_names stop;
    int decode;
    uint64_t memory;
} config;

static const esp_option table[] = {
    {ESP_FIELD(config, lora_rank), .initial = "8", .min = 0, .max = 64},
    {ESP_FIELD(config, lr), .initial = "1e-5", .min = -1, .max = 1},
    {ESP_FIELD(config, json)},
    {ESP_FIELD(config, prompt)},
    {ESP_FIELD(config, stop), .initial = "end"},
    {ESP_FIELD(config, decode), .initial = "greedy", .choices = "sample|greedy|best-of"},
    {ESP_FIELD(config, memory)},
};
static const esp_option_group group = ESP_GROUP("main", NULL, config, table);
static const esp_option_group thinker = ESP_GROUP("thinker", "thinker", config, table);

static esp_options options;
static esp_names words;

/* Reads flags that are separated by spaces. */
static esp_status parse(const char *line) {
    options = (esp_options){test_arena};
    words = (esp_names){0};
    assert_ok(esp_options_add(&options, &group, &test_err));
    assert_ok(esp_options_add(&options, &thinker, &test_err));
    assert_ok(esp_options_add(&options, &group, &test_err));
    char *argv[32], *rest = esp_strdup(test_arena, esp_cstr(line));
    int argc = 0;
    while (rest && *rest) argv[argc++] = strsep(&rest, " ");
    return esp_options_parse(&options, argc, argv, &words, &test_err);
}

static esp_str value_of(const char *key) {
    esp_setting *setting;
    esp_buf b = {test_arena};
    assert_ok(esp_options_require(&options, esp_cstr(key), &setting, &test_err));
    esp_setting_value(setting, &b);
    return (esp_str){b.ptr, b.len};
}

TEST(flags_set_typed_values) {
    static const char *const cases[][3] = {
        {"", "lr", "1e-05"},
        {"", "prompt", "null"},
        {"", "stop", "[\"end\"]"},
        {"--lora-rank 4", "lora_rank", "4"},
        {"--lora_rank=4 --lora-rank=5", "lora-rank", "5"},
        {"--thinker.lora-rank 4", "lora_rank", "8"},
        {"--thinker.lora-rank 4", "thinker.lora_rank", "4"},
        {"--lr -0.5", "lr", "-0.5"},
        {"--json", "json", "true"},
        {"--json off", "json", "false"},
        {"--json --no-json", "json", "false"},
        {"--prompt=a=b", "prompt", "\"a=b\""},
        {"--prompt=", "prompt", "\"\""},
        {"--prompt --dashes", "prompt", "\"--dashes\""},
        {"--stop a --stop b", "stop", "[\"a\",\"b\"]"},
        {"--decode best_of", "decode", "\"best-of\""},
        {"--memory 1.5G", "memory", "1610612736"},
        {"--memory 2MiB", "memory", "2097152"},
        {"--memory 100", "memory", "100"},
    };
    for (size_t i = 0; i < ESP_COUNT(cases); i++) {
        assert_ok(parse(cases[i][0]));
        assert_str(value_of(cases[i][1]), cases[i][2]);
    }
}

TEST(other_words_are_kept_and_values_reach_the_struct) {
    assert_ok(parse("first --json second --decode sample"));
    assert_int_equal(words.len, 2);
    assert_string_equal(words.items[1], "second");
    const config *values = esp_options_get(&options, &group);
    assert_true(values->json && values->decode == 0 && values->lora_rank == 8);
}

TEST(bad_flags_say_what_is_allowed) {
    static const char *const cases[][2] = {
        {"--lora-rank 65", "--lora-rank takes a whole number from 0 to 64, not \"65\""},
        {"--lora-rank 4x", "a whole number"},
        {"--lora-rank=", "a whole number"},
        {"--lora-rank 99999999999999999999", "a whole number"},
        {"--lr nan", "a number from -1 to 1"},
        {"--json=maybe", "true or false"},
        {"--decode beam", "one of sample|greedy|best-of"},
        {"--memory -1G", "a size"},
        {"--memory 4X", "a size"},
        {"--lr", "--lr needs a value"},
        {"--prompt --json", "--prompt needs a value"},
        {"--lora-rnak 4", "did you mean --lora-rank?"},
        {"--completely-other", "--help lists"},
        {"--no-lr", "unknown option"},
    };
    for (size_t i = 0; i < ESP_COUNT(cases); i++)
        assert_fails(parse(cases[i][0]), ESP_ERR_INPUT, cases[i][1]);
}

TEST(a_preference_yields_to_the_user) {
    assert_ok(parse("--lr 0.5"));
    assert_ok(esp_options_prefer(&options, "lr", "0.25", &test_err));
    assert_ok(esp_options_prefer(&options, "lora_rank", "0", &test_err));
    assert_ok(esp_options_prefer(&options, "stop", "other", &test_err));
    assert_str(value_of("lr"), "0.5");
    assert_str(value_of("lora_rank"), "0");
    assert_str(value_of("stop"), "[\"other\"]");
}

TEST_MAIN(CASE(flags_set_typed_values), CASE(other_words_are_kept_and_values_reach_the_struct),
          CASE(bad_flags_say_what_is_allowed), CASE(a_preference_yields_to_the_user))
