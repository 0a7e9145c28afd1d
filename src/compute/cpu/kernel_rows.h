/* Work on one row at a time. Included once for each instruction set. */
#pragma once

#include "compute/cpu/simd.h"

/* Runs the statements for each vector of `count` values. `left` is LANES, as a constant, except in
 * the last partial vector; GET and PUT reach the current one in an array. */
#define SWEEP(count, ...)                                                                          \
    do {                                                                                           \
        int64_t i = 0;                                                                             \
        for (const int64_t left = LANES; i + left <= (count); i += LANES) {                        \
            __VA_ARGS__;                                                                           \
        }                                                                                          \
        const int64_t left = (count)-i;                                                            \
        if (left > 0) {                                                                            \
            __VA_ARGS__;                                                                           \
        }                                                                                          \
    } while (0)
#define GET(array) load_n((array) + i, left)
#define PUT(array, value) store_n((array) + i, value, left)
/* `value`, with `otherwise` in the lanes past the end. */
#define WITHIN(value, otherwise)                                                                   \
    (left < LANES ? choose(first_lanes(left), value, splat(otherwise)) : (value))

static void send_rows(esp_mat y, esp_mat x, const int32_t *rows) {
    for (int64_t r = 0; r < x.rows; r++) {
        float *to = esp_row(y, rows[r]);
        const float *from = esp_row(x, r);
        const int64_t whole = (uintptr_t)to % sizeof(vf) ? 0 : x.cols / LANES * LANES;
        for (int64_t i = 0; i < whole; i += LANES) store_far(to + i, load(from + i));
        memcpy(to + whole, from + whole, sizeof(float) * (size_t)(x.cols - whole));
    }
    finish_far_stores();
}

static void scale_row(float *y, const float *x, float scale, int64_t n) {
    SWEEP(n, PUT(y, GET(x) * scale));
}

static void axpy(float *y, const float *x, float scale, int64_t n) {
    SWEEP(n, PUT(y, fmadd(GET(x), splat(scale), GET(y))));
}

static float dot(const float *x, const float *y, int64_t n) {
    vf sum = {0};
    SWEEP(n, sum = fmadd(GET(x), GET(y), sum));
    return lane_sum(sum);
}

static float max_row(const float *x, int64_t n) {
    vf top = splat(-INFINITY);
    SWEEP(n, top = vmax(WITHIN(GET(x), -INFINITY), top));
    float best = top[0];
    UNROLL for (int lane = 1; lane < LANES; lane++) best = top[lane] > best ? top[lane] : best;
    return best;
}

static float exp_row(float *y, const float *x, float shift, float scale, int64_t n) {
    vf sum = {0};
    SWEEP(n, {
        vf e = vexp(GET(x) - shift);
        sum += WITHIN(e, 0);
        if (y) PUT(y, e * scale);
    });
    return lane_sum(sum);
}

static void softmax_backward(esp_mat dp, esp_mat p, const float *lse, const float *along) {
    for (int64_t r = 0; r < dp.rows; r++) {
        float *scores = esp_row(p, r), *gradient = esp_row(dp, r);
        const float shift = lse[r], mean = along[r];
        SWEEP(dp.cols, {
            vf chance = vexp(GET(scores) - shift);
            PUT(scores, chance);
            PUT(gradient, chance * (GET(gradient) - mean));
        });
    }
}

typedef struct {
    float mean, scale;
} moments;

INLINE moments measure(const float *x, const esp_norm *norm) {
    int64_t n = norm->gain.cols;
    vf sum = {0}, squares = {0};
    if (norm->centered) SWEEP(n, sum += GET(x));
    float mean = lane_sum(sum) / (float)n;
    SWEEP(n, {
        vf offset = WITHIN(GET(x) - mean, 0);
        squares = fmadd(offset, offset, squares);
    });
    return (moments){mean, 1 / sqrtf(lane_sum(squares) / (float)n + norm->epsilon)};
}

static void norm_row(float *y, const float *x, const esp_norm *norm) {
    const float *gain = norm->gain.data, *bias = norm->bias.data, offset = norm->gain_offset;
    const int64_t n = norm->gain.cols;
    moments m = measure(x, norm);
    SWEEP(n, {
        vf scaled = (GET(x) - m.mean) * m.scale * (GET(gain) + offset);
        PUT(y, bias ? scaled + GET(bias) : scaled);
    });
}

static void norm_backward(float *dx, float *dgain, float *dbias, const float *dy, const float *x,
                          const esp_norm *norm, const float *base) {
    const float *gain = norm->gain.data, offset = norm->gain_offset;
    const int64_t n = norm->gain.cols;
    moments m = measure(x, norm);
    vf sum = {0}, products = {0};
    SWEEP(n, {
        vf unit = (GET(x) - m.mean) * m.scale;
        vf dunit = GET(dy) * (GET(gain) + offset);
        sum += dunit;
        products = fmadd(dunit, unit, products);
        if (dgain) PUT(dgain, fmadd(GET(dy), unit, GET(dgain)));
        if (dbias) PUT(dbias, GET(dy) + GET(dbias));
    });
    float mean = norm->centered ? lane_sum(sum) / (float)n : 0;
    float along = lane_sum(products) / (float)n;
    SWEEP(n, {
        vf unit = (GET(x) - m.mean) * m.scale;
        vf g = (GET(dy) * (GET(gain) + offset) - mean - unit * along) * m.scale;
        PUT(dx, base ? g + GET(base) : g);
    });
}

static void rotate(float *head, const float *angles, int64_t half, float direction) {
    SWEEP(half, {
        vf a = GET(head);
        vf b = GET(head + half);
        vf sine = GET(angles + half) * direction;
        PUT(head, a * GET(angles) - b * sine);
        PUT(head + half, b * GET(angles) + a * sine);
    });
}

/* Most activations are x times a gate between 0 and 1. */
typedef struct {
    vf value, slope;
} gate;

/* Its tail is Abramowitz and Stegun's 7.1.26, which is good to 1e-7. */
INLINE gate normal_distribution(vf x) {
    static const float terms[] = {-1.453152027F, 1.421413741F, -0.284496736F, 0.254829592F};
    const vf bell = vexp(x * x * -0.5F);
    const vf t = 1 / fmadd(vmax(-x, x), splat((float)(0.3275911 * M_SQRT1_2)), splat(1));
    vf sum = splat(1.061405429F);
    UNROLL for (int i = 0; i < 4; i++) sum = fmadd(sum, t, splat(terms[i]));
    const vf tail = sum * t * bell * 0.5F;
    return (gate){choose(x < 0, tail, 1 - tail), bell * (float)(M_2_SQRTPI * M_SQRT1_2 / 2)};
}

INLINE gate gate_of(vf x, esp_activation f) {
    gate g = {0};
    if (f == ESP_RELU) {
        for (int lane = 0; lane < LANES; lane++) g.value[lane] = (float)(x[lane] > 0);
        return g;
    }
    if (f == ESP_GELU) return normal_distribution(x);
    /* (1 + tanh z) / 2 is the logistic function of 2z. */
    const float k = (float)(2 * M_2_SQRTPI * M_SQRT1_2), cubic = 0.044715F;
    vf z = f == ESP_SILU ? x : k * x * (1 + cubic * x * x);
    g.value = 1 / (1 + vexp(-z));
    g.slope = g.value * (1 - g.value);
    if (f == ESP_GELU_TANH) g.slope *= k * (1 + 3 * cubic * x * x);
    return g;
}

/* An LSTM's two are gates themselves: tanh x is 2 sigmoid(2x) - 1. */
INLINE gate squash(vf x, esp_activation f) {
    const float scale = f == ESP_TANH ? 2 : 1;
    const gate g = gate_of(scale * x, ESP_SILU);
    return (gate){scale * g.value - (scale - 1), scale * scale * g.slope};
}

static void activate(float *y, const float *x, const float *up, esp_activation f, int64_t n) {
    if (f == ESP_SIGMOID || f == ESP_TANH) {
        SWEEP(n, {
            vf value = squash(GET(x), f).value;
            PUT(y, up ? value * GET(up) : value);
        });
        return;
    }
    SWEEP(n, {
        vf value = GET(x) * gate_of(GET(x), f).value;
        PUT(y, up ? value * GET(up) : value);
    });
}

static void activate_backward(float *x, float *up, const float *dy, esp_activation f, int64_t n) {
    if (f == ESP_SIGMOID || f == ESP_TANH) {
        SWEEP(n, {
            gate g = squash(GET(x), f);
            PUT(x, up ? GET(dy) * g.slope * GET(up) : GET(dy) * g.slope);
            if (up) PUT(up, GET(dy) * g.value);
        });
        return;
    }
    SWEEP(n, {
        vf input = GET(x);
        gate g = gate_of(input, f);
        vf dinput = GET(dy) * fmadd(input, g.slope, g.value);
        PUT(x, up ? dinput * GET(up) : dinput);
        if (up) PUT(up, GET(dy) * input * g.value);
    });
}

static void adamw(float *p, float *m, float *v, const float *g, const esp_adamw_step *step,
                  int64_t n) {
    const esp_adamw_step s = *step;
    const float keep = 1 - s.rate * s.decay, rate = s.rate / s.correction1;
    const float unbias = 1 / sqrtf(s.correction2);
    SWEEP(n, {
        vf grad = GET(g) * s.grad_scale;
        vf first = GET(m) * s.beta1 + grad * (1 - s.beta1);
        vf second = GET(v) * s.beta2 + grad * grad * (1 - s.beta2);
        PUT(m, first);
        PUT(v, second);
        PUT(p, GET(p) * keep - rate * first / (vsqrt(second) * unbias + s.epsilon));
    });
}
