#include "text/tokenizer/chars.h"

#include <utf8proc.h>

int32_t esp_char_at(esp_str text, size_t at) {
    int32_t code = (uint8_t)text.ptr[at];
    if (code >= 0x80)
        utf8proc_iterate((const uint8_t *)text.ptr + at, (utf8proc_ssize_t)(text.len - at), &code);
    return code;
}

void esp_char_add(esp_buf *out, int32_t code) {
    uint8_t bytes[4];
    size_t len = (size_t)utf8proc_encode_char(code, bytes);
    esp_buf_add(out, (esp_str){(const char *)bytes, len});
}

static bool within(int32_t code, int32_t first, int32_t last) {
    return code >= first && code <= last;
}

bool esp_char_is_space(int32_t code) {
    return within(code, '\t', '\r') || code == 0x85 ||
           within(utf8proc_category(code), UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_ZP);
}

bool esp_char_is_word(int32_t code) {
    utf8proc_category_t category = utf8proc_category(code);
    bool is_joiner = within(code, 0x200C, 0x200D);
    bool is_enclosed_letter = within(code, 0x24B6, 0x24E9) || within(code, 0x1F130, 0x1F149) ||
                              within(code, 0x1F150, 0x1F169) || within(code, 0x1F170, 0x1F189);
    /* The range is letters, marks, digits and letter-like numbers. */
    return within(category, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_NL) ||
           category == UTF8PROC_CATEGORY_PC || is_joiner || is_enclosed_letter;
}

/* Visible Latin-1 bytes stand for themselves. The others, which are 0 to 0x20, 0x7F to 0xA0 and
 * 0xAD, take the characters from U+0100 in order. */
enum { LOW_CONTROLS = 0x100, HIGH_CONTROLS = 0x121, SOFT_HYPHEN = 0x143 };

static int32_t letter_of(uint8_t byte) {
    if (byte <= 0x20) return LOW_CONTROLS + byte;
    if (within(byte, 0x7F, 0xA0)) return HIGH_CONTROLS + byte - 0x7F;
    return byte == 0xAD ? SOFT_HYPHEN : byte;
}

static int byte_of(int32_t letter) {
    if (letter < LOW_CONTROLS) return letter_of((uint8_t)letter) == letter ? letter : -1;
    if (letter < HIGH_CONTROLS) return letter - LOW_CONTROLS;
    if (letter < SOFT_HYPHEN) return letter - HIGH_CONTROLS + 0x7F;
    return letter == SOFT_HYPHEN ? 0xAD : -1;
}

void esp_alphabet_spell(esp_str bytes, esp_buf *out) {
    for (size_t i = 0; i < bytes.len; i++) esp_char_add(out, letter_of((uint8_t)bytes.ptr[i]));
}

bool esp_alphabet_read(esp_str spelling, esp_buf *out) {
    size_t start = out->len;
    for (size_t at = 0; at < spelling.len; at += esp_char_len(spelling.ptr[at])) {
        int byte = byte_of(esp_char_at(spelling, at));
        if (byte < 0) {
            out->len = start;
            return false;
        }
        esp_buf_char(out, (char)byte);
    }
    return true;
}
