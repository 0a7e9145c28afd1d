#include "cli/shipped.h"

#include <libgen.h>

#define SUFFIX ".yaml"

/* *out is NULL if there is none. */
static esp_status find_folder(esp_arena *arena, const char **out, esp_error *err) {
    /* From the program's folder: in an installation, and in a checkout, a bundle or a wheel. */
    static const char *const ways[] = {ESP_RECIPES, "../recipes"};
    const char *program;
    *out = NULL;
    if (esp_path_absolute(arena, "/proc/self/exe", &program, &(esp_error){""})) return ESP_OK;
    char *copy = esp_strdup(arena, esp_cstr(program));
    ESP_NEED(copy);
    const char *home = dirname(copy);
    for (size_t i = 0; i < ESP_COUNT(ways); i++) {
        const char *folder = esp_path(arena, home, ways[i]);
        ESP_NEED(folder);
        if (esp_is_folder(folder)) return esp_path_absolute(arena, folder, out, err);
    }
    return ESP_OK;
}

static esp_status list(esp_arena *arena, const char **folder, esp_names *out, esp_error *err) {
    esp_names files = {0};
    *out = (esp_names){0};
    ESP_TRY(find_folder(arena, folder, err));
    if (*folder) ESP_TRY(esp_folder_list(arena, *folder, &files, err));
    for (size_t i = 0; i < files.len; i++) {
        const esp_str file = esp_cstr(files.items[i]);
        if (!esp_str_ends(file, ESP_STR(SUFFIX))) continue;
        const char *name = esp_strdup(arena, esp_str_slice(file, 0, file.len - strlen(SUFFIX)));
        ESP_NEED(name);
        ESP_PUSH(arena, *out, name);
    }
    return ESP_OK;
}

esp_status cli_shipped_list(esp_arena *arena, esp_names *out, esp_error *err) {
    const char *folder;
    return list(arena, &folder, out, err);
}

/* A folder is none, since `run demo --out demo` makes one. */
static bool is_path(const char *word) {
    return strchr(word, '/') || esp_str_ends(esp_cstr(word), ESP_STR(SUFFIX)) ||
           (esp_exists(word) && !esp_is_folder(word));
}

esp_status cli_shipped_find(esp_arena *arena, const char *word, const char **out, esp_error *err) {
    const char *folder;
    esp_names names;
    esp_buf known = {arena};
    *out = NULL;
    if (is_path(word)) return ESP_OK;
    ESP_TRY(list(arena, &folder, &names, err));
    for (size_t i = 0; i < names.len; i++) {
        esp_buf_printf(&known, "%s%s", i ? ", " : "", names.items[i]);
        if (strcmp(word, names.items[i]) != 0) continue;
        ESP_NEED(*out = esp_format(arena, "%s/%s" SUFFIX, folder, word));
        return ESP_OK;
    }
    ESP_NEED(!known.failed);
    if (!names.len)
        return esp_fail(err, ESP_ERR_INPUT,
                        "there is no file %.100s, and no recipes are in " ESP_RECIPES
                        " from the program's folder; give a recipe's path, or install again",
                        word);
    return esp_fail(err, ESP_ERR_INPUT, "unknown recipe \"%.100s\"; give a file, or one of %.*s",
                    word, ESP_STR_ARG(known));
}
