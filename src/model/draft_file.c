/* A drafter's folder. */
#include "model/drafter.h"

#include <inttypes.h>

enum { DRAFT_VERSION = 1, SAMPLED_BYTES = 1 << 16 };

/* The start of each tensor tells models apart, and takes no time to read. */
static esp_status identify(esp_arena *arena, const esp_model *model, esp_digest *out,
                           esp_error *err) {
    esp_hash *hash;
    ESP_TRY(esp_hash_new(arena, ESP_SHA256, &hash, err));
    for (size_t i = 0; i < model->tensors.list.len; i++) {
        const esp_str bytes = model->tensors.list.items[i].bytes;
        ESP_TRY(esp_hash_add_mapped(
            hash, esp_str_slice(bytes, 0, ESP_MIN(bytes.len, SAMPLED_BYTES)), NULL, err));
    }
    *out = esp_hash_finish(hash);
    return ESP_OK;
}

static esp_status describe(esp_arena *arena, const esp_drafter *d, const char *name,
                           const char *adapter, const char *folder, esp_error *err) {
    const char *path = esp_path(arena, folder, ESP_DRAFT_NAME ".json");
    esp_buf b = {arena};
    esp_digest digest;
    ESP_NEED(path);
    ESP_TRY(identify(arena, d->model, &digest, err));
    esp_put_open(&b, NULL, '{');
    esp_put_int(&b, "version", DRAFT_VERSION);
    esp_put_bool(&b, "world_model", d->world);
    esp_put_text(&b, "model", name);
    esp_put_text(&b, "adapter", adapter);
    esp_put_text(&b, "fingerprint", digest.hex);
    esp_put_open(&b, "accuracy", '[');
    for (int64_t k = 0; k < d->depths; k++) {
        esp_put_open(&b, NULL, '[');
        for (int rank = 0; rank < ESP_DRAFT_RANKS; rank++)
            esp_put_real(&b, NULL, d->accuracy[k][rank]);
        esp_put_close(&b, ']');
    }
    esp_put_close(&b, ']');
    esp_put_ids(&b, "tokens", d->tokens.items, d->tokens.len);
    esp_put_close(&b, '}');
    return esp_json_save(&b, path, err);
}

esp_status esp_drafter_describe(const esp_drafter *d, const char *name, const char *adapter,
                                const char *folder, esp_error *err) {
    return ESP_WITH_ARENA(describe, d, name, adapter, folder, err);
}

/* *json is NULL if there is none. */
static esp_status find(esp_arena *arena, const char *name, const char **folder, json_object **json,
                       esp_error *err) {
    static const char *const places[] = {"", "/" ESP_DRAFT_NAME};
    *json = NULL;
    for (size_t i = 0; name && !*json && i < ESP_COUNT(places); i++) {
        int64_t version = 0;
        ESP_NEED(*folder = esp_format(arena, "%s%s", name, places[i]));
        const char *path = esp_path(arena, *folder, ESP_DRAFT_NAME ".json");
        ESP_NEED(path);
        if (!esp_exists(path)) continue;
        ESP_TRY(esp_json_load(arena, path, json, err));
        ESP_TRY_AT(esp_json_int(*json, "version", 1, INT32_MAX, &version, err), err, "%s", path);
        if (version != DRAFT_VERSION)
            return esp_fail(err, ESP_ERR_UNSUPPORTED,
                            "%s has format version %" PRId64 "; use a newer Espalier", path,
                            version);
    }
    if (!*json) *folder = NULL;
    return ESP_OK;
}

static const char *text_of(const json_object *json, const char *key) {
    const esp_str text = esp_json_str(esp_json_get(json, key));
    return text.ptr ? text.ptr : "";
}

esp_status esp_drafter_find(esp_arena *arena, const char *name, const char **folder,
                            const char **model, esp_error *err) {
    json_object *json;
    ESP_TRY(find(arena, name, folder, &json, err));
    if (model && json) *model = text_of(json, *text_of(json, "adapter") ? "adapter" : "model");
    return ESP_OK;
}

static bool read_accuracy(const json_object *rows, esp_drafter *d) {
    for (int64_t k = 0; k < d->depths; k++) {
        const json_object *row = json_object_array_get_idx(rows, (size_t)k);
        if (esp_json_len(row) != ESP_DRAFT_RANKS) return false;
        for (size_t rank = 0; rank < ESP_DRAFT_RANKS; rank++) {
            const double share = d->accuracy[k][rank] =
                json_object_get_double(json_object_array_get_idx(row, rank));
            if (!(share >= 0 && share <= 1)) return false;
        }
    }
    return true;
}

static esp_status load_weights(esp_arena *scratch, esp_drafter *d, const char *folder,
                               esp_error *err) {
    const char *path = esp_path(scratch, folder, ESP_DRAFT_NAME ".safetensors");
    esp_tensors tensors;
    esp_tape *tape;
    ESP_NEED(path);
    ESP_TRY(esp_tensors_open(scratch, path, &tensors, err));
    ESP_TRY(esp_params_load(d->params, &tensors, "", err));
    ESP_TRY(esp_tape_new(scratch, d->params->dev, &tape, err));
    return d->world ? esp_drafter_refresh(d, tape, err) : ESP_OK;
}

esp_status esp_drafter_load(esp_arena *arena, const esp_model *model, const char *name,
                            esp_drafter **out, esp_error *err) {
    const char *folder;
    json_object *json;
    esp_digest digest;
    esp_ids tokens = {0};
    ESP_TRY(find(arena, name, &folder, &json, err));
    if (!json)
        return esp_fail(err, ESP_ERR_INPUT,
                        "%s has no " ESP_DRAFT_NAME ".json; name a finished run of train --method "
                        "draft, or one of its checkpoints",
                        name);
    ESP_TRY(ESP_WITH_ARENA(identify, model, &digest, err));
    if (strcmp(text_of(json, "fingerprint"), digest.hex) != 0)
        return esp_fail(err, ESP_ERR_INPUT,
                        "%s was made for another model, %s; use that one or an adapter on it, or "
                        "make heads for this one with train --method draft",
                        name, text_of(json, "model"));
    const json_object *list = esp_json_get(json, "tokens"),
                      *accuracy = esp_json_get(json, "accuracy");
    const size_t depths = esp_json_len(accuracy);
    bool sound = depths && depths <= ESP_DRAFT_DEPTHS && esp_json_len(list);
    for (size_t i = 0; i < esp_json_len(list); i++) {
        const int32_t token = json_object_get_int(json_object_array_get_idx(list, i));
        sound &= token >= 0 && token < model->config.vocab;
        ESP_PUSH(arena, tokens, token);
    }
    if (sound)
        ESP_TRY(esp_drafter_new(arena, model, (int64_t)depths, tokens,
                                json_object_get_boolean(esp_json_get(json, "world_model")),
                                (esp_rng){0}, out, err));
    if (sound && read_accuracy(accuracy, *out))
        return ESP_WITH_ARENA(load_weights, *out, folder, err);
    return esp_fail(err, ESP_ERR_INPUT,
                    "%s/" ESP_DRAFT_NAME
                    ".json has bad \"tokens\" or \"accuracy\"; restore it from a checkpoint",
                    folder);
}
