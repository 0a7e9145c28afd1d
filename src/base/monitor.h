/* How long work reports progress and learns that it should stop. Every function here accepts a
 * NULL monitor and may be called from any thread. */
#pragma once

#include "base/status.h"

#include <stdatomic.h>

typedef struct {
    const char *label;   /* what is being done: "train", "model.safetensors" */
    const char *unit;    /* what is counted: "steps", "episodes", "bytes" */
    int64_t done, total; /* total is 0 when unknown; done == total ends the bar */
    const char *detail;  /* optional */
} esp_progress;

typedef struct {
    void *context;
    void (*note)(void *context, bool warning, const char *text);   /* optional */
    void (*progress)(void *context, const esp_progress *progress); /* optional */
    const atomic_bool *stop; /* optional; a signal handler may set it */
} esp_monitor;

void esp_note(const esp_monitor *monitor, const char *format, ...) ESP_PRINTF(2, 3);
void esp_warn(const esp_monitor *monitor, const char *format, ...) ESP_PRINTF(2, 3);
void esp_report(const esp_monitor *monitor, esp_progress progress);
/* ESP_ERR_INTERRUPTED once a stop was asked for. */
esp_status esp_check_stop(const esp_monitor *monitor, esp_error *err);
/* Sleeps, but wakes and fails soon after a stop is asked for. */
esp_status esp_pause(const esp_monitor *monitor, double seconds, esp_error *err);

/* Seconds on a clock that never goes back. */
double esp_now(void);
