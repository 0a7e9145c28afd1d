/* Values as text, the way Python writes them. */
#pragma once

#include "text/jinja/value.h"

/* str(v), appended to `b` or as a value. A string stays as it is. */
esp_status esp_jinja_print(jinja_run *run, esp_buf *b, jinja_value v);
esp_status esp_jinja_to_string(jinja_run *run, jinja_value v, jinja_value *out);
/* str(v) as markup: escaped for HTML, unless it is markup already. */
esp_status esp_jinja_escape(jinja_run *run, jinja_value v, jinja_value *out);

typedef struct {
    bool ascii, sort_keys, indented;
    esp_str indent, comma, colon;
} jinja_json_style;

/* json.dumps(v). */
esp_status esp_jinja_print_json(jinja_run *run, esp_buf *b, jinja_value v,
                                const jinja_json_style *style);
