/* Reading tokenizer.json. */
#pragma once

#include "base/json.h"

enum { ESP_MAX_TOKENS = 1 << 22 };

typedef struct {
    esp_str spelling;
    int32_t id;
} esp_vocab_entry;

typedef struct {
    esp_str left, right;
} esp_merge_entry;

typedef struct {
    json_object *root; /* everything but the contents of the two tables below */
    ESP_VEC(esp_vocab_entry) vocab;
    ESP_VEC(esp_merge_entry) merges;
} esp_tokenizer_document;

esp_status esp_tokenizer_document_read(esp_arena *arena, const char *path,
                                       esp_tokenizer_document *out, esp_error *err);

/* Fails on a member whose name is not among `known`, which is like "type content". */
esp_status esp_part_check(json_object *part, const char *known, esp_error *err);
bool esp_part_is(json_object *part, const char *type);
/* The error for a part whose type is not among the `supported`. */
esp_status esp_part_refuse(json_object *part, const char *supported, esp_error *err);
/* A member that must be there, as text or as a list. */
esp_status esp_part_text(json_object *part, const char *key, esp_str *out, esp_error *err);
esp_status esp_part_list(json_object *part, const char *key, json_object **out, esp_error *err);

/* Lists the steps of a stage: none for null, and for a Sequence those under its `key`. */
enum { ESP_MAX_PARTS = 16 };
typedef struct {
    json_object *items[ESP_MAX_PARTS];
    size_t len;
} esp_parts;
esp_status esp_part_flatten(json_object *stage, const char *key, esp_parts *out, esp_error *err);
