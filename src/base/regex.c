#include "base/regex.h"

static void release(void *regex) { pcre2_code_free(regex); }

esp_status esp_regex_compile(esp_arena *arena, esp_str source, uint32_t flags, pcre2_code **out,
                             esp_error *err) {
    int code;
    size_t at;
    *out = pcre2_compile((PCRE2_SPTR)(source.len ? source.ptr : ""), source.len,
                         PCRE2_UTF | PCRE2_UCP | flags, &code, &at, NULL);
    if (*out) return esp_arena_defer(arena, release, *out, err);
    ESP_NEED(code != PCRE2_ERROR_HEAP_FAILED);
    PCRE2_UCHAR reason[256];
    pcre2_get_error_message(code, reason, sizeof reason);
    return esp_fail(err, ESP_ERR_INPUT, "bad regular expression \"%.*s\": %s at byte %zu",
                    ESP_STR_BRIEF(source), (const char *)reason, at + 1);
}
