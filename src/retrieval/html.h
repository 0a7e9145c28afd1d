/* The readable text of a web page. */
#pragma once

#include "retrieval/backend.h"

/* `charset` is what a server said of the encoding, or NULL. Bytes that are no text in the page's
 * encoding give ESP_ERR_INPUT, with a message that can follow "skipped NAME: ". */
esp_status esp_html_read(esp_arena *arena, esp_str bytes, const char *charset, esp_document *out,
                         esp_error *err);
