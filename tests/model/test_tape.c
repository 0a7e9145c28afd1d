#include "model/mlp.h"
#include "support/check.h"
#include "support/devices.h"
#include "support/slopes.h"

typedef struct {
    esp_params params;
    esp_param *table;
    esp_mlp mlp;
    esp_tape *tape;
    float share; /* of the throttle */
} network;

static network *new_network(esp_device_kind kind) {
    network *n = test_alloc(1, sizeof *n);
    *n = (network){{test_arena, test_device(kind, 2), .trainable = true}, .share = 1};
    assert_ok(esp_params_declare(&n->params, "table", 11, 7, &n->table, &test_err));
    assert_ok(esp_mlp_declare(&n->params, "mlp", (int64_t[]){12, 19, 7}, 2, &n->mlp, &test_err));
    n->mlp.activation = ESP_SILU;
    assert_ok(esp_params_allocate(&n->params, &test_err));
    assert_ok(esp_param_fill(&n->params, n->table, ESP_FILL_NORMAL, 1, esp_rng_seed(1), &test_err));
    assert_ok(esp_mlp_fill(&n->mlp, esp_rng_seed(2), &test_err));
    assert_ok(esp_tape_new(test_arena, n->params.dev, &n->tape, &test_err));
    return n;
}

static double weigh(esp_tape *t, esp_var x) {
    const esp_view v = esp_tape_view(t, x);
    double loss = 0;
    for (int64_t i = 0; i < v.rows * v.cols; i++)
        loss += (v.grad[i] = sinf((float)i + 1)) * v.value[i];
    return loss;
}

/* Every operation, with results that are used twice, repeated rows and an empty bag. */
static double whole_graph(void *context) {
    const network *n = context;
    esp_tape *t = n->tape;
    esp_tape_begin(t, true);
    const esp_var bags =
        esp_tape_throttle(t,
                          esp_tape_lookup(t, n->table, (int32_t[]){3, 3, 10, 0, 5, 3},
                                          (int32_t[]){0, 0, 0, 2, 3, 3}, 6, 4),
                          n->share);
    const esp_var y = esp_mlp_apply(&n->mlp, t, esp_tape_join(t, bags, esp_var_cols(bags, 1, 5)));
    const esp_var sum = esp_tape_normalise(t, esp_tape_add(t, y, bags), true, 1e-5F);
    const esp_var all = esp_tape_stack(
        t, (esp_var[]){esp_tape_pick(t, sum, (int32_t[]){3, 0, 3}, 3), esp_var_rows(y, 1, 2)}, 2);
    const double loss =
        weigh(t, esp_tape_product(t, all, esp_tape_normalise(t, sum, false, 1e-5F), 0.3F)) +
        weigh(t, esp_tape_gram(t, all, 0.2F));
    esp_tape_backward(t);
    assert_ok(esp_tape_check(t, &test_err));
    return loss;
}

TEST(every_operation_has_its_gradient) {
    network *n = new_network(ESP_DEVICE_REFERENCE);
    assert_int_equal(test_check_slopes(&n->params, "", whole_graph, n), 5);
}

TEST(the_tuned_kernels_agree_on_a_tape_full_of_old_values) {
    network *plain = new_network(ESP_DEVICE_REFERENCE), *tuned = new_network(ESP_DEVICE_CPU);
    float *junk = test_alloc(60000, sizeof *junk);
    for (int i = 0; i < 60000; i++) junk[i] = NAN;
    esp_tape_input(tuned->tape, junk, 1, 60000);
    assert_near(whole_graph(tuned), whole_graph(plain), 1e-4);
    for (int64_t i = 0; i < plain->params.grads.cols; i++)
        assert_near(esp_row(tuned->params.grads, 0)[i], esp_row(plain->params.grads, 0)[i], 1e-4);
}

TEST(a_throttle_scales_only_the_gradient_before_it) {
    network *whole = new_network(ESP_DEVICE_CPU), *half = new_network(ESP_DEVICE_CPU);
    half->share = 0.5F;
    assert_near(whole_graph(half), whole_graph(whole), 0);
    assert_true(fabsf(esp_row(whole->table->grad, 3)[0]) > 0.01);
    assert_near(esp_row(half->table->grad, 3)[0], esp_row(whole->table->grad, 3)[0] / 2, 1e-6);
    assert_near(esp_row(half->mlp.biases[0]->grad, 0)[0], esp_row(whole->mlp.biases[0]->grad, 0)[0],
                0);
}

TEST(the_worked_layer_norm) {
    esp_tape *t = new_network(ESP_DEVICE_CPU)->tape;
    const esp_view y = esp_tape_view(
        t, esp_tape_normalise(t, esp_tape_input(t, (float[]){1, 2, 3, 6}, 1, 4), true, 1e-5F));
    const double want[] = {-1.0690, -0.5345, 0, 1.6036};
    for (int i = 0; i < 4; i++) assert_near(y.value[i], want[i], 1e-4);
}

TEST(a_tape_that_ran_out_of_memory_says_so_and_recovers) {
    network *n = new_network(ESP_DEVICE_CPU);
    esp_tape_begin(n->tape, true);
    const esp_var x = esp_tape_input(n->tape, NULL, 1, (int64_t)1 << 58);
    assert_int_equal(
        esp_tape_view(n->tape, esp_mlp_apply(&n->mlp, n->tape, esp_tape_join(n->tape, x, x))).rows,
        0);
    esp_tape_backward(n->tape);
    assert_fails(esp_tape_check(n->tape, &test_err), ESP_ERR_MEMORY, "out of memory");
    assert_near(whole_graph(n), whole_graph(new_network(ESP_DEVICE_CPU)), 0);
}

TEST_MAIN(CASE(every_operation_has_its_gradient),
          CASE(the_tuned_kernels_agree_on_a_tape_full_of_old_values),
          CASE(a_throttle_scales_only_the_gradient_before_it), CASE(the_worked_layer_norm),
          CASE(a_tape_that_ran_out_of_memory_says_so_and_recovers))
