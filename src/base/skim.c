#include "base/skim.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

static bool is_space(char c) { return c == ' ' || c == '\t' || c == '\r' || c == '\n'; }

/* The next character that is no white space, or NUL at the end. */
static char peek(esp_skim *s) {
    while (s->at < s->text.len && is_space(s->text.ptr[s->at])) s->at++;
    if (s->at == s->text.len) return '\0';
    return s->text.ptr[s->at];
}

static bool take(esp_skim *s, char c) {
    const bool is_next = peek(s) == c;
    s->at += is_next;
    return is_next;
}

/* The closing quote of the string that opens at `p`; NULL if there is none. */
static const char *close_of(const char *p, const char *end) {
    while ((p = memchr(p + 1, '"', (size_t)(end - p - 1)))) {
        const char *slashes = p;
        while (slashes[-1] == '\\') slashes--;
        if ((p - slashes) % 2 == 0) break;
    }
    return p;
}

/* A value inside an object or an array always has something after it. */
static bool take_value(esp_skim *s, esp_str *out) {
    if (!peek(s)) return false;
    const char *start = s->text.ptr + s->at, *end = s->text.ptr + s->text.len, *p = start;
    for (size_t depth = 0; p < end; p++) {
        const bool closes = *p == '}' || *p == ']';
        if (!depth && (closes || *p == ',' || *p == ':' || is_space(*p))) break;
        if (*p == '"' && !(p = close_of(p, end))) return false;
        depth += (size_t)(*p == '{' || *p == '[') - closes;
    }
    *out = (esp_str){start, (size_t)(p - start)};
    s->at += out->len;
    return out->len && p < end;
}

bool esp_skim_next(esp_skim *s) {
    const bool first = !s->at;
    if (first) s->text = esp_str_trim(s->text);
    const bool is_object = s->text.len && *s->text.ptr == '{';
    if (first && !take(s, is_object ? '{' : '[')) return false;
    if (take(s, is_object ? '}' : ']')) {
        s->whole = s->at == s->text.len;
        return false;
    }
    if (!first && !take(s, ',')) return false;
    if (is_object) {
        if (peek(s) != '"' || !take_value(s, &s->key) || !take(s, ':')) return false;
        s->key = esp_str_slice(s->key, 1, s->key.len - 1);
    }
    return take_value(s, &s->value);
}

double esp_skim_number(const esp_skim *s) {
    if (esp_str_equal(s->value, ESP_STR("true"))) return 1;
    if (esp_str_equal(s->value, ESP_STR("false"))) return 0;
    char *end;
    const double number = strtod(s->value.ptr, &end); /* which the next mark stops */
    return end == s->value.ptr + s->value.len ? number : NAN;
}

/* A mapped file that a resumed run cut back would end this process, so it is read. */
esp_status esp_lines_visit(const char *path, esp_line_fn *visit, void *context, esp_error *err) {
    FILE *file = fopen(path, "re");
    if (!file) return esp_fail_errno(err, "read", path);
    esp_status status = ESP_OK;
    char *bytes = NULL;
    size_t room = 0, number = 0;
    /* Going on after the end would take the rest of a line that was being written for a new one. */
    for (ssize_t len; !status && !feof(file) && (len = getline(&bytes, &room, file)) >= 0;) {
        const esp_str line = esp_str_trim((esp_str){bytes, (size_t)len});
        number++;
        if (line.len) status = visit(context, line, number, err);
    }
    if (!status && !feof(file)) status = esp_fail_errno(err, "read", path);
    free(bytes);
    fclose(file);
    return status;
}
