/* The CUDA back end against the reference. It is built twice: for a GPU, and on the host's shim. */
#include "compute/compound.h"
#include "compute/cuda/cuda.h"
#include "engine/scheduler.h"
#include "support/check.h"
#include "support/op_cases.h"
#include "support/trees.h"

#include <math.h>
#include <stdlib.h>

/* NVIDIA's driver loses a few blocks when the runtime starts it. */
const char *__lsan_default_suppressions(void);
const char *__lsan_default_suppressions(void) { return "leak:__cudart"; }

static esp_device *gpu(void) {
    esp_device *dev;
    if (!esp_device_open(test_arena, ESP_DEVICE_CUDA, 0, 0, &dev, &test_err)) return dev;
#ifndef UNDER_SHIM
    if (!getenv("ESPALIER_NEEDS_GPU")) {
        print_message("skipped: %s\n", test_err.message);
        skip();
    }
#endif
    FAIL("%s", test_err.message);
}

/* With fp32 activations, only products round. bf16 has 8 bits, and a case rounds a few times. */
TEST(operations_match_the_reference) {
    esp_device *dev = gpu(), *reference = test_device(ESP_DEVICE_REFERENCE, 1);
    const int64_t usual_span = dev->span_rows;
    for (op_layout layout = OP_ROUNDED; layout <= OP_ALIGNED; layout++) {
        /* Short spans cut uploads, widened weights and logits into slices. */
        dev->span_rows = layout == OP_RAGGED ? usual_span : 60;
        for (size_t i = 0; i < op_case_count; i++) {
            const op_results got = op_run(i, dev, layout);
            op_compare(got, op_run(i, reference, layout),
                       layout == OP_ROUNDED && !got.rounds ? 1e-5 : 2e-2);
        }
    }
}

/* gpu_check.sh asks for these once: under the shim or a sanitizer they take minutes. */
TEST(large_operations_match_the_cpu) {
    esp_device *dev = gpu(), *cpu = test_device(ESP_DEVICE_CPU, 0);
    if (!getenv("ESPALIER_LARGE_CASES")) {
        print_message("skipped: this case is for a GPU; ESPALIER_LARGE_CASES=1 runs it\n");
        skip();
    }
    for (size_t i = op_case_count; i < op_case_count + op_large_case_count; i++)
        op_compare(op_run(i, dev, OP_ALIGNED), op_run(i, cpu, OP_ALIGNED), 2e-2);
}

/* A matrix on the device, from the host's values. */
static esp_mat sent(esp_device *dev, float *values, int64_t rows, int64_t cols) {
    esp_block *block;
    assert_ok(
        esp_block_new(test_arena, dev, sizeof(float) * rows * cols, false, &block, &test_err));
    const esp_mat m = esp_matrix(block->data, rows, cols);
    if (values) ESP_OP(dev, upload, m, esp_matrix(values, rows, cols), false);
    return m;
}

static esp_mat sent_bf16(esp_device *dev, float *values, int64_t rows, int64_t cols) {
    const esp_mat m = {sent(dev, NULL, rows, cols).data, rows, cols, cols, ESP_BF16};
    ESP_OP(dev, upload, m, esp_matrix(values, rows, cols), false);
    return m;
}

/* A head whose logits are the hidden state itself. */
static esp_weight identity(esp_device *dev, int64_t size) {
    float *values = test_alloc((size_t)(size * size), sizeof *values);
    for (int64_t i = 0; i < size; i++) values[i * size + i] = 1;
    const esp_weight w = {sent(dev, NULL, size, size + 8).data, size, size, ESP_BF16};
    ESP_OP(dev, pack, &w, esp_matrix(values, size, size), false, 1);
    return w;
}

TEST(equal_logits_rank_by_id_and_bad_ones_draw_no_token) {
    float logits[3][6] = {{0, 2, -0.0F, 2, 2, -1}, {1, NAN}, {1, INFINITY}};
    /* row, temperature, top-p, top-k, uniform */
    const esp_draw draws[] = {{0, 0, 1, 0, 0.9},       {0, 1, 1, 2, 0.4},    {0, 1, 1, 2, 0.999},
                              {0, 1, 1, 4, 0.999},     {0, 1, 0.7F, 0, 0.9}, {0, 1, 1, 0, 0},
                              {0, 1, 1, 0, 1 - 1e-16}, {1, 1, 1, 0, 0.5},    {2, 0, 1, 0, 0.5}};
    const int32_t want[] = {1, 1, 3, 0, 4, 0, 5, -1, -1};
    int32_t tokens[ESP_COUNT(draws)];
    float logp[ESP_COUNT(draws)];
    esp_device *dev = gpu();
    const esp_weight w = identity(dev, 6);
    ESP_OP(dev, sample, tokens, logp, sent(dev, *logits, 3, 6), &w, draws, ESP_COUNT(draws));
    assert_ok(esp_device_check(dev, &test_err));
    assert_memory_equal(tokens, want, sizeof want);
}

TEST(a_nearly_certain_token_keeps_its_small_gradient) {
    esp_device *dev = gpu();
    const esp_weight w = identity(dev, 2);
    const esp_mat h = sent(dev, (float[]){8, 0}, 1, 2);
    const double doubt = 1 / (1 + exp(8)); /* a tenth of bf16's step below 1 */
    for (int with_mean = 0; with_mean < 2; with_mean++) {
        const esp_targets targets = {(int32_t[]){0, 1}, (int32_t[]){0}, 1,
                                     with_mean ? sent(dev, NULL, 1, 2) : ESP_NO_MAT};
        const esp_mat dh = sent(dev, NULL, 1, 2);
        float logp, got[2];
        double lse;
        ESP_OP(dev, logprobs, &logp, &lse, h, &w, &targets);
        ESP_OP(dev, logprobs_backward, dh, ESP_NO_MAT, (float[]){1}, &lse, h, &w, &targets);
        ESP_OP(dev, download, got, dh);
        assert_near(got[0], doubt, doubt / 100);
        assert_near(got[1], -doubt, doubt / 100);
    }
}

/* It is a thousandth of the main term, and the base is ten times that. */
static void check_small_term(int cols, bool as_fan) {
    enum { COUNT = 1 << 17 };
    const int rows = COUNT / cols;
    const float small = 1.0F / 1024;
    esp_device *dev = gpu();
    esp_rng rng = esp_rng_seed(3);
    float *values = test_alloc(COUNT, sizeof *values);
    for (int i = 0; i < COUNT; i++) values[i] = i % cols ? (float)esp_rng_normal(&rng) : 1;
    const esp_mat x = sent_bf16(dev, values, rows, cols), y = sent_bf16(dev, values, rows, cols);
    const esp_weight same = identity(dev, cols), mixing = identity(dev, cols),
                     a = identity(dev, cols);
    const esp_strip strip = {y, ESP_NO_MAT, &mixing, &a, &same, sent_bf16(dev, values, rows, cols)};
    ESP_OP(dev, pack, &mixing, esp_matrix(values, cols, cols), false, 1 / sqrtf((float)cols));
    for (int i = 0; i < COUNT; i++) values[i] = (float)(10 * esp_rng_normal(&rng));
    const esp_mat bases[] = {ESP_NO_MAT, sent_bf16(dev, values, rows, cols)};
    for (int b = 0; b < 2; b++) {
        double rise = 0;
        for (int present = 0; present < 2; present++) {
            for (int i = 0; i < COUNT; i++) values[i] = present && i % cols == 0 ? small : 0;
            ESP_OP(dev, pack, &a, esp_matrix(values, cols, cols), false, 1);
            esp_fan(dev, x, &strip, 1, bases[b]);
            const esp_term terms[] = {{x, &mixing}, {strip.low, &same}};
            if (!as_fan) ESP_OP(dev, linear, y, terms, 2, bases[b], ESP_NO_MAT);
            ESP_OP(dev, download, values, y);
            for (int i = 0; i < COUNT; i++) rise += present ? values[i] : -values[i];
        }
        assert_near(rise / COUNT, small, small / 10);
    }
}

TEST(a_small_term_is_not_rounded_away) {
    check_small_term(32, true); /* a thin product */
    check_small_term(128, true);
    check_small_term(128, false);
}

static double largest_gap(const float *a, const float *b, size_t count) {
    double gap = 0;
    for (size_t i = 0; i < count; i++) gap = fabsf(a[i] - b[i]) <= gap ? gap : fabsf(a[i] - b[i]);
    return gap;
}

/* About three times what bf16 costs on these models under the shim. */
#define LOGP_TOLERANCE 0.1
#define GRADIENT_TOLERANCE 0.06

static void assert_gradient(const esp_params *params, const float *want) {
    assert_near(test_distance(test_take_gradient(params), want, params->grads.cols), 0,
                GRADIENT_TOLERANCE);
}

static void assert_logp(const float *got, const float *want, size_t count) {
    assert_near(largest_gap(got, want, count), 0, LOGP_TOLERANCE);
}

TEST(models_match_the_cpu_and_trees_match_their_flat_sequences) {
    esp_device *dev = gpu(), *cpu = test_device(ESP_DEVICE_CPU, 1);
    esp_rng rng = esp_rng_seed(5);
    for (int family = 0; family <= TEST_ROUND; family++) {
        const esp_policy ours = test_policy(dev, family), theirs = test_policy(cpu, family);
        test_row rows[6];
        esp_pack pack;
        test_random_rows(&rng, rows, ESP_COUNT(rows));
        const esp_pass want = test_learn(theirs, rows, ESP_COUNT(rows), &pack);
        const float *of_model = test_take_gradient(&theirs.model->params);
        const float *of_adapter = test_take_gradient(&theirs.adapter->params);

        assert_logp(test_learn(ours, rows, ESP_COUNT(rows), &pack).logp, want.logp, want.count);
        assert_gradient(&ours.model->params, of_model);
        assert_gradient(&ours.adapter->params, of_adapter);

        for (size_t i = 0; i < ESP_COUNT(rows); i++) test_learn(ours, &rows[i], 1, &pack);
        assert_gradient(&ours.model->params, of_model);
        assert_gradient(&ours.adapter->params, of_adapter);
    }
}

enum { REPLIES = 5, PROMPT = 60, REPLY = 24 };

/* Replies to prompts that fork inside a page. Checks each against the CPU's scores. */
static void decode(esp_device *dev, int family) {
    const esp_policy ours = test_policy(dev, family),
                     theirs = test_policy(test_device(ESP_DEVICE_CPU, 1), family);
    int32_t ids[REPLIES][PROMPT + REPLY];
    esp_ticket tickets[REPLIES];
    esp_scheduler s;
    assert_ok(esp_scheduler_init(&s, test_arena, ours.model, 0, 1000, &test_err));
    for (int i = 0; i < REPLIES; i++) {
        for (int t = 0; t < PROMPT; t++) ids[i][t] = (t * 7 + (t > 40) * (i / 2)) % TEST_VOCAB;
        const esp_request request = {ours, ids[i], PROMPT, REPLY - i / 4 * 9,
                                     0.8,  1,      0,      esp_rng_seed(i)};
        assert_ok(esp_ticket_init(&tickets[i], &request, test_arena, &test_err));
        esp_scheduler_add(&s, &tickets[i]);
    }
    while (s.first) esp_scheduler_step(&s);
    for (int i = 0; i < REPLIES; i++) {
        const esp_reply *r = &tickets[i].reply;
        assert_int_equal(tickets[i].status, ESP_OK);
        memcpy(ids[i] + PROMPT, r->ids, r->len * sizeof *r->ids);
        assert_logp(r->logp, test_score(theirs, ids[i], PROMPT + r->len, PROMPT, 0.8), r->len);
    }
}

TEST(decoding_matches_the_cpu_and_mostly_replays_graphs) {
    const int families[] = {1, 3, TEST_ROUND};
    for (size_t i = 0; i < ESP_COUNT(families); i++) {
        esp_device *dev = gpu();
        decode(dev, families[i]);
        assert_in_range(esp_cuda_replays(dev), REPLY / 2, 2 * REPLY);
    }
}

TEST(a_failure_names_its_remedy_and_the_device_goes_on) {
    esp_device *dev = gpu();
    esp_block *block;
    assert_fails(esp_block_new(test_arena, dev, 2 * dev->memory, true, &block, &test_err),
                 ESP_ERR_MEMORY, "--memory");

    /* An operation's own scratch: this download would widen a bf16 matrix of the whole memory. */
    const esp_mat small = sent(dev, (float[]){3, 4}, 1, 2);
    ESP_OP(dev, download, NULL, (esp_mat){small.data, (int64_t)dev->memory / 2, 1, 0, ESP_BF16});
    assert_fails(esp_device_check(dev, &test_err), ESP_ERR_MEMORY, "--memory");

    const esp_mat wide = sent(dev, NULL, 1, 264);
    const esp_segment one = {0, 1, 0, 1, &(esp_run){0, 1}};
    ESP_OP(dev, attention, wide, ESP_NO_MAT, wide, (esp_kv){wide.data, 1, 1, 264},
           &(esp_attention){&one, 1, (int32_t[]){0}});
    assert_fails(esp_device_check(dev, &test_err), ESP_ERR_UNSUPPORTED, "--device cpu");

    assert_near(ESP_OP(dev, sum_squares, small), 25, 0);
    assert_ok(esp_device_check(dev, &test_err));
}

#ifdef UNDER_SHIM
TEST(decoding_goes_on_without_graphs) {
    setenv("SHIM_WITHOUT", "graphs", 1);
    esp_device *dev = gpu();
    decode(dev, 0);
    unsetenv("SHIM_WITHOUT");
    assert_int_equal(esp_cuda_replays(dev), 0);
}
#define SHIM_CASES CASE(decoding_goes_on_without_graphs)
#else
#define SHIM_CASES
#endif

TEST_MAIN(CASE(operations_match_the_reference), CASE(large_operations_match_the_cpu),
          CASE(a_small_term_is_not_rounded_away),
          CASE(equal_logits_rank_by_id_and_bad_ones_draw_no_token),
          CASE(a_nearly_certain_token_keeps_its_small_gradient),
          CASE(models_match_the_cpu_and_trees_match_their_flat_sequences),
          CASE(decoding_matches_the_cpu_and_mostly_replays_graphs),
          CASE(a_failure_names_its_remedy_and_the_device_goes_on), SHIM_CASES)
