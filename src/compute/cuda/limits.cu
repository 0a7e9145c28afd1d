/* The GPU's own limits: a large bf16 product, and a read of its memory. */
#include "compute/cuda/views.cuh"

namespace esp {
namespace {

enum { PRODUCTS = 20 };

/* Zeros would take less power, and so run faster than real work does. */
__global__ void noise_kernel(view y) {
    await_turn();
    each_octet(y.rows, y.cols, [&](int64_t r, int64_t c) {
        octet values;
        UNROLLED (i, 8) {
            uint64_t bits = (r * y.cols + c + i) * 0x9E3779B97F4A7C15;
            bits = (bits ^ bits >> 32) * 0x9E3779B97F4A7C15;
            values[i] = static_cast<float>(bits >> 48) * 0x1p-15F - 1;
        }
        store(y, r, c, values);
    });
}

double multiply_idly(esp_device *dev) {
    gpu *g = gpu_of(dev);
    const int64_t n = ESP_MIN(8192, esp_round_up(64L * g->processors, 128));
    const esp_mat all = scratch_matrix(g, OWN, 3 * n, n, ESP_BF16);
    if (!all.data) return 0;
    const esp_weight w = {all.data, n, n, ESP_BF16};
    const esp_term term = {esp_mat_rows(all, n, n), &w};
    launch(g, noise_kernel, octets(2 * n, n), esp_mat_rows(all, 0, 2 * n));
    for (int i = 0; i < PRODUCTS; i++)
        dev->ops->linear(dev, esp_mat_rows(all, 2 * n, n), &term, 1, {}, {});
    settle(g);
    return static_cast<double>(PRODUCTS * n * n * n);
}

void read_idly(esp_device *dev, const void *memory, size_t bytes) {
    dev->ops->sum_squares(dev, esp_matrix(const_cast<void *>(memory), 1,
                                          static_cast<int64_t>(bytes / sizeof(float))));
}

} // namespace

void add_limits(esp_ops *ops) {
    ops->multiply_idly = multiply_idly;
    ops->read_idly = read_idly;
}

} // namespace esp
