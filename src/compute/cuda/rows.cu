/* Moving rows, and what is done to each value alone. */
#include "compute/cuda/views.cuh"

namespace esp {
namespace {

__global__ void zero_kernel(view y) {
    await_turn();
    each_octet(y.rows, y.cols, [&](int64_t r, int64_t c) { store(y, r, c, {}); });
}

/* Keeps the bits where the types agree, since a bf16 row of the stash carries some fp32 values. */
__global__ void move_kernel(view y, const int32_t *to, view x, const int32_t *from, int64_t rows,
                            int64_t cols) {
    await_turn();
    y.cols = x.cols = cols;
    each_octet(rows, cols, [&](int64_t r, int64_t c) {
        const int64_t target = to ? to[r] : r, source = from ? from[r] : r;
        if (y.dtype != ESP_BF16 || x.dtype != ESP_BF16)
            store(y, target, c, load(x, source, c));
        else if (y.whole(c) && x.whole(c))
            *y.at<uint4>(target, c) = *x.at<uint4>(source, c);
        else
            for (int64_t i = c; i < ESP_MIN(c + 8, cols); i++)
                *y.at<bf16>(target, i) = *x.at<bf16>(source, i);
    });
}

__global__ void scatter_add_kernel(view y, view x, const int32_t *rows, float scale) {
    await_turn();
    each_octet(x.rows, x.cols, [&](int64_t r, int64_t c) {
        const octet values = load(x, r, c);
        UNROLLED (i, 8)
            if (c + i < x.cols) atomicAdd(y.at<float>(rows[r], c + i), scale * values[i]);
    });
}

/* The launch is over each head's first half, padded to whole octets. */
__global__ void rotate_kernel(view x, view angles, int64_t padded, float sign) {
    await_turn();
    const int64_t half = angles.cols / 2;
    each_octet(x.rows, x.cols / angles.cols * padded, [&](int64_t r, int64_t place) {
        const int64_t head = place / padded, c = place % padded;
        const view first = x.part(2 * head, half), second = x.part(2 * head + 1, half);
        const octet a = load(first, r, c), cosine = load(angles.part(0, half), r, c);
        const octet b = load(second, r, c), sine = load(angles.part(1, half), r, c);
        octet turned;
        UNROLLED (i, 8) turned[i] = a[i] * cosine[i] - sign * b[i] * sine[i];
        store(first, r, c, turned);
        UNROLLED (i, 8) turned[i] = b[i] * cosine[i] + sign * a[i] * sine[i];
        store(second, r, c, turned);
    });
}

__device__ float logistic(float x) { return reciprocal(1 + two_to(-LOG2_E * x)); }

/* All but an LSTM's two are x times a gate between 0 and 1. */
__device__ float activation(esp_activation f, float x, float *slope) {
    if (f == ESP_SIGMOID || f == ESP_TANH) {
        const float scale = f == ESP_TANH ? 2 : 1, gate = logistic(scale * x);
        *slope = scale * scale * gate * (1 - gate);
        return scale * gate - (scale - 1);
    }
    if (f == ESP_RELU) return x * (*slope = x > 0 ? 1 : 0);
    if (f == ESP_GELU) {
        const float gate = 0.5F * erfcf(-0.70710678F * x);
        *slope = gate + 0.39894228F * x * expf(-0.5F * x * x);
        return x * gate;
    }
    /* (1 + tanh u) / 2 is the logistic function of 2 u. */
    const float linear = f == ESP_SILU ? 1 : 1.59576912F, cubic = f == ESP_SILU ? 0 : 0.07135482F;
    const float gate = logistic(x * (linear + cubic * x * x));
    *slope = gate + x * gate * (1 - gate) * (linear + 3 * cubic * x * x);
    return x * gate;
}

__global__ void activate_kernel(view y, view x, view up, esp_activation f) {
    await_turn();
    each_octet(y.rows, y.cols, [&](int64_t r, int64_t c) {
        octet values = load(x, r, c);
        const octet factors = load(up, r, c);
        float unused;
        UNROLLED (i, 8) values[i] = activation(f, values[i], &unused) * (up.data ? factors[i] : 1);
        store(y, r, c, values);
    });
}

__global__ void activate_backward_kernel(view x, view up, view dy, esp_activation f) {
    await_turn();
    each_octet(x.rows, x.cols, [&](int64_t r, int64_t c) {
        octet values = load(x, r, c), factors = load(up, r, c);
        const octet slopes = load(dy, r, c);
        UNROLLED (i, 8) {
            float slope;
            const float value = activation(f, values[i], &slope);
            values[i] = slopes[i] * slope * (up.data ? factors[i] : 1);
            factors[i] = slopes[i] * value;
        }
        store(x, r, c, values);
        if (up.data) store(up, r, c, factors);
    });
}

void zero(esp_device *dev, esp_mat y) { launch(gpu_of(dev), zero_kernel, octets(y), y); }

void gather(esp_device *dev, esp_mat y, esp_mat x, const int32_t *rows) {
    gpu *g = gpu_of(dev);
    launch(g, move_kernel, octets(y), y, nullptr, x, stage(g, rows, y.rows), y.rows, y.cols);
}

void scatter(esp_device *dev, esp_mat y, esp_mat x, const int32_t *rows) {
    gpu *g = gpu_of(dev);
    launch(g, move_kernel, octets(x), y, stage(g, rows, x.rows), x, nullptr, x.rows, x.cols);
}

void scatter_add(esp_device *dev, esp_mat y, esp_mat x, const int32_t *rows, float scale) {
    gpu *g = gpu_of(dev);
    launch(g, scatter_add_kernel, octets(x), y, x, stage(g, rows, x.rows), scale);
}

void rotate(esp_device *dev, esp_mat x, esp_mat angles, bool backward) {
    const int64_t padded = esp_round_up(angles.cols / 2, 8);
    launch(gpu_of(dev), rotate_kernel, octets(x.rows, x.cols / angles.cols * padded), x, angles,
           padded, backward ? -1 : 1);
}

void activate(esp_device *dev, esp_mat y, esp_mat x, esp_mat up, esp_activation f) {
    launch(gpu_of(dev), activate_kernel, octets(y), y, x, up, f);
}

void activate_backward(esp_device *dev, esp_mat x, esp_mat up, esp_mat dy, esp_activation f) {
    launch(gpu_of(dev), activate_backward_kernel, octets(x), x, up, dy, f);
}

} // namespace

void copy(gpu *g, esp_mat y, esp_mat x) { gather(&g->device, y, x, nullptr); }

void add_rows(esp_ops *ops) {
    ops->zero = zero;
    ops->gather = gather;
    ops->scatter = scatter;
    ops->scatter_add = scatter_add;
    ops->rotate = rotate;
    ops->activate = activate;
    ops->activate_backward = activate_backward;
}

} // namespace esp
