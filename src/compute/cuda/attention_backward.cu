/* Flash attention's backward pass over a token tree.
 *
 * A block holds 64 consecutive keys, and takes past them some queries of one segment that sees
 * them: their own, or a descendant. A shared prefix so has many blocks, which add into fp32 sums.
 * With P the softmax, computed again: dV = P^T dY     dS = scale P (dY V^T - dY . Y)     dK = dS^T
 * Q     dQ = dS K */
#include "compute/cuda/attention.cuh"

namespace esp {
namespace {

constexpr int KEYS = 16 * WARPS, QUERIES_OF_A_TASK = 2048;

struct task {
    int32_t key_row, key_depth, keys;
    int32_t row, depth; /* of the segment */
    int32_t first, end; /* of its queries */
};

struct job {
    view qkv, dy, lse;
    heads h;
    const task *tasks;
    const float *dots; /* dY . Y, of each row and query head */
    float *sums;       /* dqkv, with heads of h.width */

    __host__ __device__ int query_heads() const { return h.keys * h.group; }
    __host__ __device__ int64_t sum_cols() const {
        return int64_t{query_heads() + 2 * h.keys} * h.width;
    }
};

template <int D> struct tiles {
    /* The widest heads take fewer queries, to fit every GPU, and two blocks' registers. */
    static constexpr int QUERIES = D > 128 ? 16 : 32, COLS = D / ((D + 127) / 128);
    tile<KEYS, D> k, v;
    tile<QUERIES, D> q, dy;
    tile<KEYS, QUERIES> ds;
    float lse[QUERIES], dots[QUERIES];
    int depths[QUERIES]; /* -1 where there is no query */
};

__global__ void dot_kernel(float *dots, view dy, view y, int64_t size) {
    await_turn();
    const team t(y, size);
    float sum = 0;
    t.each_octet([&](int64_t c) {
        const octet a = t.load(dy, c), b = t.load(y, c);
        UNROLLED (i, 8) sum += a[i] * b[i];
    });
    sum = team::sum(sum);
    if (t.leads()) dots[t.index] = sum;
}

template <int D>
__device__ void fill_queries(tiles<D> &shared, const job &j, const task &t, int first) {
    const auto locate = [&](int i) { return j.h.query(t.row, first + i); };
    fill(shared.q, j.qkv, j.h.size, t.end - first, locate);
    fill(shared.dy, j.dy, j.h.size, t.end - first, locate);
    const int i = static_cast<int>(threadIdx.x);
    if (i >= tiles<D>::QUERIES) return;
    const bool present = first + i < t.end;
    const place p = locate(i);
    shared.depths[i] = present ? t.depth + p.row - t.row : -1;
    shared.lse[i] = present ? load_one(j.lse, p.row, p.head) * LOG2_E : 0;
    shared.dots[i] = present ? j.dots[int64_t{p.row} * j.query_heads() + p.head] : 0;
}

/* Adds a square's first `count` rows to the sums: row i at column `col` of head locate(i). */
template <class F>
__device__ void add_square(const job &j, const square &s, int count, int col, F locate) {
    UNROLLED (half, 2) {
        if (lane_row(half) >= count) continue;
        const place p = locate(lane_row(half));
        float *head = j.sums + p.row * j.sum_cols() + int64_t{p.head} * j.h.width;
        UNROLLED (side, 2) {
            const int e = 4 * side + 2 * half;
            if (col + lane_col(e) < j.h.width) add_pair(head + col + lane_col(e), s[e], s[e + 1]);
        }
    }
}

/* dQ += dS K, for the warp's columns from `col` on. */
template <int D>
__device__ void add_query_slopes(const tiles<D> &shared, const job &j, const task &t, int first,
                                 int col) {
    constexpr int DOWN = tiles<D>::QUERIES / 16, ACROSS = tiles<D>::COLS / WARPS / 16;
    square dq[DOWN][ACROSS] = {};
    UNROLLED (k, KEYS / 16) {
        factor keys[ACROSS];
        UNROLLED (n, ACROSS) keys[n] = load_transposed(shared.k, 16 * k, col + 16 * n);
        UNROLLED (m, DOWN) {
            const factor slopes = load_transposed(shared.ds, 16 * k, 16 * m);
            UNROLLED (n, ACROSS) multiply(dq[m][n], slopes, keys[n]);
        }
    }
    UNROLLED (m, DOWN)
        UNROLLED (n, ACROSS)
            add_square(j, dq[m][n], t.end - first - 16 * m, col + 16 * n,
                       [&](int i) { return j.h.query(t.row, first + 16 * m + i); });
}

/* The grid is tasks, key heads and stretches of a head's columns. Scores are held transposed, with
 * 16 keys to a warp. */
template <int D> __global__ void __launch_bounds__(THREADS) backward_kernel(job j) {
    await_turn();
    auto &shared = *static_cast<tiles<D> *>(shared_memory());
    constexpr int QUERIES = tiles<D>::QUERIES, COLS = tiles<D>::COLS;
    const task t = j.tasks[blockIdx.x];
    const int own_key = 16 * warp(), col = static_cast<int>(blockIdx.z) * COLS;
    const int key_head = j.query_heads() + static_cast<int>(blockIdx.y),
              value_head = key_head + j.h.keys;
    square dk[COLS / 16] = {}, dv[COLS / 16] = {};
    fill(shared.k, j.qkv, j.h.size, t.keys, [&](int i) { return place{t.key_row + i, key_head}; });
    fill(shared.v, j.qkv, j.h.size, t.keys, [&](int i) {
        return place{t.key_row + i, value_head};
    });
    fill_queries(shared, j, t, t.first);
    for (int first = t.first; first < t.end; first += QUERIES) {
        await_copies();
        __syncthreads();
        square scores[QUERIES / 16] = {}, dscores[QUERIES / 16] = {};
        UNROLLED (n, D / 16) {
            const factor k = load_factor(shared.k, own_key, 16 * n),
                         v = load_factor(shared.v, own_key, 16 * n);
            UNROLLED (m, QUERIES / 16) {
                multiply(scores[m], k, load_factor(shared.q, 16 * m, 16 * n));
                multiply(dscores[m], v, load_factor(shared.dy, 16 * m, 16 * n));
            }
        }
        UNROLLED (m, QUERIES / 16) {
            square &p = scores[m], &ds = dscores[m];
            UNROLLED (e, 8) {
                const int key = own_key + lane_row(e / 2 % 2), query = 16 * m + lane_col(e);
                const int behind = shared.depths[query] - t.key_depth - key;
                const bool seen = key < t.keys && shared.depths[query] >= 0 && j.h.sees(behind);
                p[e] = seen ? two_to(p[e] * j.h.scale_in_bits - shared.lse[query]) : 0;
                ds[e] = j.h.scale * p[e] * (ds[e] - shared.dots[query]);
            }
            const factor weights = as_factor(p), slopes = as_factor(ds);
            store_factor(shared.ds, own_key, 16 * m, slopes);
            UNROLLED (n, COLS / 16) {
                multiply(dv[n], weights, load_transposed(shared.dy, 16 * m, col + 16 * n));
                multiply(dk[n], slopes, load_transposed(shared.q, 16 * m, col + 16 * n));
            }
        }
        __syncthreads();
        if (first + QUERIES < t.end) fill_queries(shared, j, t, first + QUERIES);
        add_query_slopes(shared, j, t, first, col + warp() * (COLS / WARPS));
    }
    UNROLLED (n, COLS / 16) {
        add_square(j, dk[n], t.keys - own_key, col + 16 * n, [&](int i) {
            return place{t.key_row + own_key + i, key_head};
        });
        add_square(j, dv[n], t.keys - own_key, col + 16 * n, [&](int i) {
            return place{t.key_row + own_key + i, value_head};
        });
    }
}

__global__ void finish_kernel(view dqkv, view sums, heads h) {
    await_turn();
    each_octet(sums.rows, sums.cols, [&](int64_t r, int64_t c) {
        store(dqkv.part(c / h.width, h.size), r, c % h.width, load(sums, r, c));
    });
}

/* Calls take(task) for the queries of s that see any of these keys. */
template <class F>
void tasks_for_keys(const esp_segment &s, const heads &h, int32_t row, int32_t depth, int32_t keys,
                    F take) {
    const int32_t first = ESP_MAX(0, depth - s.depth - h.ahead) * h.group;
    const int32_t end =
        ESP_MIN(s.rows, ESP_MAX(0, depth + keys - 1 + h.window - s.depth)) * h.group;
    for (int32_t at = first; at < end; at += QUERIES_OF_A_TASK)
        take(task{row, depth, keys, s.row, s.depth, at, ESP_MIN(at + QUERIES_OF_A_TASK, end)});
}

/* Cuts each segment's path into stretches of up to 64 rows that follow one another. */
template <class F>
void each_task(const esp_attention *plan, const heads &h, const int32_t *row_of_slot, F take) {
    for (const esp_segment *s = plan->segments; s < plan->segments + plan->segment_count; s++) {
        int32_t row = 0, depth = 0, keys = 0;
        for (const esp_run *run = s->runs; run < s->runs + s->run_count; run++) {
            for (int32_t i = 0; i < run->count; i++, keys++) {
                const int32_t next = row_of_slot[run->page * ESP_PAGE + i];
                if (keys && keys < KEYS && next == row + keys) continue;
                if (keys) tasks_for_keys(*s, h, row, depth, keys, take);
                depth += keys;
                row = next;
                keys = 0;
            }
        }
        tasks_for_keys(*s, h, row, depth, keys, take);
    }
}

/* NULL after a failure. */
const task *list_tasks(gpu *g, const esp_attention *plan, const heads &h, int64_t rows,
                       int64_t slots, unsigned *count) {
    /* The first round only counts. */
    for (unsigned room = 0;; room = *count) {
        auto *row_of_slot =
            static_cast<int32_t *>(work_list(g, slots * sizeof(int32_t) + room * sizeof(task)));
        if (!row_of_slot) return nullptr;
        task *tasks = reinterpret_cast<task *>(row_of_slot + slots);
        for (int32_t r = 0; r < rows; r++) row_of_slot[plan->slots[r]] = r;
        *count = 0;
        each_task(plan, h, row_of_slot, [&](const task &t) {
            if (room) tasks[*count] = t;
            ++*count;
        });
        if (*count == room) return stage(g, tasks, room);
    }
}

size_t backward_bytes(int64_t pages, int64_t query_heads, int64_t key_heads, int64_t head_dim) {
    return pages * ESP_PAGE * sizeof(float) *
           ((query_heads + 2 * key_heads) * esp_round_up(head_dim, 8) + query_heads);
}

void attention_backward(esp_device *dev, esp_mat dqkv, esp_mat dy, esp_mat y, esp_mat lse,
                        esp_mat qkv, esp_kv kv, const esp_attention *plan) {
    gpu *g = gpu_of(dev);
    const heads h(y.cols, kv, plan);
    unsigned count = 0;
    job j = {qkv,
             dy,
             lse,
             h,
             list_tasks(g, plan, h, y.rows, kv.pages * ESP_PAGE, &count),
             nullptr,
             static_cast<float *>(kv.data)};
    const esp_mat sums = esp_matrix(j.sums, y.rows, j.sum_cols());
    float *dots = j.sums + sums.rows * sums.cols;
    j.dots = dots;
    dev->ops->zero(dev, sums);
    launch(g, dot_kernel, teams(y, h.size), dots, dy, y, h.size);
    with_head_size(g, h.size, [&](auto size) {
        constexpr int D = decltype(size)::value;
        launch(
            g, backward_kernel<D>,
            {{count, static_cast<unsigned>(h.keys), D / tiles<D>::COLS}, THREADS, sizeof(tiles<D>)},
            j);
    });
    launch(g, finish_kernel, octets(sums), dqkv, sums, h);
}

} // namespace

void add_attention_backward(esp_ops *ops) {
    ops->attention_backward_bytes = backward_bytes;
    ops->attention_backward = attention_backward;
}

} // namespace esp
