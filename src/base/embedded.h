/* A text file that the build puts in the library (scripts/embed.cmake). */
#pragma once

/* A table of these ends with a NULL path. */
typedef struct {
    const char *path, *text;
} esp_embedded;
