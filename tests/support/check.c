#include "support/check.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

esp_arena *test_arena;
esp_error test_err;
static char folder[512];

int test_setup(void **state) {
    (void)state;
    const char *root = getenv("TMPDIR");
    snprintf(folder, sizeof folder, "%s/espalier-test-XXXXXX", root ? root : "/tmp");
    test_arena = esp_arena_new();
    return test_arena && mkdtemp(folder) ? 0 : -1;
}

int test_teardown(void **state) {
    (void)state;
    esp_arena_free(test_arena);
    return esp_remove(folder, &test_err) == ESP_OK ? 0 : -1;
}

void test_fail(const char *file, int line, const char *format, ...) {
    char text[4096];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    print_error("%s\n", text);
    _fail(file, line);
    abort();
}

void check_fails(esp_status got, esp_status want, const char *words, const char *file, int line) {
    if (got != want || !strstr(test_err.message, words))
        test_fail(file, line, "wanted status %d with \"%s\", got %d with \"%s\"", want, words, got,
                  got ? test_err.message : "");
}

void check_near(double got, double want, double tolerance, const char *file, int line) {
    if (!(fabs(got - want) <= tolerance))
        test_fail(file, line, "%.9g is not within %g of %.9g", got, tolerance, want);
}

void check_str(esp_str got, esp_str want, const char *file, int line) {
    if (!esp_str_equal(got, want))
        test_fail(file, line, "got  \"%.*s\"\nwant \"%.*s\"", ESP_STR_ARG(got), ESP_STR_ARG(want));
}

void *test_alloc(size_t count, size_t size) {
    void *items = esp_arena_alloc(test_arena, count, size);
    if (!items) FAIL("out of memory");
    return items;
}

const char *test_path(const char *name) {
    const char *path = esp_path(test_arena, folder, name);
    if (!path) FAIL("out of memory");
    return path;
}

const char *test_file(const char *name, const char *content) {
    const char *path = test_path(name);
    assert_ok(esp_file_write(path, esp_cstr(content), &test_err));
    return path;
}

const char *test_data(const char *name) {
    const char *path = esp_path(test_arena, TEST_SOURCE_DIR "/../shared/data", name);
    if (!path) FAIL("out of memory");
    if (esp_exists(path)) return path;
    if (getenv("CI")) FAIL("%s is missing, and CI may not skip", path);
    print_message("skipped: this case needs the outside data set %s\n", path);
    skip();
    return NULL;
}
