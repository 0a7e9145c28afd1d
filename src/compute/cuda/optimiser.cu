/* AdamW, and the gradient's norm. */
#include "compute/cuda/views.cuh"

namespace esp {
namespace {

enum { THREADS = 256, MOST_BLOCKS = 1024 };

__global__ void adamw_kernel(view p, view m, view v, view g, esp_adamw_step s) {
    await_turn();
    each_octet(1, p.cols, [&](int64_t, int64_t c) {
        octet values = load(p, 0, c), first = load(m, 0, c), second = load(v, 0, c);
        const octet grads = load(g, 0, c);
        UNROLLED (i, 8) {
            const float grad = grads[i] * s.grad_scale;
            first[i] = s.beta1 * first[i] + (1 - s.beta1) * grad;
            second[i] = s.beta2 * second[i] + (1 - s.beta2) * grad * grad;
            const float move =
                first[i] / s.correction1 / (sqrtf(second[i] / s.correction2) + s.epsilon);
            values[i] = values[i] * (1 - s.rate * s.decay) - s.rate * move;
        }
        store(p, 0, c, values);
        store(m, 0, c, first);
        store(v, 0, c, second);
    });
}

/* The order of sums follows from the length alone, so ranks with one gradient get one norm. */
__global__ void squares_kernel(double *of_blocks, view x) {
    await_turn();
    const int64_t step = 8 * int64_t{gridDim.x} * THREADS;
    double sum = 0;
    for (int64_t c = 8 * (int64_t{blockIdx.x} * THREADS + threadIdx.x); c < x.cols; c += step) {
        const octet values = load(x, 0, c);
        float squares = 0;
        UNROLLED (i, 8) squares += values[i] * values[i];
        sum += squares;
    }
    sum = across_block(sum, plus());
    if (!threadIdx.x) of_blocks[blockIdx.x] = sum;
}

void adamw(esp_device *dev, esp_mat p, esp_mat m, esp_mat v, esp_mat g,
           const esp_adamw_step *step) {
    launch(gpu_of(dev), adamw_kernel, octets(p), p, m, v, g, *step);
}

double sum_squares(esp_device *dev, esp_mat x) {
    gpu *g = gpu_of(dev);
    const unsigned count = ESP_MIN(blocks(x.cols, 8 * THREADS), unsigned{MOST_BLOCKS});
    double sums[MOST_BLOCKS], total = 0;
    auto *of_blocks = static_cast<double *>(scratch(g, OWN, sizeof sums));
    launch(g, squares_kernel, {count, THREADS, BLOCK_SCRATCH}, of_blocks, x);
    if (!transfer(g, sums, of_blocks, count * sizeof *sums, cudaMemcpyDeviceToHost)) return NAN;
    for (unsigned i = 0; i < count; i++) total += sums[i];
    return total;
}

} // namespace

void add_optimiser(esp_ops *ops) {
    ops->adamw = adamw;
    ops->sum_squares = sum_squares;
}

} // namespace esp
