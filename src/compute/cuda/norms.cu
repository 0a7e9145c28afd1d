/* RMSNorm and LayerNorm, each one kernel forward and one backward; and sums down columns. */
#include "compute/cuda/views.cuh"

namespace esp {
namespace {

struct norm_view {
    view gain, bias;
    float gain_offset, epsilon;
    int64_t centered;

    norm_view(const esp_norm *n)
        : gain(n->gain), bias(n->bias), gain_offset(n->gain_offset), epsilon(n->epsilon),
          centered(n->centered) {}
};

struct moments {
    float mean, scale;
};

/* (x - mean) scale, and 0 past the stretch's end. */
__device__ octet units(const team &t, const view &x, int64_t c, moments m) {
    octet values = t.load(x, c);
    UNROLLED (i, 8) values[i] = c + i < t.width ? (values[i] - m.mean) * m.scale : 0;
    return values;
}

__device__ moments measure(const team &t, const view &x, const norm_view &norm) {
    const auto count = static_cast<float>(norm.gain.cols);
    float mean = 0, squares = 0;
    if (norm.centered) {
        t.each_octet([&](int64_t c) {
            const octet values = t.load(x, c);
            UNROLLED (i, 8) mean += values[i];
        });
        mean = team::sum(mean) / count;
    }
    t.each_octet([&](int64_t c) {
        const octet values = units(t, x, c, {mean, 1});
        UNROLLED (i, 8) squares += values[i] * values[i];
    });
    return {mean, 1 / sqrtf(team::sum(squares) / count + norm.epsilon)};
}

__device__ octet gained(octet values, const norm_view &norm, int64_t c) {
    const octet gain = load(norm.gain, 0, c);
    UNROLLED (i, 8) values[i] *= gain[i] + norm.gain_offset;
    return values;
}

__global__ void norm_kernel(view y, view x, norm_view norm) {
    await_turn();
    const team t(x, norm.gain.cols);
    const moments m = measure(t, x, norm);
    t.each_octet([&](int64_t c) {
        octet values = gained(units(t, x, c, m), norm, c);
        const octet bias = load(norm.bias, 0, c);
        UNROLLED (i, 8) values[i] += bias[i];
        t.store(y, c, values);
    });
}

__global__ void norm_backward_kernel(view dx, view dy, view x, norm_view norm, view base) {
    await_turn();
    const team t(x, norm.gain.cols);
    const moments m = measure(t, x, norm);
    float mean = 0, along = 0;
    t.each_octet([&](int64_t c) {
        const octet slopes = gained(t.load(dy, c), norm, c), unit = units(t, x, c, m);
        UNROLLED (i, 8) {
            mean += slopes[i];
            along += slopes[i] * unit[i];
        }
    });
    mean = norm.centered ? team::sum(mean) / static_cast<float>(norm.gain.cols) : 0;
    along = team::sum(along) / static_cast<float>(norm.gain.cols);
    t.each_octet([&](int64_t c) {
        const octet slopes = gained(t.load(dy, c), norm, c), unit = units(t, x, c, m);
        octet values = t.load(base, c);
        UNROLLED (i, 8) values[i] += (slopes[i] - mean - unit[i] * along) * m.scale;
        t.store(dx, c, values);
    });
}

__global__ void moments_kernel(moments *out, view x, norm_view norm) {
    await_turn();
    const team t(x, norm.gain.cols);
    const moments m = measure(t, x, norm);
    if (t.leads()) out[t.index] = m;
}

enum { COLUMN_ROWS = 64, COLUMN_THREADS = 128 };

/* Adds dy's stretches of `width` to dbias, and their products with x's units to dgain. */
__global__ void column_kernel(float *dgain, float *dbias, view dy, view x, const moments *all,
                              int64_t width) {
    await_turn();
    const int64_t c = int64_t{blockIdx.y} * COLUMN_THREADS + threadIdx.x;
    const int64_t first = int64_t{blockIdx.x} * COLUMN_ROWS;
    if (c >= dy.cols) return;
    const int64_t parts = dy.cols / width, part = c / width;
    float gain = 0, bias = 0;
    for (int64_t r = first; r < ESP_MIN(first + COLUMN_ROWS, dy.rows); r++) {
        const float slope = load_one(dy, r, c);
        bias += slope;
        if (!dgain) continue;
        const moments m = all[r * parts + part];
        gain += slope * (load_one(x, r, c) - m.mean) * m.scale;
    }
    if (dgain) atomicAdd(dgain + c % width, gain);
    if (dbias) atomicAdd(dbias + c % width, bias);
}

void sum_columns(gpu *g, esp_mat dgain, esp_mat dbias, esp_mat dy, esp_mat x, const moments *all,
                 int64_t width) {
    launch(g, column_kernel,
           {{blocks(dy.rows, COLUMN_ROWS), blocks(dy.cols, COLUMN_THREADS)}, COLUMN_THREADS},
           static_cast<float *>(dgain.data), static_cast<float *>(dbias.data), dy, x, all, width);
}

void sum_rows(esp_device *dev, esp_mat dbias, esp_mat dy) {
    sum_columns(gpu_of(dev), {}, dbias, dy, {}, nullptr, dy.cols);
}

void normalise(esp_device *dev, esp_mat y, esp_mat x, const esp_norm *norm) {
    launch(gpu_of(dev), norm_kernel, teams(x, norm->gain.cols), y, x, norm);
}

void norm_backward(esp_device *dev, esp_mat dx, esp_mat dgain, esp_mat dbias, esp_mat dy, esp_mat x,
                   const esp_norm *norm, esp_mat base) {
    gpu *g = gpu_of(dev);
    const int64_t width = norm->gain.cols;
    if (dgain.data || dbias.data) { /* first, since dx may be dy */
        auto *all =
            static_cast<moments *>(scratch(g, OWN, x.rows * x.cols / width * sizeof(moments)));
        launch(g, moments_kernel, teams(x, width), all, x, norm);
        sum_columns(g, dgain, dbias, dy, x, all, width);
    }
    launch(g, norm_backward_kernel, teams(x, width), dx, dy, x, norm, base);
}

} // namespace

void add_norms(esp_ops *ops) {
    ops->norm = normalise;
    ops->norm_backward = norm_backward;
    ops->sum_rows = sum_rows;
}

} // namespace esp
