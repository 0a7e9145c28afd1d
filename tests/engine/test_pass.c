#include "support/check.h"
#include "support/trees.h"

#include <math.h>

/* Gives the tree's number of nodes. */
static int64_t check_against_flat(esp_policy policy, const test_row *rows, size_t count) {
    esp_params *both[] = {&policy.model->params, &policy.adapter->params};
    esp_pack tree, alone;
    const float *logp = test_learn(policy, rows, count, &tree).logp;
    const float *merged[] = {test_take_gradient(both[0]), test_take_gradient(both[1])};
    for (size_t i = 0; i < count; logp += rows[i++].sequence.scored_count) {
        esp_pass flat = test_learn(policy, &rows[i], 1, &alone);
        assert_memory_equal(logp, flat.logp, flat.count * sizeof *logp);
    }
    for (int i = 0; i < 2; i++)
        assert_near(test_distance(merged[i], test_take_gradient(both[i]), both[i]->grads.cols), 0,
                    1e-5);
    return tree.tree.nodes;
}

TEST(random_trees_have_the_gradient_of_their_flat_sequences) {
    esp_rng rng = esp_rng_seed(5);
    esp_device *dev = test_device(ESP_DEVICE_CPU, 2);
    for (int family = 0; family < TEST_FAMILIES; family++) {
        esp_policy policy = test_policy(dev, family);
        for (size_t count = 2; count <= 12; count += 2) {
            test_row rows[12];
            test_random_rows(&rng, rows, count);
            check_against_flat(policy, rows, count);
        }
    }
}

TEST(pitfall_17_forks_repeats_and_leaves) {
    enum { A = 3, B = 5, C = 7, D = 11 };
    const int32_t scored[] = {1, 2};
    const test_row rows[] = {
        {{(int32_t[]){A, B, C}, 3, scored, 2}, (float[]){1, 1}},
        {{(int32_t[]){A, B, D}, 3, scored, 2}, (float[]){-1.5F, -1.5F}},
        {{(int32_t[]){A, B}, 2, scored, 1}, (float[]){0.25F}},
        {{(int32_t[]){A, B, C}, 3, scored, 2}, (float[]){0.5F, 0.5F}}, /* B's weights sum to 0 */
    };
    for (esp_device_kind kind = 0; kind <= ESP_DEVICE_REFERENCE; kind++)
        assert_int_equal(check_against_flat(test_policy(test_device(kind, 1), 0), rows, 4), 2);
}

TEST(gradients_have_the_same_bits_on_any_number_of_threads) {
    test_row rows[12];
    esp_pack pack;
    test_random_rows(&(esp_rng){9}, rows, ESP_COUNT(rows));
    for (int family = 0; family < TEST_FAMILIES; family++) {
        const float *first = NULL;
        for (int threads = 1; threads <= 7; threads += 3) {
            esp_policy policy = test_policy(test_device(ESP_DEVICE_CPU, threads), family);
            test_learn(policy, rows, ESP_COUNT(rows), &pack);
            const esp_params *params = &policy.model->params;
            const float *gradient = test_take_gradient(params);
            if (first) assert_memory_equal(gradient, first, params->grads.cols * sizeof *first);
            first = gradient;
        }
    }
}

/* The sum of dlogp * logp, and of probe * hidden as a head's loss would have. */
static double objective(esp_policy policy, const test_row *r, const float *probe) {
    esp_pack pack;
    esp_pass pass = test_forward(policy, r, 1, &pack);
    double sum = 0;
    for (size_t i = 0; i < pass.count; i++) sum += (double)r->dlogp[i] * pass.logp[i];
    for (int64_t i = 0; i < pass.hidden.rows * pass.hidden.cols; i++)
        sum += (double)probe[i] * esp_row(pass.hidden, 0)[i];
    return sum;
}

/* Moves each tensor along its own gradient, where the slope must be that gradient's norm. */
static void check_slopes(esp_policy policy, esp_params *params, const test_row *r,
                         const float *probe) {
    for (size_t i = 0; i < params->list.len; i++) {
        const esp_param *p = params->list.items[i];
        const int64_t count = p->value.rows * p->value.cols;
        const double norm =
            sqrt(ESP_OP(params->dev, sum_squares, esp_matrix(p->grad.data, 1, count)));
        const double step = 2e-3, moves[] = {step, -2 * step, step};
        double at[3];
        for (int m = 0; m < 3; m++) {
            for (int64_t k = 0; norm > 1e-4 && k < count; k++)
                esp_row(p->value, 0)[k] += (float)(moves[m] * esp_row(p->grad, 0)[k] / norm);
            esp_params_refresh(params);
            at[m] = m < 2 ? objective(policy, r, probe) : 0;
        }
        assert_true(norm > 1e-4);
        assert_near((at[0] - at[1]) / (2 * step), norm, 3e-3 * (1 + norm));
    }
}

TEST(gradients_of_log_probabilities_and_hidden_states_match_finite_differences) {
    const test_row r = {{(int32_t[]){4, 9, 4, 30, 2, 17}, 6, (int32_t[]){2, 4, 5}, 3},
                        (float[]){1, -2, 0.5F}};
    float probe[3 * 21];
    esp_rng rng = esp_rng_seed(4);
    for (size_t i = 0; i < ESP_COUNT(probe); i++) probe[i] = (float)(0.3 * esp_rng_normal(&rng));
    for (int family = 0; family < TEST_FAMILIES; family++) {
        esp_policy policy = test_policy(test_device(ESP_DEVICE_REFERENCE, 1), family);
        esp_pack pack;
        esp_pass pass = test_forward(policy, &r, 1, &pack);
        objective((esp_policy){policy.model}, &r, probe); /* another role's pass leaves it intact */
        assert_ok(
            esp_pass_backward(&pass, r.dlogp, esp_matrix(probe, 3, pass.hidden.cols), &test_err));
        check_slopes(policy, &policy.model->params, &r, probe);
        check_slopes(policy, &policy.adapter->params, &r, probe);
    }
}

TEST(a_critics_gradients_match_finite_differences) {
    const test_row r = {{(int32_t[]){4, 9, 4, 30, 2, 17}, 6, (int32_t[]){2, 4, 5}, 3},
                        (float[]){1, -2, 0.5F}};
    const float no_probe[3 * 21] = {0};
    for (int family = 0; family < TEST_FAMILIES; family++) {
        esp_policy critic = test_policy(test_device(ESP_DEVICE_REFERENCE, 1), family);
        esp_pack pack;
        critic.head = test_head(critic.model);
        test_learn(critic, &r, 1, &pack);
        check_slopes(critic, &critic.head->params, &r, no_probe);
        check_slopes(critic, &critic.adapter->params, &r, no_probe);
    }
}

TEST_MAIN(CASE(a_critics_gradients_match_finite_differences),
          CASE(random_trees_have_the_gradient_of_their_flat_sequences),
          CASE(pitfall_17_forks_repeats_and_leaves),
          CASE(gradients_have_the_same_bits_on_any_number_of_threads),
          CASE(gradients_of_log_probabilities_and_hidden_states_match_finite_differences))
