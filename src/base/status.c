#include "base/status.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

const char *esp_version(void) { return ESP_VERSION; }

void esp_error_set(esp_error *err, const char *format, ...) {
    esp_error fresh; /* the arguments may quote the old message */
    va_list args;
    va_start(args, format);
    vsnprintf(fresh.message, sizeof fresh.message, format, args);
    va_end(args);
    *err = fresh;
}

void esp_error_prefix(esp_error *err, const char *format, ...) {
    esp_error place;
    va_list args;
    va_start(args, format);
    vsnprintf(place.message, sizeof place.message, format, args);
    va_end(args);
    esp_error_set(err, "%s: %s", place.message, err->message);
}

void esp_error_errno(esp_error *err, const char *verb, const char *path) {
    int code = errno;
    const char *remedy = "";
    if (code == ENOENT || code == ENOTDIR) remedy = "; check the path";
    if (code == EISDIR) remedy = "; name a file";
    if (code == EACCES || code == EROFS) remedy = "; check the permissions or use another path";
    if (code == ENOSPC || code == EDQUOT) remedy = "; free some disk space and try again";
    esp_error_set(err, "cannot %s %s: %s%s", verb, path, strerror(code), remedy);
    errno = code;
}

bool esp_errno_blames_input(void) {
    return errno == ENOENT || errno == ENOTDIR || errno == EISDIR || errno == EACCES ||
           errno == ENAMETOOLONG || errno == ELOOP;
}
