/* Finding Python in what a model wrote, by its text alone: it need not parse. */
#pragma once

#include "base/str.h"

/* The first function of that name: its `def` line and its body, however far it is indented. It has
 * no `ptr` if there is none. */
esp_str esp_source_function(esp_str text, esp_str name);
/* A function's `def`, up to and with its colon. */
esp_str esp_source_signature(esp_str function);
/* Appends its parameters' names, as a call would pass them on. */
void esp_source_put_arguments(esp_str signature, esp_buf *out);
/* Whether it has a `return` with a value. */
bool esp_source_returns(esp_str function);

/* Completes the parts of a coordinator's reply that its tags gave, if any: by label lines, a JSON
 * object, the first two fenced blocks, or the functions' names. The first way that finds both wins;
 * else each part is the first that any found. */
esp_status esp_source_split(esp_str reply, esp_str main_name, esp_arena *arena, esp_str parts[2],
                            esp_error *err);
