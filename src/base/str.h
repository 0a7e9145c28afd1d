/* Byte strings and a buffer to build them in. Strings that these functions allocate end with a
 * NUL that `len` does not count. */
#pragma once

#include "base/arena.h"

#include <string.h>

#define ESP_STR(literal) ((esp_str){"" literal, sizeof(literal) - 1})
/* The two arguments of "%.*s"; the second form is for quoting input in a message. */
#define ESP_STR_ARG(s) (int)(s).len, (s).ptr
#define ESP_STR_BRIEF(s) (int)ESP_MIN((s).len, 120), (s).ptr
#define ESP_NOT_FOUND SIZE_MAX

static inline esp_str esp_cstr(const char *text) {
    return (esp_str){text, text ? strlen(text) : 0};
}
static inline esp_str esp_str_slice(esp_str s, size_t begin, size_t end) {
    return (esp_str){begin ? s.ptr + begin : s.ptr, end - begin};
}
static inline esp_str esp_str_from(esp_str s, size_t begin) {
    return esp_str_slice(s, begin, s.len);
}
/* The number in `width` bytes, at most 8, the lowest first. */
static inline uint64_t esp_little_endian(const char *bytes, size_t width) {
    uint64_t value = 0;
    while (width--) value = value << 8 | (unsigned char)bytes[width];
    return value;
}

/* For ASCII alone. The C library's follow the host's locale, where I may not be a capital i. */
static inline bool esp_is_space(int c) { return c == ' ' || (c >= '\t' && c <= '\r'); }
static inline bool esp_is_digit(int c) { return c >= '0' && c <= '9'; }
static inline bool esp_is_letter(int c) { return (c | ' ') >= 'a' && (c | ' ') <= 'z'; }
static inline bool esp_is_alnum(int c) { return esp_is_digit(c) || esp_is_letter(c); }
static inline bool esp_is_hex(int c) {
    return esp_is_digit(c) || ((c | ' ') >= 'a' && (c | ' ') <= 'f');
}
static inline char esp_lower(int c) { return (char)(c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c); }

bool esp_str_equal(esp_str a, esp_str b);
bool esp_str_starts(esp_str s, esp_str prefix);
bool esp_str_ends(esp_str s, esp_str suffix);
/* These take ASCII letters in either case. */
bool esp_caseless_equal(esp_str a, esp_str b);
bool esp_caseless_starts(esp_str s, esp_str prefix);
static inline bool esp_caseless_same(const char *a, const char *b) {
    return esp_caseless_equal(esp_cstr(a), esp_cstr(b));
}
size_t esp_str_find(esp_str s, esp_str needle, size_t from); /* or ESP_NOT_FOUND */
size_t esp_str_find_last(esp_str s, esp_str needle);         /* or ESP_NOT_FOUND */
esp_str esp_str_trim(esp_str s);                             /* ASCII white space */
/* Takes off what comes before the first `end`, and that byte too. Gives the part, trimmed. */
esp_str esp_str_take(esp_str *s, char end);
/* An environment variable; NULL if it is unset or empty. */
const char *esp_variable(const char *name);
/* The number of single-byte edits between two short names, for "did you mean". */
size_t esp_str_distance(esp_str a, esp_str b);

/* Both give NULL when out of memory. */
char *esp_strdup(esp_arena *arena, esp_str s);
char *esp_format(esp_arena *arena, const char *format, ...) ESP_PRINTF(2, 3);

/* The length of the longest prefix that is valid UTF-8. */
size_t esp_utf8_valid_prefix(esp_str s);
/* How many bytes at the end begin a character, and do not finish it. */
size_t esp_utf8_unfinished(esp_str text);

/* Start with `esp_buf b = {arena}`. Appending cannot fail: running out of memory sets `failed`,
 * which esp_buf_finish reports. Set `len` to 0 to reuse the storage. */
typedef struct {
    esp_arena *arena;
    char *ptr;
    size_t len, cap;
    bool failed;
} esp_buf;

void esp_buf_add(esp_buf *b, esp_str s);
void esp_buf_char(esp_buf *b, char c);
void esp_buf_text(esp_buf *b, const char *text);
void esp_buf_printf(esp_buf *b, const char *format, ...) ESP_PRINTF(2, 3);
/* Appends `s` with each invalid sequence replaced by U+FFFD, as Python and Rust do. */
void esp_buf_add_lossy(esp_buf *b, esp_str s);
/* Appends `text` in quotes, as Python prints a string. */
void esp_buf_add_literal(esp_buf *out, esp_str text);
esp_status esp_buf_finish(const esp_buf *b, esp_str *out, esp_error *err);
