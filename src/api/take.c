#include "api/take.h"

#define NAME_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-"
enum { LARGEST_STRUCT = 4096 };

esp_status api_take(void *out, size_t size, size_t least, const void *given, const char *type,
                    esp_error *err) {
    if (!given) return esp_fail(err, ESP_ERR_INPUT, "the %s is NULL; give one", type);
    const size_t theirs = *(const size_t *)given;
    if (theirs < least || theirs > LARGEST_STRUCT)
        return esp_fail(err, ESP_ERR_INPUT, "the %s has the size %zu; set it to sizeof(%s)", type,
                        theirs, type);
    for (size_t i = size; i < theirs; i++)
        if (((const char *)given)[i])
            return esp_fail(err, ESP_ERR_UNSUPPORTED,
                            "the %s sets a member that Espalier %s lacks; install a newer one",
                            type, esp_version());
    memset(out, 0, size);
    memcpy(out, given, ESP_MIN(size, theirs));
    return ESP_OK;
}

esp_status api_own_name(esp_arena *arena, const char *name, const char **out, esp_error *err) {
    if (!name || !*name || name[strspn(name, NAME_LETTERS)])
        return esp_fail(err, ESP_ERR_INPUT,
                        "\"%.100s\" will not do as a name; use letters, digits, _ and -",
                        name ? name : "");
    ESP_NEED(*out = esp_format(arena, "own:%s", name));
    return ESP_OK;
}
