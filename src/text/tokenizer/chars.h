/* Characters of text that is known to be UTF-8, and the alphabet of byte-level tokenizers. */
#pragma once

#include "base/str.h"

static inline size_t esp_char_len(char first_byte) {
    uint8_t byte = (uint8_t)first_byte;
    return byte < 0x80 ? 1 : byte < 0xE0 ? 2 : byte < 0xF0 ? 3 : 4;
}

/* Where the character that ends at `end` begins. */
static inline size_t esp_char_before(esp_str text, size_t end) {
    size_t at = end - 1;
    while (((uint8_t)text.ptr[at] & 0xC0) == 0x80) at--;
    return at;
}

int32_t esp_char_at(esp_str text, size_t at);
void esp_char_add(esp_buf *out, int32_t code);
/* \s and \w, as the reference's added tokens understand them. */
bool esp_char_is_space(int32_t code);
bool esp_char_is_word(int32_t code);

/* Byte-level tokens are spelled with a visible character for each byte, such as "Ġ" for a space. */
void esp_alphabet_spell(esp_str bytes, esp_buf *out);
/* The reverse. If a character is not of the alphabet, appends nothing and gives false. */
bool esp_alphabet_read(esp_str spelling, esp_buf *out);
