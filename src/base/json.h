/* Reading JSON with json-c, and writing it into a buffer. */
#pragma once

#include "base/str.h"

#include <json.h>

enum { ESP_MAX_NESTING = 128 };
#define ESP_MAX_RECORD ((size_t)64 << 20) /* bytes in one record or worker reply */

/* Parses one value, which the arena owns; JSON's null is NULL. NaN and Infinity are accepted, as
 * Python writes them. The message gives the column, and the line if there are several. */
esp_status esp_json_parse(esp_arena *arena, esp_str text, json_object **out, esp_error *err);
/* Parses a file that holds one object. */
esp_status esp_json_load(esp_arena *arena, const char *path, json_object **out, esp_error *err);

/* The member, or NULL if it is absent or null, or if `object` is no object. */
json_object *esp_json_get(const json_object *object, const char *key);
/* The string's bytes; `ptr` is NULL if `value` is no string. */
esp_str esp_json_str(json_object *value);
bool esp_json_is_number(const json_object *value);
/* The number of items; 0 if `value` is no array. */
size_t esp_json_len(const json_object *value);

/* Typed members. One that is absent or null leaves *out alone; a wrong type or range fails. */
esp_status esp_json_int(const json_object *object, const char *key, int64_t min, int64_t max,
                        int64_t *out, esp_error *err);
esp_status esp_json_real(const json_object *object, const char *key, double *out,
                         esp_error *err); /* finite */
esp_status esp_json_bool(const json_object *object, const char *key, bool *out, esp_error *err);
esp_status esp_json_text(const json_object *object, const char *key, esp_str *out, esp_error *err);

/* Writers. `key` is the member's name, or NULL in an array and at the top; commas are added as
 * needed. The output is always valid: bad UTF-8 becomes U+FFFD and a non-finite number null. */
void esp_put_open(esp_buf *b, const char *key, char bracket); /* '{' or '[' */
void esp_put_close(esp_buf *b, char bracket);
void esp_put_str(esp_buf *b, const char *key, esp_str value);
void esp_put_text(esp_buf *b, const char *key, const char *value); /* NULL is null */
void esp_put_int(esp_buf *b, const char *key, int64_t value);
void esp_put_real(esp_buf *b, const char *key, double value); /* reads back to the same bits */
void esp_put_float(esp_buf *b, const char *key, float value);
void esp_put_bool(esp_buf *b, const char *key, bool value);
void esp_put_raw(esp_buf *b, const char *key, esp_str json);
void esp_put_ids(esp_buf *b, const char *key, const int32_t *ids, size_t count);
void esp_put_floats(esp_buf *b, const char *key, const float *values, size_t count);

/* Writes the buffer's JSON to a file, indented for people. */
esp_status esp_json_save(const esp_buf *b, const char *path, esp_error *err);
