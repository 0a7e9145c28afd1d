#include "support/models.h"

#include "support/check.h"

#define SIZES                                                                                      \
    "\"vocab_size\":37,\"hidden_size\":18,\"intermediate_size\":21,\"num_hidden_layers\":2,"       \
    "\"num_attention_heads\":6,\"num_key_value_heads\":2,\"head_dim\":10"

esp_model *test_model(esp_device *dev, int family) {
    static const char *const configs[] = {
        "{\"model_type\":\"qwen3\",\"attention_bias\":true," SIZES "}",
        "{\"model_type\":\"mistral\",\"sliding_window\":21," SIZES "}",
        "{\"model_type\":\"gemma\"," SIZES "}",
        "{\"model_type\":\"gpt2\",\"vocab_size\":37,\"n_embd\":21,\"n_layer\":2,\"n_head\":3,"
        "\"n_positions\":1200}",
        "{\"model_type\":\"qwen3\",\"vocab_size\":37,\"hidden_size\":64,\"intermediate_size\":96,"
        "\"num_hidden_layers\":3,\"num_attention_heads\":2,\"num_key_value_heads\":1,\"head_dim\":"
        "128}",
    };
    json_object *config;
    esp_model *model;
    assert_ok(esp_json_parse(test_arena, esp_cstr(configs[family]), &config, &test_err));
    assert_ok(esp_model_create(test_arena, dev, config, esp_rng_seed(1), &model, &test_err));
    return model;
}

esp_adapter *test_adapter(const esp_model *model, uint64_t seed) {
    esp_adapter *a;
    assert_ok(
        esp_adapter_create(test_arena, model, 3, 5, "all", esp_rng_seed(seed), &a, &test_err));
    for (size_t i = 0; i < a->params.list.len; i++)
        assert_ok(esp_param_fill(&a->params, a->params.list.items[i], ESP_FILL_NORMAL, 0.15,
                                 esp_rng_seed(seed), &test_err));
    return a;
}

esp_head *test_head(const esp_model *model) {
    esp_head *head;
    assert_ok(esp_head_open(test_arena, model->params.dev, model->config.dim, NULL, esp_rng_seed(0),
                            &head, &test_err));
    for (size_t i = 0; i < head->params.list.len; i++)
        assert_ok(esp_param_fill(&head->params, head->params.list.items[i], ESP_FILL_NORMAL, 0.3,
                                 esp_rng_seed(1), &test_err));
    return head;
}

float *test_download(const esp_params *params, esp_mat row) {
    float *copy = test_alloc((size_t)row.cols, sizeof *copy);
    ESP_OP(params->dev, download, copy, row);
    return copy;
}

static esp_status score(esp_arena *arena, esp_policy policy, const esp_sequence *sequence,
                        double temperature, float *out, esp_error *err) {
    esp_workspace *space;
    esp_pack pack;
    esp_pass pass;
    ESP_TRY(esp_workspace_new(arena, policy.model->params.dev, &space, err));
    ESP_TRY(esp_pack_new(arena, 1, sequence->len, &pack, err));
    ESP_TRY(esp_pack_add(&pack, sequence, err));
    ESP_TRY(esp_pass_forward(arena, space, policy, &pack, temperature, false, &pass, err));
    memcpy(out, pass.logp, pass.count * sizeof *out);
    return ESP_OK;
}

float *test_score(esp_policy policy, const int32_t *ids, size_t len, size_t first,
                  double temperature) {
    esp_error *err = &test_err;
    int32_t *scored = test_alloc(len, sizeof *scored);
    float *logp = test_alloc(len, sizeof *logp);
    for (size_t i = first; i < len; i++) scored[i - first] = (int32_t)i;
    esp_sequence sequence = {ids, len, scored, len - first};
    assert_ok(ESP_WITH_ARENA(score, policy, &sequence, temperature, logp, err));
    return logp;
}

esp_lm *test_lm(const char *template, int64_t context) {
    const esp_str text = ESP_STR("go north go north open door open door?\n?\n");
    esp_lm_config *config = test_alloc(1, sizeof *config);
    *config = (esp_lm_config){.model = test_path("model"), .max_context = context};
    if (template) config->chat_template = test_file("template.jinja", template);
    esp_created made;
    esp_lm *lm;
    assert_ok(esp_folder_make(config->model, &test_err));
    assert_ok(esp_lm_create(test_arena, &(esp_shape_config){300, 12, 2, 2, 1, 20, 512}, &text, 1,
                            esp_rng_seed(3), config->model, &made, &test_err));
    assert_ok(esp_lm_open(test_arena, config, &(esp_machine_config){ESP_DEVICE_CPU, 1, 4}, NULL,
                          esp_rng_seed(0), NULL, &lm, &test_err));
    return lm;
}
