#include "model/adapter.h"

#include "data/hub.h"

#include <math.h>

#define CONFIG_FILE "adapter_config.json"
#define WEIGHTS_FILE "adapter_model.safetensors"
#define TENSOR_NAME "base_model.model.%s.lora_%c.weight"

static esp_status new_adapter(esp_arena *arena, const esp_model *base, bool trainable,
                              esp_adapter **out, esp_error *err) {
    ESP_ALLOC(arena, *out, 1);
    (*out)->base = base;
    (*out)->params = (esp_params){arena, base->params.dev, .trainable = trainable};
    ESP_ALLOC(arena, (*out)->layers, base->config.layers);
    return ESP_OK;
}

static esp_status attach(esp_adapter *adapter, const esp_module *target, esp_lora *lora,
                         esp_error *err) {
    esp_params *params = &adapter->params;
    const char *a = esp_format(params->arena, TENSOR_NAME, target->module, 'A');
    const char *b = esp_format(params->arena, TENSOR_NAME, target->module, 'B');
    ESP_TRY(esp_params_declare(params, a, adapter->rank, target->weight->cols, &lora->a, err));
    ESP_TRY(esp_params_declare(params, b, target->weight->rows, adapter->rank, &lora->b, err));
    lora->b->apart = true; /* a GPU takes neighbouring As as one matrix */
    double rank = (double)adapter->rank;
    lora->a->scale = (float)(adapter->alpha / (adapter->rank_stabilised ? sqrt(rank) : rank));
    return ESP_OK;
}

static bool is_named(const char *projection, esp_str target) {
    esp_str name = esp_cstr(projection);
    return target.len && esp_str_ends(name, target) &&
           (name.len == target.len || name.ptr[name.len - target.len - 1] == '.');
}

static esp_status choose_targets(esp_arena *arena, const esp_naming *naming, const char *targets,
                                 bool chosen[ESP_PROJECTIONS], esp_error *err) {
    for (const char *at = targets;; at++) {
        esp_str target = esp_str_trim((esp_str){at, strcspn(at, ",")});
        esp_buf known = {arena};
        bool found = false;
        for (esp_projection p = 0; p < ESP_PROJECTIONS; p++) {
            if (!naming->projections[p]) continue;
            esp_buf_printf(&known, ", %s", naming->projections[p]);
            if (esp_str_equal(target, ESP_STR("all")) || is_named(naming->projections[p], target))
                found = chosen[p] = true;
        }
        ESP_NEED(!known.failed);
        if (!found)
            return esp_fail(err, ESP_ERR_INPUT, "LoRA cannot adapt \"%.*s\"; choose from all%.*s",
                            ESP_STR_BRIEF(target), ESP_STR_ARG(known));
        at += strcspn(at, ",");
        if (!*at) return ESP_OK;
    }
}

esp_status esp_adapter_create(esp_arena *arena, const esp_model *base, int64_t rank, double alpha,
                              const char *targets, esp_rng rng, esp_adapter **out, esp_error *err) {
    bool chosen[ESP_PROJECTIONS] = {0};
    ESP_TRY(choose_targets(arena, base->config.naming, targets, chosen, err));
    esp_adapter *adapter;
    ESP_TRY(new_adapter(arena, base, true, &adapter, err));
    adapter->rank = rank;
    adapter->alpha = alpha;
    for (int64_t i = 0; i < base->config.layers; i++)
        for (esp_projection p = 0; p < ESP_PROJECTIONS; p++)
            if (chosen[p])
                ESP_TRY(
                    attach(adapter, &base->layers[i].projections[p], &adapter->layers[i][p], err));
    ESP_TRY(esp_params_allocate(&adapter->params, err));
    for (size_t i = 0; i < adapter->params.list.len; i += 2) {
        esp_param *a = adapter->params.list.items[i];
        ESP_TRY(esp_param_fill(&adapter->params, a, ESP_FILL_UNIFORM, 1 / sqrt((double)a->cols),
                               rng, err));
    }
    *out = adapter;
    return ESP_OK;
}

esp_status esp_adapter_like(esp_arena *arena, const esp_adapter *other, esp_adapter **out,
                            esp_error *err) {
    const esp_model *base = other->base;
    ESP_TRY(new_adapter(arena, base, true, out, err));
    (*out)->rank = other->rank;
    (*out)->alpha = other->alpha;
    (*out)->rank_stabilised = other->rank_stabilised;
    for (int64_t i = 0; i < base->config.layers; i++)
        for (esp_projection p = 0; p < ESP_PROJECTIONS; p++)
            if (other->layers[i][p].a)
                ESP_TRY(attach(*out, &base->layers[i].projections[p], &(*out)->layers[i][p], err));
    return esp_params_allocate(&(*out)->params, err);
}

static bool is_set(json_object *value) {
    if (json_object_is_type(value, json_type_object)) return json_object_object_length(value) > 0;
    if (json_object_is_type(value, json_type_array)) return esp_json_len(value) > 0;
    if (esp_str_equal(esp_json_str(value), ESP_STR("none"))) return false;
    return json_object_get_boolean(value);
}

static esp_status read_config(json_object *json, esp_adapter *adapter, esp_error *err) {
    static const char *const refused[] = {
        "use_dora",
        "lora_bias",
        "bias",
        "rank_pattern",
        "alpha_pattern",
        "modules_to_save",
        "use_qalora",
        "layer_replication",
        "trainable_token_indices",
        "target_parameters",
        "alora_invocation_tokens",
        "use_bdlora",
        "arrow_config",
        "kasa_config",
    };
    esp_str type = ESP_STR("LORA");
    ESP_TRY(esp_json_text(json, "peft_type", &type, err));
    if (!esp_str_equal(type, ESP_STR("LORA")))
        return esp_fail(err, ESP_ERR_UNSUPPORTED,
                        "the adapter type %.*s is not supported; merge it into its base with PEFT",
                        ESP_STR_BRIEF(type));
    for (size_t i = 0; i < ESP_COUNT(refused); i++)
        if (is_set(esp_json_get(json, refused[i])))
            return esp_fail(err, ESP_ERR_UNSUPPORTED,
                            "\"%s\" is not supported; merge the adapter into its base with PEFT",
                            refused[i]);
    /* PEFT changes the base's weights as it loads these. */
    static const char *const starts[] = {"pissa", "olora", "corda", "astra", "loftq"};
    const char *start = esp_json_str(esp_json_get(json, "init_lora_weights")).ptr;
    for (size_t i = 0; start && i < ESP_COUNT(starts); i++)
        if (esp_caseless_starts(esp_cstr(start), esp_cstr(starts[i])))
            return esp_fail(err, ESP_ERR_UNSUPPORTED,
                            "an adapter whose \"init_lora_weights\" is %.40s belongs to a changed "
                            "base; merge it into its base with PEFT",
                            start);
    adapter->rank = 8;
    adapter->alpha = 8;
    ESP_TRY(esp_json_int(json, "r", 1, 4096, &adapter->rank, err));
    ESP_TRY(esp_json_real(json, "lora_alpha", &adapter->alpha, err));
    return esp_json_bool(json, "use_rslora", &adapter->rank_stabilised, err);
}

/* The targets are whatever the file has tensors for. */
static esp_status attach_stored(esp_adapter *adapter, const esp_tensors *tensors, esp_error *err) {
    for (int64_t i = 0; i < adapter->base->config.layers; i++) {
        for (esp_projection p = 0; p < ESP_PROJECTIONS; p++) {
            const esp_module *target = &adapter->base->layers[i].projections[p];
            if (!target->module) continue;
            const char *name = esp_format(adapter->params.arena, TENSOR_NAME, target->module, 'A');
            ESP_NEED(name);
            if (esp_tensors_find(tensors, name))
                ESP_TRY(attach(adapter, target, &adapter->layers[i][p], err));
        }
    }
    return ESP_OK;
}

static esp_status refuse_leftovers(const esp_tensors *tensors, esp_error *err) {
    for (size_t i = 0; i < tensors->list.len; i++) {
        const esp_tensor *t = &tensors->list.items[i];
        if (t->used) continue;
        if (strstr(t->name, "lm_head") || strstr(t->name, "embed"))
            return esp_fail(err, ESP_ERR_UNSUPPORTED,
                            "%s: %s adapts the head or an embedding, which is not supported; merge "
                            "the adapter into its base with PEFT",
                            t->file, t->name);
        return esp_fail(err, ESP_ERR_INPUT,
                        "%s: %s matches nothing in this model; use the adapter's own base model",
                        t->file, t->name);
    }
    return ESP_OK;
}

esp_status esp_adapter_load(esp_arena *arena, const esp_model *base, const char *folder,
                            bool trainable, esp_adapter **out, esp_error *err) {
    const char *config = esp_path(arena, folder, CONFIG_FILE);
    const char *weights = esp_path(arena, folder, WEIGHTS_FILE);
    ESP_NEED(config && weights);
    json_object *json;
    esp_adapter *adapter;
    esp_tensors tensors;
    ESP_TRY(esp_json_load(arena, config, &json, err));
    ESP_TRY(new_adapter(arena, base, trainable, &adapter, err));
    ESP_TRY_AT(read_config(json, adapter, err), err, "%s", config);
    ESP_TRY(esp_tensors_open(arena, weights, &tensors, err));
    ESP_TRY(attach_stored(adapter, &tensors, err));
    if (adapter->params.list.len) {
        ESP_TRY(esp_params_allocate(&adapter->params, err));
        ESP_TRY(esp_params_load(&adapter->params, &tensors, "", err));
    }
    ESP_TRY(refuse_leftovers(&tensors, err));
    *out = adapter;
    return ESP_OK;
}

esp_status esp_adapter_base_name(esp_arena *arena, const char *folder, const char **out,
                                 esp_error *err) {
    const char *path = esp_path(arena, folder, CONFIG_FILE);
    ESP_NEED(path);
    json_object *json;
    ESP_TRY(esp_json_load(arena, path, &json, err));
    *out = esp_json_str(esp_json_get(json, "base_model_name_or_path")).ptr;
    const char *revision = esp_json_str(esp_json_get(json, "revision")).ptr;
    if (*out && revision && *revision && esp_hub_is_id(*out) && !esp_is_folder(*out))
        ESP_NEED(*out = esp_format(arena, "%s@%s", *out, revision));
    if (*out && **out) return ESP_OK;
    return esp_fail(err, ESP_ERR_INPUT,
                    "%s names no base model; give the base as --model and this as --adapter", path);
}

/* A projection that every layer adapts goes by its short name; others go one by one, as
 * do an encoder's, whose short names its heads have too. */
static void put_targets(esp_buf *b, const esp_adapter *adapter) {
    const esp_model *base = adapter->base;
    esp_put_open(b, "target_modules", '[');
    for (esp_projection p = 0; p < ESP_PROJECTIONS; p++) {
        int64_t adapted = 0;
        for (int64_t i = 0; i < base->config.layers; i++)
            adapted += adapter->layers[i][p].a != NULL;
        const char *name = base->config.naming->projections[p];
        if (adapted == base->config.layers && !base->config.encoder) {
            /* GPT-2 has two projections called c_proj. */
            esp_put_text(b, NULL, strstr(name, "c_proj") ? name : strchr(name, '.') + 1);
            continue;
        }
        for (int64_t i = 0; i < base->config.layers; i++)
            if (adapter->layers[i][p].a)
                esp_put_text(b, NULL, base->layers[i].projections[p].module);
    }
    esp_put_close(b, ']');
}

esp_status esp_adapter_save_config(esp_arena *arena, const esp_adapter *adapter,
                                   const char *base_name, const char *folder, esp_error *err) {
    esp_buf b = {arena};
    esp_put_open(&b, NULL, '{');
    esp_put_text(&b, "peft_type", "LORA");
    esp_put_text(&b, "task_type", adapter->base->config.encoder ? NULL : "CAUSAL_LM");
    const char *at = base_name && esp_hub_is_id(base_name) ? strchr(base_name, '@') : NULL;
    if (at) {
        esp_put_str(&b, "base_model_name_or_path", (esp_str){base_name, (size_t)(at - base_name)});
        esp_put_text(&b, "revision", at + 1);
    } else {
        esp_put_text(&b, "base_model_name_or_path", base_name);
    }
    esp_put_int(&b, "r", adapter->rank);
    esp_put_real(&b, "lora_alpha", adapter->alpha);
    esp_put_real(&b, "lora_dropout", 0);
    put_targets(&b, adapter);
    esp_put_text(&b, "bias", "none");
    esp_put_bool(&b, "fan_in_fan_out", adapter->base->config.naming->transposed);
    esp_put_bool(&b, "use_rslora", adapter->rank_stabilised);
    esp_put_bool(&b, "inference_mode", true);
    esp_put_close(&b, '}');
    const char *config = esp_path(arena, folder, CONFIG_FILE);
    ESP_NEED(config);
    return esp_json_save(&b, config, err);
}

static esp_status save(esp_arena *arena, const esp_adapter *adapter, const char *base_name,
                       const char *folder, esp_error *err) {
    const char *weights = esp_path(arena, folder, WEIGHTS_FILE);
    ESP_NEED(weights);
    ESP_TRY(esp_adapter_save_config(arena, adapter, base_name, folder, err));
    return esp_params_write(&adapter->params, adapter->params.values, weights, err);
}

esp_status esp_adapter_save(const esp_adapter *adapter, const char *base_name, const char *folder,
                            esp_error *err) {
    return ESP_WITH_ARENA(save, adapter, base_name, folder, err);
}

void esp_adapter_merge(const esp_adapter *adapter, esp_model *base) {
    for (int64_t i = 0; i < base->config.layers; i++) {
        for (esp_projection p = 0; p < ESP_PROJECTIONS; p++) {
            const esp_lora *lora = &adapter->layers[i][p];
            if (!lora->a) continue;
            esp_mat w = base->layers[i].projections[p].weight->value;
            esp_term product = {lora->b->value, &lora->a->weight};
            ESP_OP(base->params.dev, linear_backward, w, &product, 1, w);
        }
    }
    esp_params_refresh(&base->params);
}

static size_t matrix_bytes(const esp_params *params, const esp_param *p) {
    return p && p->rows ? params->dev->ops->weight_bytes(p->rows, p->cols, p->weight.dtype) : 0;
}

size_t esp_policy_bytes_read(esp_policy policy) {
    const esp_model *model = policy.model;
    const esp_params *params = &model->params;
    size_t bytes = matrix_bytes(params, model->head.weight);
    for (int64_t i = 0; i < model->config.layers; i++) {
        for (esp_projection p = 0; p < ESP_PROJECTIONS; p++) {
            const esp_lora lora = policy.adapter ? policy.adapter->layers[i][p] : (esp_lora){0};
            bytes += matrix_bytes(params, model->layers[i].projections[p].weight) +
                     matrix_bytes(params, lora.a) + matrix_bytes(params, lora.b);
        }
    }
    return bytes;
}
