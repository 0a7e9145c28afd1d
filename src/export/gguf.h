/* The GGUF container, version 3: typed metadata, a table of tensors, and their bytes. */
#pragma once

#include "export/stream.h"

typedef enum {
    ESP_GGUF_U32 = 4,
    ESP_GGUF_I32 = 5,
    ESP_GGUF_F32 = 6,
    ESP_GGUF_BOOL = 7,
    ESP_GGUF_TEXT = 8,
    ESP_GGUF_LIST = 9,
} esp_gguf_kind;

/* Start with `esp_gguf g = {{arena}}`. As with a buffer, adding metadata cannot fail. */
typedef struct {
    esp_buf metadata;
    uint64_t keys;
    const char *section; /* comes before each key, with a dot */
    esp_outgoings tensors;
} esp_gguf;

void esp_gguf_count(esp_gguf *g, const char *key, int64_t value);
void esp_gguf_signed(esp_gguf *g, const char *key, int32_t value);
void esp_gguf_real(esp_gguf *g, const char *key, float value);
void esp_gguf_flag(esp_gguf *g, const char *key, bool value);
void esp_gguf_text(esp_gguf *g, const char *key, esp_str value);
/* A list of I32 or F32. */
void esp_gguf_numbers(esp_gguf *g, const char *key, esp_gguf_kind kind, const void *items,
                      size_t count);
void esp_gguf_texts(esp_gguf *g, const char *key, const esp_str *items, size_t count);

/* Names the type that most of the matrices have. */
void esp_gguf_file_type(esp_gguf *g, esp_dtype dtype);

esp_status esp_gguf_write(const esp_gguf *g, esp_subject *s, const char *path, esp_error *err);
