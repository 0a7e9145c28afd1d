#include "support/check.h"
#include "support/models.h"

#include <math.h>

typedef struct {
    esp_sequence sequence;
    float *dlogp;
} row;

static esp_pass forward(esp_policy policy, const row *rows, size_t count, esp_pack *pack) {
    esp_workspace *space;
    esp_pass pass;
    assert_ok(esp_workspace_new(test_arena, policy.model->params.dev, &space, &test_err));
    assert_ok(esp_pack_new(test_arena, count, 1000, pack, &test_err));
    for (size_t i = 0; i < count; i++) assert_ok(esp_pack_add(pack, &rows[i].sequence, &test_err));
    assert_ok(esp_pass_forward(test_arena, space, policy, pack, 0.7, true, &pass, &test_err));
    return pass;
}

/* Adds the gradient of the sum of dlogp * logp over the rows, taken as one tree. */
static esp_pass learn(esp_policy policy, const row *rows, size_t count, esp_pack *pack) {
    esp_pass pass = forward(policy, rows, count, pack);
    float *dlogp = test_alloc(pass.count, sizeof *dlogp), *at = dlogp;
    for (size_t i = 0; i < count; at += rows[i++].sequence.scored_count)
        memcpy(at, rows[i].dlogp, rows[i].sequence.scored_count * sizeof *at);
    assert_ok(esp_pass_backward(&pass, dlogp, ESP_NO_MAT, &test_err));
    return pass;
}

static float *take_gradient(const esp_params *params) {
    float *gradient = test_download(params, params->grads);
    ESP_OP(params->dev, zero, params->grads);
    return gradient;
}

static void assert_same_gradient(const float *got, const float *want, int64_t count) {
    double error = 0, size = 0;
    for (int64_t i = 0; i < count; i++) {
        error += pow((double)got[i] - want[i], 2);
        size += pow((double)want[i], 2);
    }
    assert_true(size > 0);
    assert_near(sqrt(error / size), 0, 1e-5);
}

/* Gives the tree's number of nodes. */
static int64_t check_against_flat(esp_policy policy, const row *rows, size_t count) {
    esp_params *both[] = {&policy.model->params, &policy.adapter->params};
    esp_pack tree, alone;
    const float *logp = learn(policy, rows, count, &tree).logp;
    const float *merged[] = {take_gradient(both[0]), take_gradient(both[1])};
    for (size_t i = 0; i < count; logp += rows[i++].sequence.scored_count) {
        esp_pass flat = learn(policy, &rows[i], 1, &alone);
        assert_memory_equal(logp, flat.logp, flat.count * sizeof *logp);
    }
    for (int i = 0; i < 2; i++)
        assert_same_gradient(merged[i], take_gradient(both[i]), both[i]->grads.cols);
    return tree.tree.nodes;
}

/* Each row keeps a random part of an earlier one, and scores a random part of its tokens. */
static void random_rows(esp_rng *rng, row *rows, size_t count) {
    for (size_t i = 0; i < count; i++) {
        const esp_sequence *parent = i ? &rows[esp_rng_below(rng, i)].sequence : NULL;
        size_t len = 2 + esp_rng_below(rng, 70),
               kept = parent ? esp_rng_below(rng, parent->len + 1) : 0;
        int32_t *ids = test_alloc(len, sizeof *ids), *scored = test_alloc(len, sizeof *scored);
        rows[i] = (row){{ids, len, scored}, test_alloc(len, sizeof(float))};
        for (size_t t = 0; t < len; t++) {
            ids[t] = t < kept ? parent->ids[t] : (int32_t)esp_rng_below(rng, TEST_VOCAB);
            if (!t || (t + 1 < len && esp_rng_below(rng, 2))) continue;
            rows[i].dlogp[rows[i].sequence.scored_count] = (float)esp_rng_normal(rng);
            scored[rows[i].sequence.scored_count++] = (int32_t)t;
        }
    }
}

static esp_policy new_policy(esp_device *dev, int family) {
    esp_model *model = test_model(dev, family);
    return (esp_policy){model, test_adapter(model, 2)};
}

TEST(random_trees_have_the_gradient_of_their_flat_sequences) {
    esp_rng rng = esp_rng_seed(5);
    esp_device *dev = test_device(ESP_DEVICE_CPU, 2);
    for (int family = 0; family < TEST_FAMILIES; family++) {
        esp_policy policy = new_policy(dev, family);
        for (size_t count = 2; count <= 12; count += 2) {
            row rows[12];
            random_rows(&rng, rows, count);
            check_against_flat(policy, rows, count);
        }
    }
}

TEST(pitfall_17_forks_repeats_and_leaves) {
    enum { A = 3, B = 5, C = 7, D = 11 };
    const int32_t scored[] = {1, 2};
    const row rows[] = {
        {{(int32_t[]){A, B, C}, 3, scored, 2}, (float[]){1, 1}},
        {{(int32_t[]){A, B, D}, 3, scored, 2}, (float[]){-1.5F, -1.5F}},
        {{(int32_t[]){A, B}, 2, scored, 1}, (float[]){0.25F}},
        {{(int32_t[]){A, B, C}, 3, scored, 2}, (float[]){0.5F, 0.5F}}, /* B's weights sum to 0 */
    };
    for (esp_device_kind kind = 0; kind <= ESP_DEVICE_REFERENCE; kind++)
        assert_int_equal(check_against_flat(new_policy(test_device(kind, 1), 0), rows, 4), 2);
}

TEST(gradients_have_the_same_bits_on_any_number_of_threads) {
    row rows[12];
    esp_pack pack;
    random_rows(&(esp_rng){9}, rows, ESP_COUNT(rows));
    for (int family = 0; family < TEST_FAMILIES; family++) {
        const float *first = NULL;
        for (int threads = 1; threads <= 7; threads += 3) {
            esp_policy policy = new_policy(test_device(ESP_DEVICE_CPU, threads), family);
            learn(policy, rows, ESP_COUNT(rows), &pack);
            const esp_params *params = &policy.model->params;
            const float *gradient = take_gradient(params);
            if (first) assert_memory_equal(gradient, first, params->grads.cols * sizeof *first);
            first = gradient;
        }
    }
}

/* The sum of dlogp * logp, and of probe * hidden as a head's loss would have. */
static double objective(esp_policy policy, const row *r, const float *probe) {
    esp_pack pack;
    esp_pass pass = forward(policy, r, 1, &pack);
    double sum = 0;
    for (size_t i = 0; i < pass.count; i++) sum += (double)r->dlogp[i] * pass.logp[i];
    for (int64_t i = 0; i < pass.hidden.rows * pass.hidden.cols; i++)
        sum += (double)probe[i] * esp_row(pass.hidden, 0)[i];
    return sum;
}

/* Moves each tensor along its own gradient, where the slope must be that gradient's norm. */
static void check_slopes(esp_policy policy, esp_params *params, const row *r, const float *probe) {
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
    const row r = {{(int32_t[]){4, 9, 4, 30, 2, 17}, 6, (int32_t[]){2, 4, 5}, 3},
                   (float[]){1, -2, 0.5F}};
    float probe[3 * 21];
    esp_rng rng = esp_rng_seed(4);
    for (size_t i = 0; i < ESP_COUNT(probe); i++) probe[i] = (float)(0.3 * esp_rng_normal(&rng));
    for (int family = 0; family < TEST_FAMILIES; family++) {
        esp_policy policy = new_policy(test_device(ESP_DEVICE_REFERENCE, 1), family);
        esp_pack pack;
        esp_pass pass = forward(policy, &r, 1, &pack);
        objective((esp_policy){policy.model}, &r, probe); /* another role's pass leaves it intact */
        assert_ok(
            esp_pass_backward(&pass, r.dlogp, esp_matrix(probe, 3, pass.hidden.cols), &test_err));
        check_slopes(policy, &policy.model->params, &r, probe);
        check_slopes(policy, &policy.adapter->params, &r, probe);
    }
}

TEST_MAIN(CASE(random_trees_have_the_gradient_of_their_flat_sequences),
          CASE(pitfall_17_forks_repeats_and_leaves),
          CASE(gradients_have_the_same_bits_on_any_number_of_threads),
          CASE(gradients_of_log_probabilities_and_hidden_states_match_finite_differences))
