/* Turning a page's bytes into UTF-8. */
#pragma once

#include "base/str.h"

typedef struct {
    const char *declared; /* by a server; optional */
    bool is_html;         /* so a <meta> tag may name the encoding */
    /* As a browser does: replace stray bytes, and take undeclared text that is not UTF-8 for
     * windows-1252. Otherwise both fail. */
    bool forgives;
} esp_charset_rule;

/* A byte order mark decides, then the server, then a <meta> tag; the default is UTF-8. A name that
 * is not known counts as none. Bad bytes give ESP_ERR_INPUT. */
esp_status esp_charset_decode(esp_arena *arena, esp_str bytes, esp_charset_rule rule, esp_str *out,
                              esp_error *err);

enum { ESP_CHARSET_NAME = 40 };
/* Copies out the name in "text/html; charset=NAME" or in a <meta> tag; false if there is none. */
bool esp_charset_named_in(esp_str text, char name[ESP_CHARSET_NAME]);

/* The character that windows-1252 gives to a code from 128 to 159; any other code is itself. */
int32_t esp_windows_1252(int32_t code);
void esp_buf_add_code_point(esp_buf *out, int32_t code);
