#include "env/number.h"

#define MINUS_SIGN "\xE2\x88\x92" /* U+2212 */
#define LARGEST_EXPONENT 1000000000

static char char_at(esp_str text, size_t at) { return (char)(at < text.len ? text.ptr[at] : 0); }

static size_t skip_digits(esp_str text, size_t at) {
    while (esp_is_digit(char_at(text, at))) at++;
    return at;
}

/* A comma joins only groups of three digits, so "1,2,3" and "2020,100" are lists. */
static size_t skip_whole_part(esp_str text, size_t start) {
    size_t at = skip_digits(text, start);
    if (at == start || at - start > 3) return at;
    while (char_at(text, at) == ',' && skip_digits(text, at + 1) == at + 4) at += 4;
    return at;
}

static size_t read_exponent(esp_str text, size_t start, int64_t *out) {
    *out = 0;
    if (char_at(text, start) != 'e' && char_at(text, start) != 'E') return start;
    char sign = char_at(text, start + 1);
    size_t first = start + 1 + (sign == '+' || sign == '-'), end = skip_digits(text, first);
    for (size_t i = first; i < end; i++)
        *out = ESP_MIN(*out * 10 + (text.ptr[i] - '0'), LARGEST_EXPONENT);
    if (sign == '-') *out = -*out;
    return end > first ? end : start;
}

/* Reads a number with no sign, and returns where it ends: at `start` if there is none. */
static size_t read_magnitude(esp_str text, size_t start, esp_number *out) {
    size_t point = skip_whole_part(text, start), end = point;
    if (char_at(text, point) == '.' && esp_is_digit(char_at(text, point + 1)))
        end = skip_digits(text, point + 1);
    if (end == start) return start;
    *out = (esp_number){.digits = esp_str_slice(text, start, end)};
    size_t after = read_exponent(text, end, &out->exponent);
    if (end > point) out->exponent -= (int64_t)(end - point - 1);
    esp_str *digits = &out->digits;
    while (digits->len && strchr("0,.", digits->ptr[0])) *digits = esp_str_from(*digits, 1);
    while (digits->len && strchr("0,.", digits->ptr[digits->len - 1]))
        out->exponent += digits->ptr[--digits->len] == '0';
    return after;
}

static bool ends_with_operand(esp_str text) {
    char last = char_at(text, text.len - 1);
    return esp_is_alnum(last) || last == ')' || last == '%';
}

/* Whether the text before a number makes it negative, as in "-5" and "-$5". */
static bool ends_with_sign(esp_str before) {
    if (esp_str_ends(before, ESP_STR("$"))) before.len--;
    if (esp_str_ends(before, ESP_STR(MINUS_SIGN)))
        before.len -= strlen(MINUS_SIGN);
    else if (esp_str_ends(before, ESP_STR("-")))
        before.len--;
    else
        return false;
    return !ends_with_operand(before) && !esp_str_ends(before, ESP_STR("-"));
}

bool esp_number_parse(esp_str text, esp_number *out) {
    text = esp_str_trim(text);
    size_t start = char_at(text, 0) == '-' || char_at(text, 0) == '+';
    if (esp_str_starts(text, ESP_STR(MINUS_SIGN))) start = strlen(MINUS_SIGN);
    if (start == text.len || read_magnitude(text, start, out) != text.len) return false;
    out->negative = start && text.ptr[0] != '+';
    return true;
}

bool esp_number_find_last(esp_str text, esp_number *out) {
    bool found = false;
    for (size_t at = 0; at < text.len;) {
        esp_str before = esp_str_slice(text, 0, at);
        /* The points of "so.5" and "so...5" are punctuation. */
        bool is_stop = text.ptr[at] == '.' &&
                       (ends_with_operand(before) || esp_str_ends(before, ESP_STR(".")));
        size_t end = is_stop ? at : read_magnitude(text, at, out);
        if (end > at) {
            out->negative = ends_with_sign(before);
            found = true;
        }
        at = ESP_MAX(end, at + 1);
    }
    return found;
}

bool esp_number_equal(esp_number a, esp_number b) {
    if (!a.digits.len || !b.digits.len) return a.digits.len == b.digits.len; /* zero */
    if (a.negative != b.negative || a.exponent != b.exponent) return false;
    size_t i = 0, j = 0;
    while (i < a.digits.len && j < b.digits.len) {
        i += !esp_is_digit(a.digits.ptr[i]);
        j += !esp_is_digit(b.digits.ptr[j]);
        if (a.digits.ptr[i++] != b.digits.ptr[j++]) return false;
    }
    return i == a.digits.len && j == b.digits.len;
}
