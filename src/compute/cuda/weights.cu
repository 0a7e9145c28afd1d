/* Bringing values to the GPU and back, and storing and reading weights. */
#include "compute/cuda/weights.cuh"

namespace esp {
namespace {

/* The source of an upload or a pack, which alone may be f16 or transposed. */
struct source {
    view m;
    float scale;
    int32_t transposed;

    __device__ float at(int64_t r, int64_t c) const {
        const int64_t row = transposed ? c : r, col = transposed ? r : c;
        return scale * (m.dtype == ESP_F16 ? esp_from_f16(*m.at<uint16_t>(row, col))
                                           : load_one(m, row, col));
    }
};

__global__ void convert_kernel(view y, source x) {
    await_turn();
    each_octet(y.rows, y.cols, [&](int64_t r, int64_t c) {
        octet values;
        if (x.transposed || x.m.dtype == ESP_F16) {
            UNROLLED (i, 8) values[i] = c + i < y.cols ? x.at(r, c + i) : 0;
        } else {
            values = load(x.m, r, c);
            UNROLLED (i, 8) values[i] *= x.scale;
        }
        store(y, r, c, values);
    });
}

/* The launch is over an octet for each group. */
__global__ void quantise_kernel(weight_view w, int64_t rows, int64_t groups, source x) {
    await_turn();
    each_octet(rows, 8 * groups, [&](int64_t r, int64_t place) {
        const int64_t c = place / 8 * ESP_GROUP_SIZE,
                      count = ESP_MIN(w.cols - c, int64_t{ESP_GROUP_SIZE});
        float values[ESP_GROUP_SIZE];
        for (int i = 0; i < count; i++) values[i] = x.at(r, c + i);
        const esp_quantised q =
            esp_quantise_group(values, static_cast<int>(count), w.bits == 8 ? ESP_Q8 : ESP_Q4);
        w.grid(r, c)[0] = q.scale;
        w.grid(r, c)[1] = q.offset;
        uint8_t *bytes = w.codes<uint8_t>(r, c);
        for (int i = 0; i < ESP_GROUP_SIZE * w.bits / 8; i++)
            bytes[i] = w.bits == 8 ? q.codes[i] : q.codes[2 * i] | q.codes[2 * i + 1] << 4;
    });
}

/* y[r] = scale w[ids[r]], or w[r] with no ids */
__global__ void embed_kernel(view y, weight_view w, const int32_t *ids, float scale, int32_t add) {
    await_turn();
    each_octet(y.rows, y.cols, [&](int64_t r, int64_t c) {
        octet values = add ? load(y, r, c) : octet{};
        const octet row = load(w, ids ? ids[r] : r, c);
        UNROLLED (i, 8) values[i] += scale * row[i];
        store(y, r, c, values);
    });
}

bool is_on_device(const void *pointer) {
    cudaPointerAttributes attributes;
    return cudaPointerGetAttributes(&attributes, pointer) == cudaSuccess &&
           attributes.type == cudaMemoryTypeDevice;
}

/* Calls use(first, count, source) for slices of the rows of x, or of its transpose, which it brings
 * to the device unless they are there. */
template <class F>
void each_slice(gpu *g, esp_mat x, bool on_device, bool transposed, float scale, F use) {
    const int64_t rows = transposed ? x.cols : x.rows;
    const int64_t step =
        transposed || on_device ? rows : esp_round_up(g->device.span_rows, ESP_WEIGHT_ROWS);
    for (int64_t first = 0; first < rows; first += step) {
        const int64_t count = ESP_MIN(step, rows - first);
        esp_mat slice = transposed ? x : esp_mat_rows(x, first, count);
        if (!on_device) {
            const size_t bytes =
                ((slice.rows - 1) * slice.stride + slice.cols) * esp_dtype_size(slice.dtype);
            void *raw = scratch(g, OWN, bytes);
            if (!transfer(g, raw, slice.data, bytes, cudaMemcpyHostToDevice)) return;
            slice.data = raw;
        }
        use(first, count, source{slice, scale, transposed});
    }
}

void upload(esp_device *dev, esp_mat y, esp_mat x, bool transposed) {
    gpu *g = gpu_of(dev);
    each_slice(g, x, false, transposed, 1, [&](int64_t first, int64_t count, const source &from) {
        launch(g, convert_kernel, octets(count, y.cols), esp_mat_rows(y, first, count), from);
    });
}

void download(esp_device *dev, float *y, esp_mat x) {
    gpu *g = gpu_of(dev);
    const size_t bytes = sizeof(float) * x.rows * x.cols;
    if (x.dtype != ESP_F32 || (x.stride != x.cols && x.rows > 1)) {
        const esp_mat plain = esp_matrix(scratch(g, OWN, bytes), x.rows, x.cols);
        copy(g, plain, x);
        x = plain;
    }
    transfer(g, y, x.data, bytes, cudaMemcpyDeviceToHost);
}

size_t weight_bytes(int64_t rows, int64_t cols, esp_dtype dtype) {
    const esp_weight w = {nullptr, rows, cols, dtype};
    return rows * weight_view(&w).row_bytes;
}

esp_mat matrix_of(const esp_weight &w) {
    return {w.data, w.rows, w.cols, weight_view(&w).row_bytes / 2, ESP_BF16};
}

void pack(esp_device *dev, const esp_weight *w, esp_mat x, bool transposed, float scale) {
    gpu *g = gpu_of(dev);
    const int64_t groups = esp_ceil_div(w->cols, ESP_GROUP_SIZE);
    each_slice(g, x, is_on_device(x.data), transposed, scale,
               [&](int64_t first, int64_t count, const source &from) {
                   const esp_weight part = esp_weight_rows(dev, w, first, count);
                   if (esp_is_quantised(w->dtype))
                       launch(g, quantise_kernel, octets(count, 8 * groups), &part, count, groups,
                              from);
                   else
                       launch(g, convert_kernel, octets(count, w->cols), matrix_of(part), from);
               });
}

void embed(esp_device *dev, esp_mat y, const esp_weight *w, const int32_t *ids, float scale,
           bool add) {
    gpu *g = gpu_of(dev);
    launch(g, embed_kernel, octets(y), y, w, stage(g, ids, y.rows), scale, add);
}

} // namespace

bool stack(esp_weight *w, const esp_weight *next) {
    const weight_view first(w), second(next);
    if (first.bits != second.bits || first.cols != second.cols ||
        first.data + w->rows * first.row_bytes != second.data)
        return false;
    w->rows += next->rows;
    return true;
}

esp_mat weight_slice(gpu *g, const esp_weight *w, int64_t first) {
    esp_weight rest = esp_weight_rows(&g->device, w, first, w->rows - first);
    if (!esp_is_quantised(w->dtype)) return matrix_of(rest);
    enum { MOST_VALUES = 1 << 26 };
    const int64_t most = ESP_MIN(g->device.span_rows, esp_ceil_div(MOST_VALUES, w->cols));
    rest.rows = ESP_MIN(rest.rows, esp_round_up(most, ESP_WEIGHT_ROWS));
    const esp_mat widened = scratch_matrix(g, WIDENED_WEIGHT, rest.rows, rest.cols, ESP_BF16);
    embed(&g->device, widened, &rest, nullptr, 1, false);
    return widened;
}

void add_weights(esp_ops *ops) {
    ops->weight_bytes = weight_bytes;
    ops->upload = upload;
    ops->download = download;
    ops->pack = pack;
    ops->embed = embed;
}

} // namespace esp
