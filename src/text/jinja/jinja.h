/* The subset of Jinja that chat templates use, set up as transformers sets it up. */
#pragma once

#include "text/jinja/value.h"

enum { JINJA_MAX_SOURCE = 1 << 20 };

/* Immutable once parsed, so threads may share it. */
typedef struct jinja_program jinja_program;

/* `origin` names the template in messages, and must last as long as the program. */
esp_status esp_jinja_parse(esp_arena *arena, const char *origin, esp_str source,
                           const jinja_program **out, esp_error *err);

/* `run` starts as zeros but for its arena and error. The result ends with an uncounted NUL. */
esp_status esp_jinja_render(jinja_run *run, const jinja_program *program,
                            const jinja_dict *variables, esp_str *out);
