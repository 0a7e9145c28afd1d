#include "retrieval/web/charset.h"

#include <errno.h>
#include <iconv.h>
#include <utf8proc.h>

/* The standard has <meta> within 1,024 bytes, but real pages put it later. */
enum { META_WITHIN = 8192, BINARY_WITHIN = 1024 };
static const char utf8[] = "UTF-8", western[] = "windows-1252";

int32_t esp_windows_1252(int32_t code) {
    static const uint16_t high[32] = {
        0x20AC, 0x81,   0x201A, 0x192,  0x201E, 0x2026, 0x2020, 0x2021, 0x2C6,  0x2030, 0x160,
        0x2039, 0x152,  0x8D,   0x17D,  0x8F,   0x90,   0x2018, 0x2019, 0x201C, 0x201D, 0x2022,
        0x2013, 0x2014, 0x2DC,  0x2122, 0x161,  0x203A, 0x153,  0x9D,   0x17E,  0x178};
    return code >= 0x80 && code < 0xA0 ? high[code - 0x80] : code;
}

void esp_buf_add_code_point(esp_buf *out, int32_t code) {
    utf8proc_uint8_t bytes[4];
    const size_t len = (size_t)utf8proc_encode_char(code, bytes);
    esp_buf_add(out, (esp_str){(const char *)bytes, len});
}

static bool is_utf16(const char *label) {
    return esp_caseless_starts(esp_cstr(label), ESP_STR("utf-16"));
}

static bool has_word_at(esp_str text, size_t at, const char *word) {
    return esp_caseless_starts(esp_str_from(text, at), esp_cstr(word));
}

bool esp_charset_named_in(esp_str text, char name[ESP_CHARSET_NAME]) {
    for (size_t at = 0; at < text.len; at++) {
        if (!has_word_at(text, at, "charset")) continue;
        esp_str rest = esp_str_trim(esp_str_from(text, at + strlen("charset")));
        if (!esp_str_starts(rest, ESP_STR("="))) continue;
        size_t len = 0;
        for (size_t i = 1; i < rest.len && len + 1 < ESP_CHARSET_NAME; i++) {
            const char c = rest.ptr[i];
            if (esp_is_alnum(c) || c == '-' || c == '_')
                name[len++] = c;
            else if (len || (c != ' ' && c != '"' && c != '\''))
                break;
        }
        name[len] = '\0';
        return len > 0;
    }
    return false;
}

static bool is_open(iconv_t converter) { return (intptr_t)converter != -1; }

/* The encoding that pages mean by a label, which is often wider than the one named; or NULL. */
static const char *encoding_of(const char *label) {
    static const char *const meant[][2] = {
        {"utf-8", utf8},        {"utf8", utf8},           {"windows-1252", western},
        {"cp1252", western},    {"iso-8859-1", western},  {"iso8859-1", western},
        {"latin1", western},    {"us-ascii", western},    {"ascii", western},
        {"utf-16", "UTF-16LE"}, {"gb2312", "GB18030"},    {"gbk", "GB18030"},
        {"shift_jis", "CP932"}, {"x-sjis", "CP932"},      {"ks_c_5601-1987", "CP949"},
        {"euc-kr", "CP949"},    {"iso-8859-9", "CP1254"}, {"utf-7", NULL}};
    if (!label || !*label || strchr(label, '/')) return NULL;
    for (size_t i = 0; i < ESP_COUNT(meant); i++)
        if (esp_caseless_same(label, meant[i][0])) return meant[i][1];
    iconv_t converter = iconv_open(utf8, label);
    if (!is_open(converter)) return NULL;
    iconv_close(converter);
    return label;
}

static const char *encoding_in_meta(esp_str page, char label[ESP_CHARSET_NAME]) {
    page.len = ESP_MIN(page.len, META_WITHIN);
    for (size_t at = 0; at < page.len; at++) {
        const bool is_comment = has_word_at(page, at, "<!--");
        if (!is_comment && !has_word_at(page, at, "<meta")) continue;
        const size_t end = esp_str_find(page, esp_cstr(is_comment ? "-->" : ">"), at);
        if (end == ESP_NOT_FOUND) break;
        if (!is_comment && esp_charset_named_in(esp_str_slice(page, at, end), label)) {
            if (is_utf16(label)) return utf8; /* or the tag could not be read */
            const char *encoding = encoding_of(label);
            if (encoding) return encoding;
        }
        at = end;
    }
    return NULL;
}

static const char *take_byte_order_mark(esp_str *bytes) {
    static const char *const marks[][2] = {
        {"\xEF\xBB\xBF", utf8}, {"\xFF\xFE", "UTF-16LE"}, {"\xFE\xFF", "UTF-16BE"}};
    for (size_t i = 0; i < ESP_COUNT(marks); i++)
        if (esp_str_starts(*bytes, esp_cstr(marks[i][0]))) {
            *bytes = esp_str_from(*bytes, strlen(marks[i][0]));
            return marks[i][1];
        }
    return NULL;
}

/* Whether the first character outside ASCII is valid UTF-8, which chance seldom makes it. */
static bool looks_like_utf8(esp_str bytes) {
    const size_t good = esp_utf8_valid_prefix(bytes);
    for (size_t i = 0; i < good; i++)
        if (bytes.ptr[i] & 0x80) return true;
    return good == bytes.len;
}

/* Returns the offset of the first byte that had to be replaced, or the length. */
static size_t convert(iconv_t converter, esp_str bytes, size_t unit, esp_buf *out) {
    char *in = (char *)bytes.ptr, chunk[4096];
    size_t left = bytes.len, first_bad = bytes.len;
    for (bool flushed = false; !flushed;) {
        char *to = chunk;
        size_t room = sizeof chunk;
        flushed = !left; /* some encodings hold a letter back in case an accent follows */
        const size_t result = iconv(converter, flushed ? NULL : &in, &left, &to, &room);
        const bool is_bad = result == (size_t)-1 && errno != E2BIG;
        esp_buf_add(out, (esp_str){chunk, sizeof chunk - room});
        if (!is_bad) continue;
        first_bad = ESP_MIN(first_bad, bytes.len - left);
        esp_buf_add_code_point(out, 0xFFFD);
        const size_t skipped = ESP_MIN(unit, left);
        in += skipped;
        left -= skipped;
    }
    return first_bad;
}

esp_status esp_charset_decode(esp_arena *arena, esp_str bytes, esp_charset_rule rule, esp_str *out,
                              esp_error *err) {
    char label[ESP_CHARSET_NAME];
    const char *encoding = take_byte_order_mark(&bytes);
    if (!encoding) encoding = encoding_of(rule.declared);
    if (!encoding && rule.is_html) encoding = encoding_in_meta(bytes, label);
    if (!encoding) encoding = rule.forgives && !looks_like_utf8(bytes) ? western : utf8;

    esp_buf text = {arena};
    size_t first_bad = bytes.len;
    if (encoding == utf8) {
        first_bad = esp_utf8_valid_prefix(bytes);
        esp_buf_add_lossy(&text, bytes);
    } else if (encoding == western) {
        for (size_t i = 0; i < bytes.len; i++)
            esp_buf_add_code_point(&text, esp_windows_1252((unsigned char)bytes.ptr[i]));
    } else {
        iconv_t converter = iconv_open(utf8, encoding);
        if (!is_open(converter))
            return esp_fail(err, ESP_ERR_INPUT, "this system cannot decode %s; save it as UTF-8",
                            encoding);
        first_bad = convert(converter, bytes, is_utf16(encoding) ? 2 : 1, &text);
        iconv_close(converter);
    }
    ESP_TRY(esp_buf_finish(&text, out, err));
    if (first_bad < bytes.len && !rule.forgives)
        return esp_fail(err, ESP_ERR_INPUT,
                        "it is not valid %s at byte %zu; save it as UTF-8, or declare its charset",
                        encoding, first_bad);
    if (memchr(out->ptr, '\0', ESP_MIN(out->len, BINARY_WITHIN)))
        return esp_fail(err, ESP_ERR_INPUT, "it holds NUL bytes, so it is no text");
    return ESP_OK;
}
