#include "role/pooling.h"

#include "base/file.h"
#include "base/json.h"

#include <math.h>

#define SWITCH "pooling_mode_"

/* Older files have a switch for each mode, and newer ones a word. */
static const struct {
    const char *key, *word;
} modes[] = {[ESP_POOL_MEAN] = {SWITCH "mean_tokens", "mean"},
             [ESP_POOL_FIRST] = {SWITCH "cls_token", "cls"},
             [ESP_POOL_MAX] = {SWITCH "max_tokens", "max"}};

static esp_status read_mode(json_object *config, esp_pooling_mode *out, esp_error *err) {
    json_object *word = esp_json_get(config, "pooling_mode");
    if (esp_json_len(word) == 1) word = json_object_array_get_idx(word, 0);
    int chosen = word != NULL, known = 0;
    json_object_object_foreach(config, key, value) {
        chosen += !word && esp_str_starts(esp_cstr(key), ESP_STR(SWITCH)) &&
                  json_object_get_boolean(value);
    }
    for (size_t i = 0; i < ESP_COUNT(modes); i++) {
        if (word ? !esp_str_equal(esp_json_str(word), esp_cstr(modes[i].word))
                 : !json_object_get_boolean(esp_json_get(config, modes[i].key)))
            continue;
        *out = (esp_pooling_mode)i;
        known++;
    }
    if (chosen == 1 && known == 1) return ESP_OK;
    return esp_fail(
        err, ESP_ERR_UNSUPPORTED,
        "this pooling is not supported; use a model with just one of mean, cls and max");
}

static esp_status read_module(esp_arena *arena, const char *folder, json_object *module,
                              esp_pooling *out, esp_error *err) {
    esp_str type = ESP_STR(""), within = ESP_STR("");
    ESP_TRY_AT(esp_json_text(module, "type", &type, err), err, "%s/modules.json", folder);
    ESP_TRY_AT(esp_json_text(module, "path", &within, err), err, "%s/modules.json", folder);
    if (esp_str_ends(type, ESP_STR(".Transformer")) || esp_str_ends(type, ESP_STR(".Normalize")))
        return ESP_OK;
    if (!esp_str_ends(type, ESP_STR(".Pooling")))
        return esp_fail(err, ESP_ERR_UNSUPPORTED,
                        "%s/modules.json: the module \"%.*s\" is not supported; use a model with "
                        "only Transformer, Pooling and Normalize",
                        folder, ESP_STR_BRIEF(type));
    json_object *config;
    const char *path = esp_format(arena, "%s/%s/config.json", folder, within.ptr);
    ESP_NEED(path);
    ESP_TRY(esp_json_load(arena, path, &config, err));
    ESP_TRY_AT(read_mode(config, &out->mode, err), err, "%s", path);
    return ESP_OK;
}

static esp_status read_folder(esp_arena *arena, const char *folder, esp_pooling *out,
                              esp_error *err) {
    const char *path = esp_path(arena, folder, "modules.json");
    json_object *json;
    esp_str text;
    ESP_NEED(path);
    if (!esp_exists(path)) return ESP_OK;
    ESP_TRY(esp_file_read(arena, path, ESP_MAX_RECORD, &text, err));
    ESP_TRY_AT(esp_json_parse(arena, text, &json, err), err, "%s", path);
    for (size_t i = 0; i < esp_json_len(json); i++)
        ESP_TRY(read_module(arena, folder, json_object_array_get_idx(json, i), out, err));
    ESP_NEED(path = esp_path(arena, folder, "sentence_bert_config.json"));
    if (!esp_exists(path)) return ESP_OK;
    ESP_TRY(esp_json_load(arena, path, &json, err));
    ESP_TRY_AT(esp_json_int(json, "max_seq_length", 1, INT64_MAX, &out->max_length, err), err, "%s",
               path);
    ESP_TRY_AT(esp_json_bool(json, "do_lower_case", &out->lowers, err), err, "%s", path);
    return ESP_OK;
}

esp_status esp_pooling_read(const char *folder, esp_pooling *out, esp_error *err) {
    *out = (esp_pooling){ESP_POOL_MEAN};
    return ESP_WITH_ARENA(read_folder, folder, out, err);
}

void esp_pool_tokens(float *vector, const float *states, size_t rows, size_t dim,
                     esp_pooling_mode mode, bool unit) {
    if (mode == ESP_POOL_FIRST) rows = 1;
    for (size_t i = 0; i < dim; i++) vector[i] = states[i];
    for (const float *row = states + dim; row < states + rows * dim; row += dim)
        for (size_t i = 0; i < dim; i++)
            vector[i] = mode == ESP_POOL_MAX ? ESP_MAX(vector[i], row[i]) : vector[i] + row[i];
    double squares = 0;
    for (size_t i = 0; i < dim; i++) squares += (double)vector[i] * vector[i];
    const double divisor = unit && squares > 0     ? sqrt(squares)
                           : mode == ESP_POOL_MEAN ? (double)rows
                                                   : 1;
    for (size_t i = 0; i < dim; i++) vector[i] = (float)(vector[i] / divisor);
}
