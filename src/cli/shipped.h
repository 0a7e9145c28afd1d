/* The recipes that come with the program. They are found from its own place, which may change. */
#pragma once

#include "base/file.h"

/* Their names, such as "demo"; none if the program was taken away from them. */
esp_status cli_shipped_list(esp_arena *arena, esp_names *out, esp_error *err);
/* The file of the one that `word` names. *out is NULL if the word is a path instead. */
esp_status cli_shipped_find(esp_arena *arena, const char *word, const char **out, esp_error *err);
