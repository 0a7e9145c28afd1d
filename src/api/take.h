/* Taking what a caller gives. Its structs may be from an older or a newer header than ours. */
#pragma once

#include "base/str.h"

/* The size of a struct as first released, when `last` was its last member. Later members must
 * start at or after the sizeof that it had then. */
#define API_SIZE_THROUGH(type, last) (offsetof(type, last) + sizeof(((type *)0)->last))

/* Copies `given`, which starts with its size, into the `size` bytes of `out`. Members that it lacks
 * are zero, and those that we lack must be. */
esp_status api_take(void *out, size_t size, size_t least, const void *given, const char *type,
                    esp_error *err);

/* "own:NAME", if that is a good name. */
esp_status api_own_name(esp_arena *arena, const char *name, const char **out, esp_error *err);
