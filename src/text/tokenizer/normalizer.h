/* The normaliser, which rewrites text before it is split. */
#pragma once

#include "text/tokenizer/pattern.h"

/* Text without its quote marks. */
typedef struct {
    esp_str text;
    const char *quoted; /* for each byte, 1 if a mark followed it; NULL if there were none */
} esp_marked_text;

static inline esp_marked_text esp_marked_slice(esp_marked_text t, size_t begin, size_t end) {
    return (esp_marked_text){esp_str_slice(t.text, begin, end), t.quoted ? t.quoted + begin : NULL};
}
static inline bool esp_marked_any(esp_marked_text t, size_t begin, size_t end) {
    return t.quoted && memchr(t.quoted + begin, 1, end - begin);
}

typedef ESP_VEC(struct esp_normalizer_step) esp_normalizer;

esp_status esp_normalizer_load(esp_arena *arena, json_object *stage, esp_normalizer *out,
                               esp_error *err);
/* Replaces `*text` by its normal form, in which the marks have moved with their characters.
 * Without `prepend`, Prepend steps are skipped. */
esp_status esp_normalize(const esp_normalizer *normalizer, esp_search_memory *memory, bool prepend,
                         esp_marked_text *text, esp_error *err);
