#include "base/monitor.h"

#include <stdarg.h>
#include <stdio.h>
#include <time.h>

static ESP_PRINTF(3, 0) void say(const esp_monitor *monitor, bool warning, const char *format,
                                 va_list args) {
    if (!monitor || !monitor->note) return;
    char text[2048];
    vsnprintf(text, sizeof text, format, args);
    monitor->note(monitor->context, warning, text);
}

void esp_note(const esp_monitor *monitor, const char *format, ...) {
    va_list args;
    va_start(args, format);
    say(monitor, false, format, args);
    va_end(args);
}

void esp_warn(const esp_monitor *monitor, const char *format, ...) {
    va_list args;
    va_start(args, format);
    say(monitor, true, format, args);
    va_end(args);
}

void esp_report(const esp_monitor *monitor, esp_progress progress) {
    if (monitor && monitor->progress) monitor->progress(monitor->context, &progress);
}

esp_status esp_check_stop(const esp_monitor *monitor, esp_error *err) {
    if (monitor && monitor->stop && atomic_load(monitor->stop))
        return esp_fail(err, ESP_ERR_INTERRUPTED, "interrupted");
    return ESP_OK;
}

esp_status esp_pause(const esp_monitor *monitor, double seconds, esp_error *err) {
    for (double end = esp_now() + seconds;;) {
        ESP_TRY(esp_check_stop(monitor, err));
        double left = end - esp_now();
        if (left <= 0) return ESP_OK;
        nanosleep(&(struct timespec){.tv_nsec = (long)(1e9 * ESP_MIN(left, 0.05))}, NULL);
    }
}

double esp_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}
