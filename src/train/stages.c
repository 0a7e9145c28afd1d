#include "train/stages.h"

#include "base/file.h"

esp_status esp_stages_load(esp_arena *arena, const char *folder, esp_stages *out, esp_error *err) {
    const char *path = esp_path(arena, folder, ESP_STAGES_FILE);
    json_object *root;
    int64_t version = 0;
    *out = (esp_stages){0};
    ESP_NEED(path);
    if (!esp_exists(path)) return ESP_OK;
    ESP_TRY(esp_json_load(arena, path, &root, err));
    ESP_TRY_AT(esp_json_int(root, "version", 1, ESP_STAGES_VERSION, &version, err), err,
               "%s needs a newer Espalier", path);
    ESP_TRY_AT(esp_json_int(root, "left", 0, INT32_MAX, &out->left, err), err, "%s", path);
    out->started = esp_json_get(root, "stages");
    if (json_object_is_type(out->started, json_type_object)) return ESP_OK;
    return esp_fail(err, ESP_ERR_INPUT, "%s has no \"stages\"; restore it, or use another folder",
                    path);
}
