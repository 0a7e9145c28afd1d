/* Numbers as people write them in answers: signs, thousands commas, decimals and exponents.
 * They are compared as decimals, so no two different ones round to the same value. */
#pragma once

#include "base/str.h"

typedef struct {
    bool negative;
    esp_str digits;   /* from the first non-zero digit to the last, with any "," and "." between */
    int64_t exponent; /* the power of ten of the last of those digits */
} esp_number;

/* Whether all of `text`, but for white space around it, is one number. */
bool esp_number_parse(esp_str text, esp_number *out);
/* Finds the last number in `text`. The hyphen of "3-5" or "B-52" is no sign. */
bool esp_number_find_last(esp_str text, esp_number *out);
bool esp_number_equal(esp_number a, esp_number b);
