#include "data/texts.h"

bool esp_texts_may_be_hub(const char *name) {
    static const char *const endings[] = {".txt", ".raw", ".md",      ".json", ".jsonl",
                                          ".csv", ".tsv", ".parquet", ".gz"};
    const char *ending = strrchr(name, '.');
    for (size_t i = 0; ending && i < ESP_COUNT(endings); i++)
        if (esp_caseless_same(ending, endings[i])) return false;
    return esp_hub_is_id(name);
}

static esp_status list_files(esp_arena *arena, const char *folder, esp_names *files,
                             esp_error *err) {
    const size_t before = files->len;
    esp_names names = {0};
    ESP_TRY(esp_folder_list(arena, folder, &names, err));
    for (size_t i = 0; i < names.len; i++) {
        const char *path = esp_path(arena, folder, names.items[i]);
        ESP_NEED(path);
        if (names.items[i][0] != '.' && !esp_is_folder(path)) ESP_PUSH(arena, *files, path);
    }
    if (files->len > before) return ESP_OK;
    return esp_fail(err, ESP_ERR_INPUT, "the folder %s has no files; name one that has", folder);
}

esp_status esp_texts_find(esp_arena *arena, esp_hub_split source, const esp_monitor *monitor,
                          esp_names *files, esp_error *err) {
    const char *name = source.id;
    if (esp_is_folder(name)) return list_files(arena, name, files, err);
    if (esp_exists(name) || !strcmp(name, "-")) {
        ESP_PUSH(arena, *files, name);
        return ESP_OK;
    }
    if (!esp_texts_may_be_hub(name))
        return esp_fail(err, ESP_ERR_INPUT,
                        "there is no file %s; name a file, a folder or a Hub data set", name);
    ESP_TRY_AT(esp_hub_dataset(arena, source, monitor, files, err), err,
               "%s is no file here, so it was taken as a Hub data set", name);
    return ESP_OK;
}
