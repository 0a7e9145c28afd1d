#include "base/rng.h"
#include "support/check.h"

#include <math.h>
#include <stdlib.h>

enum { DRAWS = 100000 };

TEST(the_stream_is_splitmix64) {
    esp_rng rng = {0};
    assert_int_equal(esp_rng_next(&rng), 0xE220A8397B1DCDAFU);
    assert_int_equal(esp_rng_next(&rng), 0x6E789E6AA1B965F4U);
    assert_int_equal(esp_rng_next(&rng), 0x06C45D188009454FU);
}

static int compare(const void *a, const void *b) { return memcmp(a, b, sizeof(uint64_t)); }

TEST(derived_streams_do_not_overlap) {
    size_t count = 0, side = 16;
    uint64_t *draws = test_alloc(side * side * side * side, sizeof *draws);
    for (size_t i = 0; i < side * side * side; i++) {
        esp_rng step = esp_rng_fork(esp_rng_seed(i % side), i / side % side);
        esp_rng task = esp_rng_fork(step, i / side / side);
        for (size_t j = 0; j < side; j++) draws[count++] = esp_rng_next(&task);
    }
    qsort(draws, count, sizeof *draws, compare);
    for (size_t i = 1; i < count; i++) assert_int_not_equal(draws[i - 1], draws[i]);
    esp_rng root = esp_rng_seed(0);
    assert_int_not_equal(esp_rng_named(root, "ab").state, esp_rng_named(root, "ba").state);
}

/* Tolerances are five standard errors. */
TEST(draws_have_their_distributions) {
    esp_rng rng = esp_rng_seed(1);
    double uniform = 0, normal = 0, squares = 0, thirds[3] = {0};
    for (int i = 0; i < DRAWS; i++) {
        double u = esp_rng_uniform(&rng), z = esp_rng_normal(&rng);
        assert_true(u >= 0 && u < 1);
        uniform += u / DRAWS;
        normal += z / DRAWS;
        squares += z * z / DRAWS;
        thirds[esp_rng_below(&rng, 3)] += 1.0 / DRAWS;
    }
    assert_near(uniform, 0.5, 5 * sqrt(1.0 / 12 / DRAWS));
    assert_near(normal, 0, 5 * sqrt(1.0 / DRAWS));
    assert_near(squares, 1, 5 * sqrt(2.0 / DRAWS));
    for (int i = 0; i < 3; i++) assert_near(thirds[i], 1.0 / 3, 5 * sqrt(2.0 / 9 / DRAWS));
}

TEST(a_permutation_visits_each_index_once) {
    static const uint64_t counts[] = {1, 2, 3, 16, 17, 255, 256, 257, 5000};
    for (size_t i = 0; i < ESP_COUNT(counts); i++) {
        bool *seen = test_alloc(counts[i], sizeof *seen);
        for (uint64_t index = 0; index < counts[i]; index++) {
            uint64_t place = esp_rng_permute(esp_rng_seed(i), index, counts[i]);
            assert_true(place < counts[i] && !seen[place]);
            seen[place] = true;
        }
    }
    assert_int_not_equal(esp_rng_permute(esp_rng_seed(0), 5, UINT64_MAX), 5);
}

TEST(every_order_of_three_is_equally_likely) {
    double shares[3][3] = {{0}};
    for (uint64_t seed = 0; seed < DRAWS; seed++) {
        esp_rng rng = esp_rng_seed(seed);
        shares[esp_rng_permute(rng, 0, 3)][esp_rng_permute(rng, 1, 3)] += 1.0 / DRAWS;
    }
    for (int i = 0; i < 3; i++)
        for (int j = 0; j < 3; j++)
            assert_near(shares[i][j], i == j ? 0 : 1.0 / 6, 5 * sqrt(5.0 / 36 / DRAWS));
}

TEST_MAIN(CASE(the_stream_is_splitmix64), CASE(derived_streams_do_not_overlap),
          CASE(draws_have_their_distributions), CASE(a_permutation_visits_each_index_once),
          CASE(every_order_of_three_is_equally_likely))
