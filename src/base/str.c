#include "base/str.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

bool esp_str_equal(esp_str a, esp_str b) { return a.len == b.len && esp_str_starts(a, b); }

bool esp_str_starts(esp_str s, esp_str prefix) {
    return prefix.len <= s.len && (!prefix.len || !memcmp(s.ptr, prefix.ptr, prefix.len));
}

bool esp_str_ends(esp_str s, esp_str suffix) {
    return suffix.len <= s.len && esp_str_starts(esp_str_from(s, s.len - suffix.len), suffix);
}

bool esp_caseless_equal(esp_str a, esp_str b) {
    return a.len == b.len && esp_caseless_starts(a, b);
}

bool esp_caseless_starts(esp_str s, esp_str prefix) {
    if (prefix.len > s.len) return false;
    for (size_t i = 0; i < prefix.len; i++)
        if (esp_lower(s.ptr[i]) != esp_lower(prefix.ptr[i])) return false;
    return true;
}

size_t esp_str_find(esp_str s, esp_str needle, size_t from) {
    if (from > s.len || needle.len > s.len - from) return ESP_NOT_FOUND;
    if (!needle.len) return from;
    const char *hit = memmem(s.ptr + from, s.len - from, needle.ptr, needle.len);
    return hit ? (size_t)(hit - s.ptr) : ESP_NOT_FOUND;
}

size_t esp_str_find_last(esp_str s, esp_str needle) {
    for (size_t end = s.len + 1; end-- > needle.len;)
        if (esp_str_ends(esp_str_slice(s, 0, end), needle)) return end - needle.len;
    return ESP_NOT_FOUND;
}

esp_str esp_str_trim(esp_str s) {
    while (s.len && esp_is_space(s.ptr[0])) s = esp_str_from(s, 1);
    while (s.len && esp_is_space(s.ptr[s.len - 1])) s.len--;
    return s;
}

esp_str esp_str_take(esp_str *s, char end) {
    const size_t at = ESP_MIN(esp_str_find(*s, (esp_str){&end, 1}, 0), s->len);
    const esp_str part = esp_str_slice(*s, 0, at);
    *s = esp_str_from(*s, ESP_MIN(at + 1, s->len));
    return esp_str_trim(part);
}

const char *esp_variable(const char *name) {
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

size_t esp_str_distance(esp_str a, esp_str b) {
    size_t row[64];
    if (b.len >= ESP_COUNT(row)) return ESP_MAX(a.len, b.len);
    for (size_t j = 0; j <= b.len; j++) row[j] = j;
    for (size_t i = 0; i < a.len; i++) {
        size_t diagonal = row[0]++;
        for (size_t j = 0; j < b.len; j++) {
            size_t replace = diagonal + (a.ptr[i] != b.ptr[j]);
            diagonal = row[j + 1];
            row[j + 1] = ESP_MIN(replace, ESP_MIN(row[j], row[j + 1]) + 1);
        }
    }
    return row[b.len];
}

char *esp_strdup(esp_arena *arena, esp_str s) {
    char *copy = esp_arena_alloc(arena, s.len + 1, 1);
    if (copy && s.len) memcpy(copy, s.ptr, s.len);
    return copy;
}

/* Measures the character at the start of `s`, or the longest start of one if it is invalid. */
static size_t utf8_step(esp_str s, bool *valid) {
    const unsigned char *p = (const unsigned char *)s.ptr;
    *valid = p[0] < 0x80;
    if (p[0] < 0xC2 || p[0] > 0xF4) return 1;
    size_t len = p[0] < 0xE0 ? 2 : p[0] < 0xF0 ? 3 : 4;
    unsigned low = p[0] == 0xE0 ? 0xA0 : p[0] == 0xF0 ? 0x90 : 0x80;
    unsigned high = p[0] == 0xED ? 0x9F : p[0] == 0xF4 ? 0x8F : 0xBF;
    for (size_t i = 1; i < len; i++, low = 0x80, high = 0xBF)
        if (i == s.len || p[i] < low || p[i] > high) return i;
    *valid = true;
    return len;
}

size_t esp_utf8_unfinished(esp_str text) {
    for (size_t back = 1; back <= ESP_MIN(text.len, 3); back++) {
        const unsigned char c = (unsigned char)text.ptr[text.len - back];
        if ((c & 0xC0) == 0x80) continue;
        const size_t needed = c >= 0xF0 ? 4 : c >= 0xE0 ? 3 : c >= 0xC0 ? 2 : 1;
        return back < needed ? back : 0;
    }
    return 0;
}

static bool starts_with_ascii_word(esp_str s) {
    uint64_t word;
    if (s.len < sizeof word) return false;
    memcpy(&word, s.ptr, sizeof word);
    return !(word & 0x8080808080808080);
}

size_t esp_utf8_valid_prefix(esp_str s) {
    size_t at = 0;
    while (at < s.len) {
        const esp_str rest = esp_str_from(s, at);
        bool valid = true;
        size_t step = starts_with_ascii_word(rest) ? sizeof(uint64_t) : utf8_step(rest, &valid);
        if (!valid) break;
        at += step;
    }
    return at;
}

static bool buf_room(esp_buf *b, size_t extra) {
    if (b->failed) return false;
    if (b->len + extra < b->cap) return true;
    char *grown = esp_vec_grow(b->arena, b->ptr, b->len, &b->cap, b->len + extra + 64, 1);
    if (grown) b->ptr = grown;
    b->failed = !grown;
    return grown != NULL;
}

void esp_buf_add(esp_buf *b, esp_str s) {
    if (!s.len || !buf_room(b, s.len)) return;
    memcpy(b->ptr + b->len, s.ptr, s.len);
    b->len += s.len;
}

void esp_buf_char(esp_buf *b, char c) {
    if (buf_room(b, 1)) b->ptr[b->len++] = c;
}

void esp_buf_text(esp_buf *b, const char *text) { esp_buf_add(b, esp_cstr(text)); }

static ESP_PRINTF(2, 0) void buf_vprintf(esp_buf *b, const char *format, va_list args) {
    va_list again;
    va_copy(again, args);
    size_t room = buf_room(b, 0) ? b->cap - b->len : 0;
    int len = vsnprintf(room ? b->ptr + b->len : NULL, room, format, args);
    if (len < 0) b->failed = true;
    if (!b->failed && (size_t)len >= room && buf_room(b, (size_t)len))
        vsnprintf(b->ptr + b->len, b->cap - b->len, format, again);
    if (!b->failed) b->len += (size_t)len;
    va_end(again);
}

void esp_buf_printf(esp_buf *b, const char *format, ...) {
    va_list args;
    va_start(args, format);
    buf_vprintf(b, format, args);
    va_end(args);
}

char *esp_format(esp_arena *arena, const char *format, ...) {
    esp_buf b = {arena};
    va_list args;
    va_start(args, format);
    buf_vprintf(&b, format, args);
    va_end(args);
    return b.failed ? NULL : b.ptr;
}

void esp_buf_add_lossy(esp_buf *b, esp_str s) {
    while (s.len) {
        size_t good = esp_utf8_valid_prefix(s);
        esp_buf_add(b, esp_str_slice(s, 0, good));
        s = esp_str_from(s, good);
        if (!s.len) break;
        bool valid;
        s = esp_str_from(s, utf8_step(s, &valid));
        esp_buf_text(b, "\xEF\xBF\xBD");
    }
}

esp_status esp_buf_finish(const esp_buf *b, esp_str *out, esp_error *err) {
    ESP_NEED(!b->failed);
    if (b->ptr) b->ptr[b->len] = '\0';
    *out = (esp_str){b->ptr ? b->ptr : "", b->len};
    return ESP_OK;
}

void esp_buf_add_literal(esp_buf *out, esp_str text) {
    const bool has_single = memchr(text.ptr, '\'', text.len);
    const char quote = has_single && !memchr(text.ptr, '"', text.len) ? '"' : '\'';
    esp_buf_char(out, quote);
    for (const char *c = text.ptr; c < text.ptr + text.len; c++) {
        if (*c == quote || *c == '\\' || *c == '\n') esp_buf_char(out, '\\');
        esp_buf_add(out, *c == '\n' ? ESP_STR("n") : (esp_str){c, 1});
    }
    esp_buf_char(out, quote);
}
