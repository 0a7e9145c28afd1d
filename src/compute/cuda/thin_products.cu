/* Products with few rows, as in decoding, or with few columns, as an adapter's. Their time is that
 * of launching and of reading, so one launch makes several sums, each with all its terms, and
 * widens quantised weights as it reads them.
 *
 * A block makes one small tile of a result. Its warps share out the inputs, and read their factors
 * straight from memory. */
#include "compute/cuda/fragments.cuh"
#include "compute/cuda/weights.cuh"

namespace esp {
namespace {

constexpr int WARPS = 8, THREADS = WARPS * WARP, STEP = 64 /* inputs: a line of each row */;
constexpr int FEW_ROWS = 16, MOST_ROWS = 64, FEW_COLS = 64, SMALL = 1 << 29 /* multiply-adds */;

struct term {
    const bf16 *x;
    int64_t stride;
    weight_view w; /* has no columns if there is no such term */
};

struct sum {
    view y, bias;
    term terms[2];
    int64_t end_tile;
};

struct job {
    sum sums[ESP_MOST_STRIPS];
    view base;
};

/* The order of inputs is free, as long as both factors have the same. So a lane takes 8 that lie
 * together, from each of its two rows, for two products. */
struct lines {
    uint4 rows[2];
    __device__ factor operator[](int i) const {
        return i ? factor{{rows[0].z, rows[1].z, rows[0].w, rows[1].w}}
                 : factor{{rows[0].x, rows[1].x, rows[0].y, rows[1].y}};
    }
};

__device__ uint4 first_values(uint4 all, int64_t count) {
    octet values = widen(all);
    UNROLLED (i, 8) values[i] = i < count ? values[i] : 0;
    return narrow(values);
}

/* Only a ragged term's rows may end inside an octet. Rows past the end repeat the last, and are not
 * stored. */
template <int DOWN, int ACROSS, class F>
__device__ void add_term(square (&sums)[DOWN][ACROSS], const term &t, const view &y, int64_t row,
                         int64_t col, int first, bool ragged, F read_weight) {
#pragma unroll 2
    for (int at = first; at < t.w.cols; at += WARPS * STEP) {
        lines x[2][DOWN], w[2][ACROSS];
        UNROLLED (side, 2) {
            const int wanted = at + 32 * side + lane() % 4 * 8, c = wanted < t.w.cols ? wanted : 0;
            UNROLLED (half, 2) {
                UNROLLED (n, ACROSS)
                    w[side][n].rows[half] =
                        read_weight(ESP_MIN(col + 16 * n + lane_row(half), y.cols - 1), c);
                UNROLLED (m, DOWN) {
                    const int64_t r = ESP_MIN(row + 16 * m + lane_row(half), y.rows - 1);
                    x[side][m].rows[half] =
                        c == wanted ? *reinterpret_cast<const uint4 *>(t.x + r * t.stride + c)
                                    : make_uint4(0, 0, 0, 0);
                }
                if (!ragged) continue;
                UNROLLED (n, ACROSS)
                    w[side][n].rows[half] = first_values(w[side][n].rows[half], t.w.cols - c);
                UNROLLED (m, DOWN)
                    x[side][m].rows[half] = first_values(x[side][m].rows[half], t.w.cols - c);
            }
        }
        UNROLLED (i, 4)
            UNROLLED (m, DOWN)
                UNROLLED (n, ACROSS) multiply(sums[m][n], x[i / 2][m][i % 2], w[i / 2][n][i % 2]);
    }
}

/* The weights need not wait for the kernel before. Long rows get only a start. */
__device__ void prefetch_rows(const weight_view &w, int64_t first, int64_t count) {
    constexpr int64_t LINE = 128, MOST_BYTES = 8192;
    for (int64_t r = warp(); r < count; r += WARPS)
        for (int64_t at = lane() * LINE; at < ESP_MIN(w.row_bytes, MOST_BYTES); at += WARP * LINE)
            prefetch(w.data + (first + r) * w.row_bytes + at);
}

template <int DOWN, int ACROSS> struct alignas(16) partial_sums {
    float of[WARPS][16 * DOWN][16 * ACROSS + 8];
};

/* The grid is the tiles across all results, and the tiles down. */
template <int DOWN, int ACROSS, int BITS>
__global__ void __launch_bounds__(THREADS, 2) thin_kernel(job j) {
    int which = 0;
    while (blockIdx.x >= j.sums[which].end_tile) which++;
    const sum s = j.sums[which];
    const int64_t row = int64_t{blockIdx.y} * 16 * DOWN,
                  col = (blockIdx.x - (which ? j.sums[which - 1].end_tile : 0)) * 16 * ACROSS;
    if (!blockIdx.y)
        UNROLLED (i, 2)
            prefetch_rows(s.terms[i].w, col, ESP_MIN(s.y.cols - col, int64_t{16} * ACROSS));
    await_turn();
    square sums[DOWN][ACROSS] = {};
    UNROLLED (i, 2) {
        const term &t = s.terms[i];
        /* A short second term goes to the warp that has least of the first. */
        const int first = STEP * (i ? WARPS - 1 - warp() : warp());
        weight_view w = t.w;
        w.bits = BITS; /* as it was, but known to the compiler */
        if (i) w.bits = 16;
        add_term(sums, t, s.y, row, col, first, i > 0, [&](int64_t r, int64_t c) {
            return w.bits == 16 ? *w.codes<uint4>(r, c) : dequantise(w, r, c);
        });
    }
    auto &partial = static_cast<partial_sums<DOWN, ACROSS> *>(shared_memory())->of;
    UNROLLED (m, DOWN)
        UNROLLED (n, ACROSS)
            UNROLLED (e, 8)
                partial[warp()][16 * m + lane_row(e / 2 % 2)][16 * n + lane_col(e)] = sums[m][n][e];
    __syncthreads();
    const int r = static_cast<int>(threadIdx.x) / (2 * ACROSS),
              c = static_cast<int>(threadIdx.x) % (2 * ACROSS) * 8;
    if (r >= 16 * DOWN || row + r >= s.y.rows || col + c >= s.y.cols) return;
    const octet base = load(j.base, row + r, col + c), bias = load(s.bias, 0, col + c);
    octet total = {};
    UNROLLED (w, WARPS)
        UNROLLED (i, 8) total[i] += partial[w][r][c + i];
    UNROLLED (i, 8) total[i] += base[i] + bias[i];
    store(s.y, row + r, col + c, total);
}

term term_of(const sum_of_products &s, int i) {
    const esp_weight none = {};
    if (i >= s.count) return {nullptr, 0, &none};
    return {static_cast<const bf16 *>(s.terms[i].x.data), s.terms[i].x.stride, s.terms[i].w};
}

template <int DOWN, int ACROSS>
void start(gpu *g, const sum_of_products *sums, int count, esp_mat base) {
    unsigned tiles = 0;
    const auto next = [&](int i) -> sum {
        const sum_of_products &s = sums[ESP_MIN(i, count - 1)];
        if (i < count) tiles += blocks(s.y.cols, 16L * ACROSS);
        return {s.y, s.bias, {term_of(s, 0), term_of(s, 1)}, tiles};
    };
    const job j = {{next(0), next(1), next(2)}, base};
    const int bits = j.sums->terms->w.bits;
    launch(g,
           bits == 16  ? thin_kernel<DOWN, ACROSS, 16>
           : bits == 8 ? thin_kernel<DOWN, ACROSS, 8>
                       : thin_kernel<DOWN, ACROSS, 4>,
           {{tiles, blocks(sums->y.rows, 16L * DOWN)}, THREADS, sizeof(partial_sums<DOWN, ACROSS>)},
           j);
}

bool is_readable(const sum_of_products &s, int bits) {
    for (int i = 0; i < s.count; i++) {
        const view x = s.terms[i].x;
        if (x.dtype != ESP_BF16 || !x.aligned || (!i && x.cols % 8) || x.data == s.y.data ||
            weight_view(s.terms[i].w).bits != (i ? 16 : bits))
            return false;
    }
    return true;
}

} // namespace

bool multiply_thinly(gpu *g, const sum_of_products *sums, int count, esp_mat base) {
    const int bits = weight_view(sums->terms[0].w).bits;
    const int64_t rows = sums->y.rows;
    int64_t cols = 0;
    for (int i = 0; i < count; i++) {
        if (!is_readable(sums[i], bits)) return false;
        cols += sums[i].y.cols;
    }
    /* Each tile reads its own rows of both factors, which costs more than it saves once there are
     * many. */
    const bool is_small = rows * cols * sums->terms[0].x.cols <= SMALL;
    if (!(rows <= FEW_ROWS || (rows <= MOST_ROWS && (is_small || bits < 16)) ||
          (cols <= FEW_COLS && rows <= SPAN_ROWS)))
        return false;
    const auto fills = [&](int64_t height, int64_t width) {
        return 10 * esp_ceil_div(rows, height) * esp_ceil_div(cols, width) >= 9L * g->processors;
    };
    const bool is_wide = cols > FEW_COLS && fills(16, 32);
    if (is_wide && rows > 16 && fills(32, 32))
        start<2, 2>(g, sums, count, base);
    else if (is_wide)
        start<1, 2>(g, sums, count, base);
    else
        start<1, 1>(g, sums, count, base);
    return true;
}

} // namespace esp
