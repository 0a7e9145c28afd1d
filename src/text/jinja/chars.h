/* Strings as Python sees them: sequences of characters. A byte that is not UTF-8 passes through
 * every operation. A quote mark is never stripped, and is counted and sliced as part of the
 * character before it, so that positions are those of the unquoted text. */
#pragma once

#include "text/jinja/run.h"

enum { JINJA_NOT_UTF8 = -1 };

/* Reads the code point at *at, or one byte that is JINJA_NOT_UTF8, and moves past it. */
int32_t esp_jinja_decode(esp_str s, size_t *at);
/* The same for the one that ends at *at, moving to its start. */
int32_t esp_jinja_decode_back(esp_str s, size_t *at);
/* The bytes of a code point, kept in `storage`. */
esp_str esp_jinja_encode(int32_t code, char storage[4]);

/* Where the character that starts at `at` ends, its quote marks included. */
size_t esp_jinja_char_end(esp_str s, size_t at);
size_t esp_jinja_char_count(esp_str s);
/* Where character `index` starts; the length if there is none. */
size_t esp_jinja_char_offset(esp_str s, size_t index);

bool esp_jinja_is_space(int32_t code);
bool esp_jinja_is_printable(int32_t code);

typedef enum { JINJA_LEFT = 1, JINJA_RIGHT = 2, JINJA_BOTH = 3 } jinja_side;
/* Drops the characters in `set` from the ends, or white space if `set` is NULL. */
esp_str esp_jinja_strip(esp_str s, const esp_str *set, jinja_side side);

/* Takes the first line off `rest`, as str.splitlines would. */
esp_str esp_jinja_take_line(esp_str *rest, bool keep_end);

typedef enum {
    JINJA_LOWER,
    JINJA_UPPER,
    JINJA_CAPITALIZE,
    JINJA_TITLE,       /* str.title: a word is a run of letters */
    JINJA_TITLE_WORDS, /* the filter: a word follows a space, a hyphen or an opening bracket */
} jinja_case;
esp_status esp_jinja_write_case(jinja_run *run, esp_buf *b, esp_str s, jinja_case wanted);
