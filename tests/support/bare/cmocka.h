/* As much of cmocka as the operation tests use, for a cross compiler that has only the C library.
 * The first failure ends the program. */
#pragma once

#include <stdio.h>
#include <stdlib.h>

struct CMUnitTest {
    const char *name;
    void (*run)(void **state);
    int (*setup)(void **state), (*teardown)(void **state);
};

#define print_message printf
#define print_error printf
#define _fail(file, line) (printf("failed at %s:%d\n", file, line), exit(1))
#define skip() _fail(__FILE__, __LINE__)
#define assert_true(claim) ((claim) ? (void)0 : _fail(__FILE__, __LINE__))
#define assert_int_equal(got, want) assert_true((long long)(got) == (long long)(want))
#define cmocka_unit_test_setup_teardown(run, setup, teardown)                                      \
    { #run, run, setup, teardown }
#define cmocka_run_group_tests(cases, setup, teardown)                                             \
    run_cases(cases, sizeof(cases) / sizeof *(cases))

static inline int run_cases(const struct CMUnitTest *cases, size_t count) {
    for (const struct CMUnitTest *c = cases; c < cases + count; c++) {
        assert_true(c->setup(NULL) == 0);
        c->run(NULL);
        assert_true(c->teardown(NULL) == 0);
        printf("passed: %s\n", c->name);
    }
    return 0;
}
