#include "text/jinja/run.h"

void esp_jinja_add_remedy(esp_error *err) {
    esp_error_set(err, "%s is not supported; pass a template without it with --chat-template FILE",
                  err->message);
}

esp_status esp_jinja_charge(jinja_run *run, size_t count, size_t size) {
    size_t bytes;
    if (__builtin_mul_overflow(count, size, &bytes) || bytes > JINJA_MAX_MEMORY - run->memory)
        return jinja_over_limit(run->err, "256 MiB of working memory");
    run->memory += bytes;
    return ESP_OK;
}

static esp_status append(jinja_run *run, esp_buf *b, esp_str s) {
    size_t len = b->len + s.len;
    if (len > JINJA_MAX_STRING)
        return jinja_over_limit(run->err, "16 MiB of output or of a string");
    if (len >= b->cap) ESP_TRY(esp_jinja_charge(run, ESP_MAX(len + 64, 2 * b->cap), 1));
    esp_buf_add(b, s);
    return b->failed ? esp_no_memory(run->err) : ESP_OK;
}

void esp_jinja_write(jinja_run *run, esp_buf *b, esp_str s) {
    if (s.len && !run->exhausted) run->exhausted = append(run, b, s);
}
