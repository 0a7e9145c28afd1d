/* What every C test includes: cmocka, a fresh arena and folder for each case, and assertions. */
#pragma once

#include "base/file.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

extern esp_arena *test_arena; /* cleared after each case */
extern esp_error test_err;

int test_setup(void **state);
int test_teardown(void **state);

#define TEST(name) static void name(void **state __attribute__((unused)))
#define CASE(name) cmocka_unit_test_setup_teardown(name, test_setup, test_teardown)
#define TEST_MAIN(...)                                                                             \
    int main(void) {                                                                               \
        const struct CMUnitTest cases[] = {__VA_ARGS__};                                           \
        return cmocka_run_group_tests(cases, NULL, NULL);                                          \
    }

/* Fails the case. Unlike cmocka's own, analysers know that it does not return. */
_Noreturn void test_fail(const char *file, int line, const char *format, ...) ESP_PRINTF(3, 4);
#define FAIL(...) test_fail(__FILE__, __LINE__, __VA_ARGS__)

/* `call` must pass &test_err. */
#define assert_ok(call) ((call) == ESP_OK ? (void)0 : FAIL("%s: %s", #call, test_err.message))
#define assert_fails(call, status, words) check_fails(call, status, words, __FILE__, __LINE__)
/* Absolute tolerance. NaN never passes, as it does in cmocka's assert_float_equal. */
#define assert_near(got, want, tolerance) check_near(got, want, tolerance, __FILE__, __LINE__)
#define assert_str(got, want) check_str(got, esp_cstr(want), __FILE__, __LINE__)

void check_fails(esp_status got, esp_status want, const char *words, const char *file, int line);
void check_near(double got, double want, double tolerance, const char *file, int line);
void check_str(esp_str got, esp_str want, const char *file, int line);

/* Zeroed memory from test_arena. */
void *test_alloc(size_t count, size_t size);
/* A path in this case's temporary folder; test_file also writes it. */
const char *test_path(const char *name);
const char *test_file(const char *name, const char *content);
/* A path under ../shared/data. If it is missing the case is skipped, or fails when CI is set. */
const char *test_data(const char *name);
