/* From the projections to attention in one kernel: the heads' norms, the rotation and the store. A
 * team has one head. Each lane holds an octet of its first half, and the one that turns with it. */
#include "compute/cuda/attention.cuh"

namespace esp {
namespace {

struct job {
    view qkv, raw, angles, q_gain, k_gain;
    int32_t queries, keys; /* heads */
    int32_t half, count;   /* of a head's values; of the heads that are worked on */
    float gain_offset, epsilon;

    job(esp_mat all, const esp_heads *h, bool with_values)
        : qkv(all), raw(h->raw), angles(h->angles), q_gain(h->norms[0].gain),
          k_gain(h->norms[1].gain),
          queries(static_cast<int32_t>(all.cols / h->kv.head_dim - 2 * h->kv.heads)),
          keys(static_cast<int32_t>(h->kv.heads)), half(static_cast<int32_t>(h->kv.head_dim / 2)),
          count(queries + (with_values ? 2 : 1) * keys), gain_offset(h->norms[0].gain_offset),
          epsilon(h->norms[0].epsilon) {}

    bool is_regular(const esp_heads *h) const {
        const auto is = [](const view &m, esp_dtype dtype) {
            return !m.data || (m.aligned && m.dtype == dtype);
        };
        return h->kv.head_dim % 16 == 0 && half <= 8 * WARP && is(qkv, ESP_BF16) &&
               is(raw, ESP_BF16) && is(angles, ESP_F32) && is(q_gain, ESP_F32) &&
               is(k_gain, ESP_F32) && !h->norms[0].centered && !h->norms[1].centered &&
               h->norms[1].gain_offset == gain_offset && h->norms[1].epsilon == epsilon;
    }

    shape launch_shape() const {
        const unsigned lanes = power_of_two(half / 8, WARP);
        return {{static_cast<unsigned>(qkv.rows), blocks(count, THREADS / lanes)},
                {lanes, THREADS / lanes}};
    }
};

struct halves {
    octet of[2];
};

/* A lane with no values holds zeros, and still takes part in its warp's sums. */
struct member {
    const job &j;
    int head, c;
    bool works, is_value;

    __device__ member(const job &all)
        : j(all), head(static_cast<int>(blockIdx.y * blockDim.y + threadIdx.y)),
          c(static_cast<int>(8 * threadIdx.x)), works(head < j.count && c < j.half),
          is_value(head >= j.queries + j.keys) {}

    __device__ uint4 *at(const view &m, int side) const {
        return reinterpret_cast<uint4 *>(m.data) +
               (blockIdx.x * m.stride + (2 * head + side) * j.half + c) / 8;
    }
    __device__ halves read(const view &m) const {
        return works ? halves{{widen(*at(m, 0)), widen(*at(m, 1))}} : halves{};
    }
    __device__ halves read_floats(const view &m, int64_t row) const {
        if (!works || is_value || !m.data) return {};
        const float *first = reinterpret_cast<float *>(m.data) + row * m.stride + c;
        return {{load_floats(first), load_floats(first + j.half)}};
    }
    __device__ halves gains() const {
        halves g = read_floats(head < j.queries ? j.q_gain : j.k_gain, 0);
        UNROLLED (i, 16) g.of[i / 8][i % 8] += j.gain_offset;
        return g;
    }
    __device__ float mean_of_products(const halves &a, const halves &b) const {
        float sum = 0;
        UNROLLED (i, 16) sum += a.of[i / 8][i % 8] * b.of[i / 8][i % 8];
        return team::sum(sum) / static_cast<float>(2 * j.half);
    }
    __device__ float scale_of(const halves &x) const {
        return 1 / sqrtf(mean_of_products(x, x) + j.epsilon);
    }
};

__device__ void rotate(halves &x, const halves &angles, float sign) {
    UNROLLED (i, 8) {
        const float a = x.of[0][i], b = x.of[1][i];
        x.of[0][i] = a * angles.of[0][i] - sign * b * angles.of[1][i];
        x.of[1][i] = b * angles.of[0][i] + sign * a * angles.of[1][i];
    }
}

__global__ void heads_kernel(job j, pages kv, const int32_t *slots) {
    await_turn();
    const member m(j);
    const int slot = slots[blockIdx.x];
    halves x = m.read(j.raw.data && !m.is_value ? j.raw : j.qkv);
    const halves angles = m.read_floats(j.angles, blockIdx.x), gains = m.gains();
    if (j.raw.data) {
        const float scale = m.scale_of(x);
        if (!m.is_value)
            UNROLLED (i, 16) x.of[i / 8][i % 8] *= scale * gains.of[i / 8][i % 8];
    }
    if (j.angles.data && !m.is_value) rotate(x, angles, 1);
    if (!m.works) return;
    UNROLLED (side, 2) {
        const uint4 values = narrow(x.of[side]);
        if (!m.is_value) *m.at(j.qkv, side) = values;
        if (m.head >= j.queries)
            *kv.at(slot / ESP_PAGE, m.head - j.queries - (m.is_value ? j.keys : 0), m.is_value,
                   slot % ESP_PAGE, side * j.half + m.c) = values;
    }
}

__global__ void heads_backward_kernel(job j) {
    await_turn();
    const member m(j);
    halves slopes = m.read(j.qkv);
    const halves x = m.read(j.raw), gains = m.gains();
    if (j.angles.data) rotate(slopes, m.read_floats(j.angles, blockIdx.x), -1);
    UNROLLED (i, 16) slopes.of[i / 8][i % 8] *= gains.of[i / 8][i % 8];
    const float scale = m.scale_of(x), along = m.mean_of_products(slopes, x) * scale * scale;
    UNROLLED (i, 16) {
        float &slope = slopes.of[i / 8][i % 8];
        slope = (slope - x.of[i / 8][i % 8] * along) * scale;
    }
    if (m.works)
        UNROLLED (side, 2) *m.at(j.qkv, side) = narrow(slopes.of[side]);
}

bool ready_heads(esp_device *dev, esp_mat qkv, const esp_heads *h, const int32_t *slots) {
    gpu *g = gpu_of(dev);
    const job j(qkv, h, true);
    if (!j.is_regular(h)) return false;
    launch(g, heads_kernel, j.launch_shape(), j, h->kv, stage(g, slots, qkv.rows));
    return true;
}

bool ready_heads_backward(esp_device *dev, esp_mat dqkv, const esp_heads *h) {
    const job j(dqkv, h, false);
    if (!j.is_regular(h) || !h->raw.data || h->dgains[0].data || h->dgains[1].data) return false;
    launch(gpu_of(dev), heads_backward_kernel, j.launch_shape(), j);
    return true;
}

} // namespace

void add_heads(esp_ops *ops) {
    ops->ready_heads = ready_heads;
    ops->ready_heads_backward = ready_heads_backward;
}

} // namespace esp
