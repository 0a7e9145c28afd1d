#include "export/gguf.h"

enum { VERSION = 3, ALIGNMENT = 32, QUANTISATION_VERSION = 2 };

/* ggml's number for a tensor's type, and llama.cpp's for a file of mostly that type. */
static const struct {
    uint32_t tensor, file;
} type_numbers[] = {
    [ESP_F32] = {0, 0}, [ESP_F16] = {1, 1},    [ESP_Q4] = {2, 2},
    [ESP_Q8] = {8, 7},  [ESP_BF16] = {30, 32},
};

static void add_number(esp_buf *b, uint64_t value, size_t width) {
    for (; width--; value >>= 8) esp_buf_char(b, (char)value);
}

static void add_text(esp_buf *b, esp_str text) {
    add_number(b, text.len, 8);
    esp_buf_add(b, text);
}

static esp_buf *add_key(esp_gguf *g, const char *key, esp_gguf_kind kind) {
    esp_buf *b = &g->metadata;
    add_number(b, strlen(g->section) + 1 + strlen(key), 8);
    esp_buf_printf(b, "%s.%s", g->section, key);
    add_number(b, kind, 4);
    g->keys++;
    return b;
}

static esp_buf *add_list(esp_gguf *g, const char *key, esp_gguf_kind kind, size_t count) {
    esp_buf *b = add_key(g, key, ESP_GGUF_LIST);
    add_number(b, kind, 4);
    add_number(b, count, 8);
    return b;
}

void esp_gguf_count(esp_gguf *g, const char *key, int64_t value) {
    add_number(add_key(g, key, ESP_GGUF_U32), (uint64_t)value, 4);
}

void esp_gguf_signed(esp_gguf *g, const char *key, int32_t value) {
    add_number(add_key(g, key, ESP_GGUF_I32), (uint32_t)value, 4);
}

void esp_gguf_real(esp_gguf *g, const char *key, float value) {
    esp_buf_add(add_key(g, key, ESP_GGUF_F32), (esp_str){(const char *)&value, sizeof value});
}

void esp_gguf_flag(esp_gguf *g, const char *key, bool value) {
    add_number(add_key(g, key, ESP_GGUF_BOOL), value, 1);
}

void esp_gguf_text(esp_gguf *g, const char *key, esp_str value) {
    add_text(add_key(g, key, ESP_GGUF_TEXT), value);
}

void esp_gguf_numbers(esp_gguf *g, const char *key, esp_gguf_kind kind, const void *items,
                      size_t count) {
    esp_buf_add(add_list(g, key, kind, count), (esp_str){items, 4 * count});
}

void esp_gguf_texts(esp_gguf *g, const char *key, const esp_str *items, size_t count) {
    esp_buf *b = add_list(g, key, ESP_GGUF_TEXT, count);
    for (size_t i = 0; i < count; i++) add_text(b, items[i]);
}

void esp_gguf_file_type(esp_gguf *g, esp_dtype dtype) {
    g->section = "general";
    esp_gguf_count(g, "file_type", type_numbers[dtype].file);
    esp_gguf_count(g, "quantization_version", QUANTISATION_VERSION);
}

/* A shape starts with the dimension that varies fastest. */
static void add_table(esp_buf *b, esp_outgoings tensors) {
    int64_t offset = 0;
    for (const esp_outgoing *t = tensors.items; t < tensors.items + tensors.len; t++) {
        add_text(b, esp_cstr(t->name));
        add_number(b, t->rows ? 2 : 1, 4);
        add_number(b, (uint64_t)t->cols, 8);
        if (t->rows) add_number(b, (uint64_t)t->rows, 8);
        add_number(b, type_numbers[t->dtype].tensor, 4);
        add_number(b, (uint64_t)offset, 8);
        offset += esp_round_up((int64_t)esp_outgoing_bytes(t), ALIGNMENT);
    }
}

esp_status esp_gguf_write(const esp_gguf *g, esp_subject *s, const char *path, esp_error *err) {
    esp_buf b = {s->arena};
    esp_str metadata, header;
    esp_writer *writer;
    ESP_TRY(esp_buf_finish(&g->metadata, &metadata, err));
    esp_buf_text(&b, "GGUF");
    add_number(&b, VERSION, 4);
    add_number(&b, g->tensors.len, 8);
    add_number(&b, g->keys, 8);
    esp_buf_add(&b, metadata);
    add_table(&b, g->tensors);
    add_number(&b, 0, -b.len % ALIGNMENT);
    ESP_TRY(esp_buf_finish(&b, &header, err));
    ESP_TRY(esp_writer_open(s->arena, path, &writer, err));
    ESP_TRY(esp_writer_add(writer, header, err));
    ESP_TRY(esp_outgoings_write(s, g->tensors, ALIGNMENT, writer, err));
    return esp_writer_commit(writer, err);
}
