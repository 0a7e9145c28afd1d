/* Python's two kinds of format string, without widths, precisions or conversions. */
#pragma once

#include "text/jinja/builtins.h"

/* format % values, with %s, %d and %%. */
esp_status esp_jinja_format_percent(jinja_run *run, jinja_value format, jinja_value values,
                                    jinja_value *out);
/* format.format(args), with {}, {0}, {name} and doubled braces. */
esp_status esp_jinja_format_braces(jinja_run *run, esp_str format, const jinja_args *args,
                                   jinja_value *out);
