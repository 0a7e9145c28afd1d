#include "base/json_values.h"

#include "base/json.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <utf8proc.h>

enum { REPLACEMENT = 0xFFFD };

/* Each function that reads gives false after it sets `problem`, or if memory runs out. */
typedef struct {
    const char *at, *end;
    esp_buf held; /* a stack of the keys being filled, and then the present string or number */
    enum json_tokener_error problem;
} reader;

static bool refuse(reader *r, enum json_tokener_error problem) {
    r->problem = r->at == r->end ? json_tokener_continue : problem;
    return false;
}

static char peek(const reader *r) { return (char)(r->at < r->end ? *r->at : '\0'); }

static bool take(reader *r, char c) { return peek(r) == c && ++r->at; }

static void skip_space(reader *r) {
    while (take(r, ' ') || take(r, '\n') || take(r, '\t') || take(r, '\r')) continue;
}

static bool take_word(reader *r, const char *word, enum json_tokener_error problem) {
    for (; *word; word++)
        if (!take(r, *word)) return refuse(r, problem);
    return true;
}

static bool take_digits(reader *r) {
    const char *first = r->at;
    while (esp_is_digit(peek(r))) r->at++;
    return r->at > first || refuse(r, json_tokener_error_parse_number);
}

static bool take_hex(reader *r, int32_t *code) {
    *code = 0;
    for (int i = 0; i < 4; i++, r->at++) {
        const int c = (unsigned char)peek(r), letter = (c | 0x20) - 'a';
        if ((c < '0' || c > '9') && (letter < 0 || letter > 5))
            return refuse(r, json_tokener_error_parse_string);
        *code = *code << 4 | (c <= '9' ? c - '0' : letter + 10);
    }
    return true;
}

/* Half of a surrogate pair becomes U+FFFD. */
static bool read_code(reader *r) {
    int32_t code, low;
    utf8proc_uint8_t bytes[4];
    if (!take_hex(r, &code)) return false;
    reader ahead = *r;
    if ((code & 0xFC00) == 0xD800 && take(&ahead, '\\') && take(&ahead, 'u') &&
        take_hex(&ahead, &low) && (low & 0xFC00) == 0xDC00) {
        code = 0x10000 + ((code & 0x3FF) << 10) + (low & 0x3FF);
        r->at = ahead.at;
    }
    if (code >= 0xD800 && code <= 0xDFFF) code = REPLACEMENT;
    esp_buf_add(&r->held, (esp_str){(char *)bytes, (size_t)utf8proc_encode_char(code, bytes)});
    return true;
}

static bool read_escape(reader *r) {
    static const char names[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
    if (take(r, 'u')) return read_code(r);
    const char *name = memchr(names, peek(r), sizeof names - 1);
    if (!name) return refuse(r, json_tokener_error_parse_string);
    r->at++;
    esp_buf_char(&r->held, meanings[name - names]);
    return true;
}

/* From after the opening quote. It is pushed onto `held`, with a NUL. A raw tab or newline is
 * taken as it is, since scripts write those. */
static bool read_string(reader *r) {
    for (;;) {
        const char *plain = r->at;
        while (r->at < r->end && *r->at && *r->at != '"' && *r->at != '\\') r->at++;
        esp_buf_add(&r->held, (esp_str){plain, (size_t)(r->at - plain)});
        if (take(r, '"')) break;
        if (!take(r, '\\')) return refuse(r, json_tokener_error_parse_string);
        if (!read_escape(r)) return false;
    }
    esp_buf_char(&r->held, '\0');
    return !r->held.failed;
}

static bool read_text(reader *r, json_object **out) {
    const size_t start = r->held.len;
    if (!read_string(r)) return false;
    *out = json_object_new_string_len(r->held.ptr + start, (int)(r->held.len - start - 1));
    r->held.len = start;
    return *out;
}

static bool read_unusual(reader *r, const char *word, double value, json_object **out) {
    return take_word(r, word + (*word == '-'), json_tokener_error_parse_unexpected) &&
           (*out = json_object_new_double_s(value, word));
}

/* A whole number past 64 bits is clamped. */
static bool read_number(reader *r, json_object **out) {
    const char *first = r->at;
    const bool is_negative = take(r, '-');
    if (is_negative && peek(r) == 'I') return read_unusual(r, "-Infinity", -INFINITY, out);
    if (!take(r, '0') && !take_digits(r)) return false;
    const char *whole_end = r->at;
    if (take(r, '.') && !take_digits(r)) return false;
    if (take(r, 'e') || take(r, 'E')) {
        if (!take(r, '-')) take(r, '+');
        if (!take_digits(r)) return false;
    }
    const size_t start = r->held.len;
    esp_buf_add(&r->held, (esp_str){first, (size_t)(r->at - first)});
    esp_buf_char(&r->held, '\0');
    if (r->held.failed) return false;
    const char *text = r->held.ptr + start;
    r->held.len = start;
    if (r->at != whole_end) return (*out = json_object_new_double_s(strtod(text, NULL), text));
    if (is_negative) return (*out = json_object_new_int64(strtoll(text, NULL, 10)));
    const uint64_t number = strtoull(text, NULL, 10);
    return (*out = number > INT64_MAX ? json_object_new_uint64(number)
                                      : json_object_new_int64((int64_t)number));
}

static bool read_value(reader *r, int room, json_object **out);

static bool read_item(reader *r, int room, json_object *array) {
    json_object *item = NULL;
    if (read_value(r, room, &item) && !json_object_array_add(array, item)) return true;
    json_object_put(item);
    return false;
}

static bool read_member(reader *r, int room, json_object *object) {
    const size_t key = r->held.len;
    json_object *value = NULL;
    skip_space(r);
    if (!take(r, '"')) return refuse(r, json_tokener_error_parse_object_key_name);
    if (!read_string(r)) return false;
    skip_space(r);
    if (!take(r, ':')) return refuse(r, json_tokener_error_parse_object_key_sep);
    const bool added =
        read_value(r, room, &value) && !json_object_object_add(object, r->held.ptr + key, value);
    r->held.len = key;
    if (!added) json_object_put(value);
    return added;
}

static bool read_container(reader *r, int room, json_object **out) {
    const bool is_array = peek(r) == '[';
    const char close = is_array ? ']' : '}';
    if (!room) return refuse(r, json_tokener_error_depth);
    if (!(*out = is_array ? json_object_new_array_ext(2) : json_object_new_object())) return false;
    r->at++;
    skip_space(r);
    if (take(r, close)) return true;
    do {
        if (!(is_array ? read_item : read_member)(r, room - 1, *out)) return false;
        skip_space(r);
    } while (take(r, ','));
    return take(r, close) || refuse(r, is_array ? json_tokener_error_parse_array
                                                : json_tokener_error_parse_object_value_sep);
}

/* `room` is the levels of nesting still allowed. *out may hold part of a value after a failure. */
static bool read_value(reader *r, int room, json_object **out) {
    skip_space(r);
    const char c = peek(r);
    if (c == '[' || c == '{') return read_container(r, room, out);
    if (take(r, '"')) return read_text(r, out);
    if (c == '-' || esp_is_digit(c)) return read_number(r, out);
    if (c == 'n') return take_word(r, "null", json_tokener_error_parse_null);
    if (c == 'N') return read_unusual(r, "NaN", NAN, out);
    if (c == 'I') return read_unusual(r, "Infinity", INFINITY, out);
    if (c != 't' && c != 'f') return refuse(r, json_tokener_error_parse_unexpected);
    return take_word(r, c == 't' ? "true" : "false", json_tokener_error_parse_boolean) &&
           (*out = json_object_new_boolean(c == 't'));
}

static esp_status build(esp_arena *scratch, esp_str text, int deepest, esp_json_built *out,
                        esp_error *err) {
    reader r = {text.ptr, text.ptr + text.len, {scratch}};
    json_object *value = NULL;
    const bool is_read = read_value(&r, deepest, &value);
    if (!is_read) json_object_put(value);
    ESP_NEED(is_read || r.problem);
    *out = (esp_json_built){is_read ? value : NULL, (size_t)(r.at - text.ptr), r.problem};
    return ESP_OK;
}

esp_status esp_json_build(esp_str text, int deepest, esp_json_built *out, esp_error *err) {
    return ESP_WITH_ARENA(build, text, deepest, out, err);
}

void esp_put_value(esp_buf *b, const char *key, json_object *value) {
    switch (json_object_get_type(value)) {
    case json_type_null: esp_put_text(b, key, NULL); break;
    case json_type_boolean: esp_put_bool(b, key, json_object_get_boolean(value)); break;
    case json_type_string: esp_put_str(b, key, esp_json_str(value)); break;
    case json_type_int:
        if (json_object_get_int64(value) < INT64_MAX) {
            esp_put_int(b, key, json_object_get_int64(value));
        } else {
            esp_put_raw(b, key, ESP_STR(""));
            esp_buf_printf(b, "%" PRIu64, json_object_get_uint64(value));
        }
        break;
    case json_type_double:
        if (json_object_get_userdata(value)) /* its spelling */
            esp_put_raw(b, key, esp_cstr(json_object_get_userdata(value)));
        else
            esp_put_real(b, key, json_object_get_double(value));
        break;
    case json_type_array:
        esp_put_open(b, key, '[');
        for (size_t i = 0; i < esp_json_len(value); i++)
            esp_put_value(b, NULL, json_object_array_get_idx(value, i));
        esp_put_close(b, ']');
        break;
    case json_type_object:
        esp_put_open(b, key, '{');
        json_object_object_foreach(value, name, member) esp_put_value(b, name, member);
        esp_put_close(b, '}');
    }
}

const char *esp_json_print_as_digested(json_object *value, int flags) {
    errno = 0; /* the only sign that it left some text out */
    const char *text = json_object_to_json_string_ext(value, flags);
    return errno == ENOMEM ? NULL : text;
}

const char *esp_json_print(esp_arena *arena, json_object *value) {
    esp_buf b = {arena};
    esp_put_value(&b, NULL, value);
    return b.failed ? NULL : b.ptr;
}

static size_t string_length(esp_str json) {
    size_t len = 1;
    while (len < json.len && json.ptr[len] != '"') len += json.ptr[len] == '\\' ? 2 : 1;
    return ESP_MIN(len + 1, json.len);
}

void esp_json_indent(esp_buf *b, esp_str json) {
    char last = '\0';
    for (int depth = 0; (json = esp_str_trim(json)).len;) {
        const char c = *json.ptr;
        const bool opened = last == '{' || last == '[', closes = c == '}' || c == ']';
        const size_t len = c == '"' ? string_length(json) : 1;
        depth += opened - closes;
        if (last == ',' || opened != closes) esp_buf_printf(b, "\n%*s", 2 * depth, "");
        if (last == ':') esp_buf_char(b, ' ');
        esp_buf_add(b, esp_str_slice(json, 0, len));
        json = esp_str_from(json, len);
        last = c;
    }
}
