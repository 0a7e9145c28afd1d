/* A shell's completion, made from the tables. */
#pragma once

#include "base/str.h"

/* Lists what the last of a command line's words may become, a line each. It may be empty, and the
 * program's name is not among them. */
esp_status cli_complete(esp_arena *arena, int count, char *const *words, esp_buf *out,
                        esp_error *err);
