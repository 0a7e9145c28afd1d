/* Failing with a message. */
#pragma once

#include <espalier/espalier.h>
#include <stdbool.h>

#define ESP_PRINTF(f, first) __attribute__((format(printf, f, first)))
#define ESP_COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define ESP_MIN(a, b) ((a) < (b) ? (a) : (b))
#define ESP_MAX(a, b) ((a) > (b) ? (a) : (b))

/* Returns the status of `call` from the enclosing function unless it is ESP_OK. */
#define ESP_TRY(call)                                                                              \
    do {                                                                                           \
        esp_status tried_ = (call);                                                                \
        if (tried_ != ESP_OK) return tried_;                                                       \
    } while (0)

void esp_error_set(esp_error *err, const char *format, ...) ESP_PRINTF(2, 3);
void esp_error_prefix(esp_error *err, const char *format, ...) ESP_PRINTF(2, 3);
void esp_error_errno(esp_error *err, const char *verb, const char *path);
bool esp_errno_blames_input(void);

/* Writes the message and yields `status`. A macro, so that analysers see which status it is. */
#define esp_fail(err, status, ...) (esp_error_set(err, __VA_ARGS__), (status))
#define esp_no_memory(err)                                                                         \
    esp_fail(err, ESP_ERR_MEMORY, "out of memory; close other programs or make the job smaller")
/* "cannot VERB PATH: reason", from errno. A path that is missing or forbidden is bad input. */
#define esp_fail_errno(err, verb, path)                                                            \
    (esp_error_errno(err, verb, path), esp_errno_blames_input() ? ESP_ERR_INPUT : ESP_ERR_IO)

/* ESP_TRY that puts "PLACE: " before the message, PLACE being a format and its arguments. */
#define ESP_TRY_AT(call, err, ...)                                                                 \
    do {                                                                                           \
        esp_status tried_ = (call);                                                                \
        if (tried_ != ESP_OK) {                                                                    \
            esp_error_prefix(err, __VA_ARGS__);                                                    \
            return tried_;                                                                         \
        }                                                                                          \
    } while (0)
