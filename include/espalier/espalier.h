/* Espalier: train and run multi-turn language-model agents.
 *
 * The library never exits or prints. A function that can fail returns a status and writes a
 * message, naming the cause and the remedy, into the caller's esp_error. */
#ifndef ESPALIER_H
#define ESPALIER_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Later releases may add values; treat one that you do not know as a failure. */
typedef enum {
    ESP_OK,
    ESP_ERR_INPUT,       /* a file, option or record is wrong or missing */
    ESP_ERR_IO,          /* the disk, the network or a child process failed */
    ESP_ERR_MEMORY,      /* an allocation failed */
    ESP_ERR_UNSUPPORTED, /* the input is valid, but needs something that Espalier lacks */
    ESP_ERR_NUMERIC,     /* a loss, gradient or probability is not finite */
    ESP_ERR_INTERRUPTED, /* the caller asked to stop */
} esp_status;

/* The caller's; written only on failure. */
typedef struct {
    char message[1024];
} esp_error;

/* Borrowed bytes; may contain NUL. */
typedef struct {
    const char *ptr;
    size_t len;
} esp_str;

/* The library's version, such as "0.1.0". */
const char *esp_version(void);

/* An arena owns memory and open objects, and releases them all at once. Every function that takes
 * one leaves its results in it, so nothing has a close function of its own. One thread at a time
 * may use an arena. */
typedef struct esp_arena esp_arena;
esp_arena *esp_arena_new(void);        /* NULL when out of memory */
void esp_arena_free(esp_arena *arena); /* accepts NULL */

#ifdef __cplusplus
}
#endif
#endif
