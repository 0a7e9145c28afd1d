/* One table of cases checks every back end against the reference, and against itself on other
 * numbers of threads. Each matrix sits inside a border that no operation may touch. */
#include "base/rng.h"
#include "compute/device.h"
#include "support/check.h"
#include "support/devices.h"

#include <math.h>

#define BORDER 12345.0F

typedef struct {
    esp_device *dev;
    esp_rng rng;
    esp_mat padded[64]; /* every matrix that the case made, border included */
    int count;
} trial;

typedef struct {
    const char *name;
    void (*run)(trial *t, const int *p);
    int p[7];
} op_case;

static esp_mat random_mat(trial *t, int64_t rows, int64_t cols) {
    assert_true(t->count < (int)ESP_COUNT(t->padded));
    esp_mat all = esp_matrix(test_alloc((size_t)((rows + 2) * (cols + 3)), sizeof(float)), rows + 2,
                             cols + 3);
    for (int64_t i = 0; i < all.rows * all.cols; i++) esp_row(all, 0)[i] = BORDER;
    t->padded[t->count++] = all;
    esp_mat m = esp_mat_cols(esp_mat_rows(all, 1, rows), 1, cols);
    for (int64_t r = 0; r < rows; r++)
        for (int64_t c = 0; c < cols; c++)
            esp_row(m, r)[c] = (float)(4 * esp_rng_uniform(&t->rng) - 2);
    return m;
}

static esp_mat maybe_mat(trial *t, bool wanted, int64_t rows, int64_t cols) {
    return wanted ? random_mat(t, rows, cols) : ESP_NO_MAT;
}

static const esp_weight *random_weight(trial *t, int64_t rows, int64_t cols, int dtype) {
    esp_weight *w = test_alloc(1, sizeof *w);
    *w = (esp_weight){test_alloc(t->dev->ops->weight_bytes(rows, cols, dtype), 1), rows, cols,
                      dtype};
    bool transposed = rows % 2;
    esp_mat source = transposed ? random_mat(t, cols, rows) : random_mat(t, rows, cols);
    ESP_OP(t->dev, pack, w, source, transposed, 1 / sqrtf((float)cols));
    return w;
}

static int32_t *random_ids(trial *t, int64_t count, int64_t bound) {
    int32_t *ids = test_alloc((size_t)count, sizeof *ids);
    for (int64_t i = 0; i < count; i++) ids[i] = (int32_t)esp_rng_below(&t->rng, (uint64_t)bound);
    return ids;
}

/* rows, outputs, inputs, type, whether there are a base, a bias and a second term */
static void products(trial *t, const int *p) {
    const esp_weight *w = random_weight(t, p[1], p[2], p[3]);
    esp_mat x = random_mat(t, p[0], p[2]), y = random_mat(t, p[0], p[1]);
    esp_mat dx = random_mat(t, p[0], p[2]), u = random_mat(t, p[0], 5);
    esp_term forward[] = {{x, w}, {u, random_weight(t, p[1], 5, ESP_F32)}};
    ESP_OP(t->dev, linear, y, forward, 1 + p[4], p[4] ? y : ESP_NO_MAT,
           maybe_mat(t, p[4], 1, p[1]));
    esp_term backward[] = {{y, w}, {u, random_weight(t, 5, p[2], ESP_F32)}};
    ESP_OP(t->dev, linear_backward, dx, backward, 1 + p[4], maybe_mat(t, p[4], p[0], p[2]));
    ESP_OP(t->dev, outer, random_mat(t, p[1], p[2]), y, x, 0.5F);
    ESP_OP(t->dev, sum_rows, random_mat(t, 1, p[1]), y);
}

/* rows, vocabulary, width, type */
static void lookups(trial *t, const int *p) {
    const esp_weight *w = random_weight(t, p[1], p[2], p[3]);
    esp_mat y = random_mat(t, p[0], p[2]), table = random_mat(t, p[1], p[2]);
    ESP_OP(t->dev, embed, y, w, random_ids(t, p[0], p[1]), 3, false);
    ESP_OP(t->dev, embed, y, w, random_ids(t, p[0], p[1]), 1, true);
    ESP_OP(t->dev, scatter_add, table, y, random_ids(t, p[0], p[1]), 2);
    ESP_OP(t->dev, gather, random_mat(t, p[0], p[2]), table, random_ids(t, p[0], p[1]));
    int32_t *apart = test_alloc((size_t)p[0], sizeof *apart);
    for (int r = 0; r < p[0]; r++) apart[r] = 2 * (p[0] - 1 - r);
    ESP_OP(t->dev, scatter, random_mat(t, 2L * p[0], p[2]), y, apart);
    ESP_OP(t->dev, zero, random_mat(t, p[0], p[2]));
}

/* rows, width, stretches in a row, centered */
static void norms(trial *t, const int *p) {
    int64_t cols = (int64_t)p[1] * p[2];
    esp_norm norm = {random_mat(t, 1, p[1]), maybe_mat(t, p[3], 1, p[1]), p[3] ? 0 : 1, 1e-5F,
                     p[3]};
    esp_mat x = random_mat(t, p[0], cols), dy = random_mat(t, p[0], cols);
    ESP_OP(t->dev, norm, random_mat(t, p[0], cols), x, &norm);
    esp_mat dx = random_mat(t, p[0], cols), dgain = random_mat(t, 1, p[1]);
    ESP_OP(t->dev, norm_backward, dx, dgain, maybe_mat(t, p[3], 1, p[1]), dy, x, &norm, dx);
    ESP_OP(t->dev, norm_backward, dy, ESP_NO_MAT, ESP_NO_MAT, dy, x, &norm, ESP_NO_MAT);
}

/* rows, head size, heads */
static void rotations(trial *t, const int *p) {
    esp_mat angles = random_mat(t, p[0], p[1]);
    for (int backward = 0; backward < 2; backward++)
        ESP_OP(t->dev, rotate, random_mat(t, p[0], (int64_t)p[1] * p[2]), angles, backward);
}

/* rows, width, function, gated */
static void activations(trial *t, const int *p) {
    esp_mat x = random_mat(t, p[0], p[1]), up = maybe_mat(t, p[3], p[0], p[1]);
    memcpy(x.data, (const float[]){-200, -30, 0, 30}, 4 * sizeof(float));
    ESP_OP(t->dev, activate, random_mat(t, p[0], p[1]), x, up, p[2]);
    ESP_OP(t->dev, activate_backward, x, up, random_mat(t, p[0], p[1]), p[2]);
}

/* Each segment forks from a random depth of an earlier one. Gives the number of rows. */
static int32_t random_tree(trial *t, int count, int longest, int branch, esp_attention *plan,
                           int64_t *pages) {
    esp_segment *segments = test_alloc((size_t)count, sizeof *segments);
    int32_t *slots = test_alloc((size_t)count * longest, sizeof *slots), row = 0;
    for (int i = 0; i < count; i++) {
        esp_run *runs = test_alloc((size_t)count * longest, sizeof *runs);
        esp_segment s = {row, i ? 1 + *random_ids(t, 1, branch) : longest, .runs = runs};
        if (i) {
            const esp_segment *parent = &segments[*random_ids(t, 1, i)];
            s.depth = *random_ids(t, 1, parent->depth + parent->rows + 1);
            for (int32_t left = s.depth; left > 0; left -= runs[s.run_count++].count) {
                runs[s.run_count] = parent->runs[s.run_count];
                runs[s.run_count].count = ESP_MIN(left, runs[s.run_count].count);
            }
        }
        for (int32_t r = 0; r < s.rows; r++) {
            if (r % ESP_PAGE == 0)
                runs[s.run_count++] = (esp_run){(int32_t)(*pages)++, ESP_MIN(ESP_PAGE, s.rows - r)};
            slots[row++] = runs[s.run_count - 1].page * ESP_PAGE + r % ESP_PAGE;
        }
        segments[i] = s;
    }
    *plan = (esp_attention){segments, count, slots};
    return row;
}

/* segments, longest segment, heads, key heads, head size, window, longest branch if less */
static void attention(trial *t, const int *p) {
    esp_attention plan;
    esp_kv kv = {.heads = p[3], .head_dim = p[4]};
    int64_t rows = random_tree(t, p[0], p[1], p[6] ? p[6] : p[1], &plan, &kv.pages);
    int64_t q = (int64_t)p[2] * p[4], k = (int64_t)p[3] * p[4];
    plan.window = p[5];
    plan.scale = 1 / sqrtf((float)p[4]);
    size_t bytes = t->dev->ops->kv_bytes(kv.pages, kv.heads, kv.head_dim);
    kv.page_bytes = t->dev->ops->kv_bytes(1, kv.heads, kv.head_dim);
    kv.data = memset(test_alloc(bytes, 1), 0xFF, bytes); /* NaN: unwritten slots must not count */
    esp_mat qkv = random_mat(t, rows, q + 2 * k), y = random_mat(t, rows, q);
    esp_mat lse = random_mat(t, rows, p[2]), dy = random_mat(t, rows, q);
    ESP_OP(t->dev, store_kv, kv, esp_mat_cols(qkv, q, k), esp_mat_cols(qkv, q + k, k), plan.slots);
    ESP_OP(t->dev, attention, y, lse, esp_mat_cols(qkv, 0, q), kv, &plan);
    bytes = t->dev->ops->attention_backward_bytes(kv.pages, kv.heads, kv.head_dim);
    kv.data = memset(test_alloc(bytes, 1), 0xFF, bytes);
    ESP_OP(t->dev, attention_backward, random_mat(t, rows, qkv.cols), dy, y, lse, qkv, kv, &plan);
}

/* rows, vocabulary, width, type, temperature in tenths */
static void logprobs(trial *t, const int *p) {
    const esp_weight *w = random_weight(t, p[1], p[2], p[3]);
    int32_t *first = test_alloc((size_t)p[0] + 1, sizeof *first);
    for (int r = 0; r < p[0]; r++) first[r + 1] = first[r] + (r + 1) % 4;
    int64_t count = first[p[0]];
    esp_targets targets = {first, random_ids(t, count, p[1]), (float)p[4] / 10};
    double *lse = test_alloc((size_t)p[0], sizeof *lse);
    esp_mat h = random_mat(t, p[0], p[2]), dh = random_mat(t, p[0], p[2]);
    esp_mat dw = random_mat(t, p[1], p[2]);
    ESP_OP(t->dev, logprobs, random_mat(t, 1, count).data, lse, h, w, &targets);
    ESP_OP(t->dev, logprobs_backward, dh, dw, random_mat(t, 1, count).data, lse, h, w, &targets);
    targets.mean = random_mat(t, p[0], p[2]);
    ESP_OP(t->dev, logprobs, random_mat(t, 1, count).data, lse, h, w, &targets);
    ESP_OP(t->dev, logprobs_backward, random_mat(t, p[0], p[2]), ESP_NO_MAT,
           random_mat(t, 1, count).data, lse, h, w, &targets);
}

/* rows, vocabulary, temperature in tenths, top-k, top-p in hundredths */
static void sampling(trial *t, const int *p) {
    const esp_weight *w = random_weight(t, p[1], 12, ESP_BF16);
    esp_draw *draws = test_alloc((size_t)p[0], sizeof *draws);
    for (int r = 0; r < p[0]; r++)
        draws[r] =
            (esp_draw){r / 2, (float)p[2] / 10, (float)p[4] / 100, p[3], esp_rng_uniform(&t->rng)};
    int32_t *tokens = test_alloc((size_t)p[0], sizeof *tokens);
    esp_mat h = random_mat(t, p[0], 12), chosen = random_mat(t, 1, p[0]);
    ESP_OP(t->dev, sample, tokens, random_mat(t, 1, p[0]).data, h, w, draws, p[0]);
    for (int r = 0; r < p[0]; r++) esp_row(chosen, 0)[r] = (float)tokens[r];
}

/* values */
static void optimiser(trial *t, const int *p) {
    esp_mat g = random_mat(t, 1, p[0]), m = random_mat(t, 1, p[0]), v = random_mat(t, 1, p[0]);
    for (int i = 0; i < p[0]; i++) esp_row(v, 0)[i] = fabsf(esp_row(v, 0)[i]) + 0.1F;
    esp_adamw_step step = {0.1F, 0.9F, 0.99F, 1e-8F, 0.05F, 0.19F, 0.02F, 0.5F};
    ESP_OP(t->dev, adamw, random_mat(t, 1, p[0]), m, v, g, &step);
    *esp_row(random_mat(t, 1, 1), 0) = (float)ESP_OP(t->dev, sum_squares, g);
}

#define OP(name, ...)                                                                              \
    {                                                                                              \
#name "(" #__VA_ARGS__ ")", name, { __VA_ARGS__ }                                          \
    }
static const op_case op_cases[] = {
    OP(products, 1, 1, 1, ESP_F32, 0),
    OP(products, 1, 150, 801, ESP_BF16, 1),
    OP(products, 2, 83, 37, ESP_F16, 1),
    OP(products, 3, 64, 16, ESP_F32, 0),
    OP(products, 11, 401, 53, ESP_BF16, 0),
    OP(products, 97, 35, 131, ESP_F16, 0),
    OP(products, 403, 101, 29, ESP_BF16, 1),
    OP(products, 140, 7, 100, ESP_F32, 1),
    OP(products, 1, 150, 801, ESP_Q8, 1),
    OP(products, 1, 83, 70, ESP_Q4, 0),
    OP(products, 2, 131, 64, ESP_Q4, 1),
    OP(products, 7, 150, 33, ESP_Q8, 0),
    OP(products, 23, 77, 131, ESP_Q4, 0),
    OP(products, 200, 131, 801, ESP_Q8, 1),
    OP(products, 99, 401, 213, ESP_Q4, 0),
    OP(products, 790, 70, 41, ESP_BF16, 1),
    OP(lookups, 9, 37, 70, ESP_Q8),
    OP(lookups, 9, 36, 70, ESP_Q4),
    OP(lookups, 300, 37, 131, ESP_BF16),
    OP(lookups, 5, 16, 8, ESP_F16),
    OP(lookups, 9, 3, 33, ESP_F32),
    OP(norms, 1, 5, 1, 1),
    OP(norms, 301, 77, 1, 0),
    OP(norms, 301, 64, 1, 1),
    OP(norms, 40, 12, 3, 0),
    OP(rotations, 3, 2, 1),
    OP(rotations, 200, 42, 3),
    OP(activations, 130, 67, ESP_SILU, 1),
    OP(activations, 3, 21, ESP_GELU_TANH, 0),
    OP(activations, 3, 16, ESP_GELU_TANH, 1),
    OP(activations, 3, 21, ESP_GELU, 1),
    OP(attention, 1, 1, 1, 1, 2, 0),
    OP(attention, 1, 210, 2, 2, 16, 0),
    OP(attention, 7, 45, 6, 2, 10, 0),
    OP(attention, 4, 130, 3, 1, 24, 19),
    OP(attention, 30, 3, 9, 9, 6, 4),
    OP(attention, 2, 5, 50, 1, 64, 0),
    OP(attention, 40, 150, 3, 1, 70, 0, 2),
    OP(attention, 60, 120, 4, 2, 16, 37, 1),
    OP(logprobs, 9, 1700, 40, ESP_Q8, 7),
    OP(logprobs, 5, 3300, 9, ESP_BF16, 10),
    OP(logprobs, 800, 21, 7, ESP_F32, 6),
    OP(sampling, 70, 3100, 10, 0, 100),
    OP(sampling, 9, 1700, 0, 0, 100),
    OP(sampling, 30, 1700, 5, 0, 80),
    OP(sampling, 30, 300, 12, 20, 70),
    OP(sampling, 30, 11, 7, 50, 100),
    OP(optimiser, 3),
    OP(optimiser, 40001),
};

static trial run_case(const op_case *c, esp_device *dev) {
    trial t = {dev, esp_rng_seed(7)};
    c->run(&t, c->p);
    assert_ok(esp_device_check(dev, &test_err));
    return t;
}

/* The tolerance is a share of the matrix's largest value. */
static void compare(const op_case *c, const trial *got, const trial *want, double tolerance) {
    for (int m = 0; m < want->count; m++) {
        const float *a = got->padded[m].data, *b = want->padded[m].data;
        int64_t count = want->padded[m].rows * want->padded[m].cols;
        double largest = 1;
        for (int64_t i = 0; i < count; i++)
            if (b[i] != BORDER) largest = fmax(largest, fabsf(b[i]));
        for (int64_t i = 0; i < count; i++)
            if (!(fabsf(a[i] - b[i]) <= tolerance * largest))
                FAIL("%s on %s, %d threads: matrix %d has %.9g at %ld, not %.9g", c->name,
                     got->dev->name, got->dev->threads, m, a[i], (long)i, b[i]);
    }
}

TEST(back_ends_match_the_reference_on_any_number_of_threads) {
    esp_device *reference = test_device(ESP_DEVICE_REFERENCE, 1);
    for (esp_device_kind kind = 0; kind <= ESP_DEVICE_AVX2; kind++) {
        if (kind == ESP_DEVICE_REFERENCE) continue;
        /* Where it is the fastest, or missing, AVX2 needs no turn of its own. */
        if (kind == ESP_DEVICE_AVX2 && !strstr(test_device(ESP_DEVICE_CPU, 1)->name, "avx512"))
            continue;
        esp_device *alone = test_device(kind, 1), *shared = test_device(kind, 5);
        print_message("checking %s\n", alone->name);
        for (const op_case *c = op_cases; c < op_cases + ESP_COUNT(op_cases); c++) {
            trial want = run_case(c, reference), one = run_case(c, alone),
                  many = run_case(c, shared);
            compare(c, &one, &want, 1e-5);
            compare(c, &many, &one, 0);
        }
    }
}

static const esp_weight *identity(esp_device *dev) {
    static float values[] = {1, 0, 0, 0, 1, 0, 0, 0, 1};
    esp_weight *w = test_alloc(1, sizeof *w);
    *w = (esp_weight){test_alloc(dev->ops->weight_bytes(3, 3, ESP_F32), 1), 3, 3, ESP_F32};
    ESP_OP(dev, pack, w, esp_matrix(values, 3, 3), false, 1);
    return w;
}

TEST(worked_example_of_the_logit_gradient) {
    const float want[2][5] = {{1, -1.407606F, 0.665241F, -0.755272F, 0.090031F},
                              {0.5F, -2.142932F, 1.733627F, -1.765379F, 0.031752F}};
    for (esp_device_kind kind = 0; kind <= ESP_DEVICE_REFERENCE; kind++) {
        esp_device *dev = test_device(kind, 1);
        for (int i = 0; i < 2; i++) {
            float z[] = {2, 1, 0}, dz[3] = {0}, logp, g = -1;
            double lse;
            esp_targets targets = {(int32_t[]){0, 1}, (int32_t[]){1}, want[i][0]};
            ESP_OP(dev, logprobs, &logp, &lse, esp_matrix(z, 1, 3), identity(dev), &targets);
            ESP_OP(dev, logprobs_backward, esp_matrix(dz, 1, 3), ESP_NO_MAT, &g, &lse,
                   esp_matrix(z, 1, 3), identity(dev), &targets);
            assert_near(logp, want[i][1], 1e-5);
            for (int j = 0; j < 3; j++) assert_near(dz[j], want[i][2 + j], 1e-5);
        }
    }
}

TEST(logits_that_are_not_finite_draw_no_token) {
    const float bad[] = {NAN, INFINITY};
    for (esp_device_kind kind = 0; kind <= ESP_DEVICE_REFERENCE; kind++) {
        esp_device *dev = test_device(kind, 1);
        for (int i = 0; i < 2; i++) {
            float z[] = {2, bad[i], 0}, logp;
            int32_t token = 0;
            ESP_OP(dev, sample, &token, &logp, esp_matrix(z, 1, 3), identity(dev),
                   &(esp_draw){0, 1, 1, 0, 0.5}, 1);
            assert_int_equal(token, -1);
        }
    }
}

TEST(half_precision_round_trips_and_rounds_to_even) {
    for (uint32_t bits = 0; bits < 65536; bits++) {
        float f16 = esp_from_f16((uint16_t)bits), bf16 = esp_from_bf16((uint16_t)bits);
        if (!isnan(f16)) assert_int_equal(esp_to_f16(f16), bits);
        if (!isnan(bf16)) assert_int_equal(esp_to_bf16(bf16), bits);
    }
    assert_near(esp_from_f16(0x3555), 0.333251953125, 0);
    assert_int_equal(esp_to_f16(2049), esp_to_f16(2048));
    assert_int_equal(esp_to_f16(2051), esp_to_f16(2052));
    assert_int_equal(esp_to_bf16(257), esp_to_bf16(256));
    assert_int_equal(esp_to_bf16(259), esp_to_bf16(260));
}

/* Read back through `embed`, so that this holds for the packing too. */
static double quantising_error(esp_device *dev, esp_dtype dtype, float *values, int rows,
                               int cols) {
    esp_weight w = {test_alloc(dev->ops->weight_bytes(rows, cols, dtype), 1), rows, cols, dtype};
    float *got = test_alloc((size_t)cols, sizeof *got);
    double error = 0, size = 0;
    ESP_OP(dev, pack, &w, esp_matrix(values, rows, cols), false, 1);
    for (int32_t r = 0; r < rows; r++) {
        ESP_OP(dev, embed, esp_matrix(got, 1, cols), &w, &r, 1, false);
        for (int c = 0; c < cols; c++, values++) {
            error += pow(got[c] - *values, 2);
            size += pow(*values, 2);
        }
    }
    return sqrt(error / size);
}

TEST(quantised_weights_are_as_close_as_their_bits_allow) {
    enum { ROWS = 40, COLS = 200 };
    float *values = test_alloc((size_t)ROWS * COLS, sizeof *values);
    esp_rng rng = esp_rng_seed(1);
    esp_device *dev = test_device(ESP_DEVICE_CPU, 2);
    /* Two rows have groups of equal values, one of them zeros. */
    for (int i = COLS; i < ROWS * COLS; i++)
        values[i] = i < 2 * COLS ? -1 : (float)esp_rng_normal(&rng);
    /* 32 normal values span about 4.1, and rounding to steps of s costs s / sqrt(12). */
    assert_near(quantising_error(dev, ESP_Q8, values, ROWS, COLS), 0, 1.1 * 4.1 / 255 / sqrt(12));
    assert_near(quantising_error(dev, ESP_Q4, values, ROWS, COLS), 0, 0.95 * 4.1 / 15 / sqrt(12));
    for (esp_dtype dtype = ESP_Q8; dtype <= ESP_Q4; dtype++) {
        esp_weight w = {test_alloc(dev->ops->weight_bytes(1, 2, dtype), 1), 1, 2, dtype};
        float got[2];
        ESP_OP(dev, pack, &w, esp_matrix((float[]){1, NAN}, 1, 2), false, 1);
        ESP_OP(dev, embed, esp_matrix(got, 1, 2), &w, &(int32_t){0}, 1, false);
        assert_true(isnan(got[1])); /* damage stays visible */
    }
}

TEST_MAIN(CASE(back_ends_match_the_reference_on_any_number_of_threads),
          CASE(worked_example_of_the_logit_gradient),
          CASE(logits_that_are_not_finite_draw_no_token),
          CASE(half_precision_round_trips_and_rounds_to_even),
          CASE(quantised_weights_are_as_close_as_their_bits_allow))
