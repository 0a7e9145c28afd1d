/* PCRE2's regular expressions, on UTF-8 and with Unicode's classes. */
#pragma once

#include "base/str.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

/* The arena owns it. `flags` are further ones of PCRE2's. */
esp_status esp_regex_compile(esp_arena *arena, esp_str source, uint32_t flags, pcre2_code **out,
                             esp_error *err);
