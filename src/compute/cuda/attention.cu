/* Flash attention over the pages of a token tree.
 *
 * A block takes some of a segment's queries along that segment's path, a few pages at a time, with
 * a running softmax. With many queries each warp has 16 of them. When decoding there are few, so
 * warps share out the pages instead. If that leaves the GPU idle, so do blocks, and a second kernel
 * joins their parts. */
#include "compute/cuda/attention.cuh"

namespace esp {
namespace {

constexpr int WIDE = 16 * WARPS, NARROW = 16, MOST_SPLITS = 16;

struct run {
    int32_t page, count, depth;
};

struct task {
    int32_t row, depth;   /* of the segment */
    int32_t first, count; /* of its queries */
    int32_t first_run, end_run;
};

struct job {
    view y, lse, q;
    pages kv;
    heads h;
    const task *tasks;
    const run *runs;
    void *parts;
};

/* A part of a decoded query's result. */
template <int D> struct alignas(16) part {
    float weighted[D];
    float top, total; /* the largest score, and the weights' sum */
};

/* Those of this block's query, one for each split of the path. */
template <int D> __device__ part<D> *parts_of(const job &j, int query, int splits) {
    const int64_t block = int64_t{blockIdx.x} * j.h.keys + blockIdx.y;
    return static_cast<part<D> *>(j.parts) + (block * ESP_MIN(j.h.group, NARROW) + query) * splits;
}

template <int D, int QUERIES> struct tiles {
    static constexpr int PAGES = D > 128 && QUERIES == WIDE ? 2 : WARPS; /* to fit every GPU */
    tile<QUERIES, D> q;
    tile<PAGES * ESP_PAGE, D> k, v;
};

__global__ void store_kernel(pages kv, view k, view v, const int32_t *slots, int64_t size) {
    await_turn();
    each_octet(k.rows, k.cols / size * kv.width, [&](int64_t r, int64_t place) {
        const int64_t head = place / kv.width, c = place % kv.width;
        const int page = slots[r] / ESP_PAGE, token = slots[r] % ESP_PAGE;
        *kv.at(page, head, 0, token, c) = narrow(load(k.part(head, size), r, c));
        *kv.at(page, head, 1, token, c) = narrow(load(v.part(head, size), r, c));
    });
}

__device__ run run_at(const job &j, int index, int end) {
    return index < end ? j.runs[index] : run{};
}

/* Slots off the path become zeros: they may hold anything, and 0 times NaN is NaN. */
template <int ROWS, int D>
__device__ void fill_pages(tile<ROWS, D> &t, const job &j, int is_value, int first, int end) {
    UNROLLED (p, ROWS / ESP_PAGE) {
        const run r = run_at(j, first + p, end);
        UNROLLED (pass, ESP_PAGE * D / 8 / THREADS) {
            const int i = pass * THREADS + static_cast<int>(threadIdx.x);
            const int token = i / (D / 8), c = i % (D / 8) * 8;
            copy_async(&t.at[p * ESP_PAGE + token][c],
                       j.kv.at(r.page, blockIdx.y, is_value, token, c < j.h.width ? c : 0),
                       token < r.count && c < j.h.width);
        }
    }
}

/* Of a lane's two queries. Scores are in powers of two, and the total is only this lane's part. */
template <int D> struct softmax {
    square weighted[D / 16] = {};
    float top[2] = {-INFINITY, -INFINITY}, total[2] = {};

    /* Turns scores into weights, and scales down what came before if the largest has risen. */
    template <int PAGES> __device__ void weigh(square (&scores)[PAGES]) {
        UNROLLED (half, 2) {
            float now = top[half];
            UNROLLED (p, PAGES)
                UNROLLED (e, 8)
                    if (e / 2 % 2 == half) now = fmaxf(now, scores[p][e]);
            now = across_lanes(now, 4, larger());
            const float base = now == -INFINITY ? 0 : now, shrink = two_to(top[half] - base);
            top[half] = now;
            total[half] *= shrink;
            UNROLLED (e, 8) {
                if (e / 2 % 2 != half) continue;
                UNROLLED (n, D / 16) weighted[n][e] *= shrink;
                UNROLLED (p, PAGES) total[half] += scores[p][e] = two_to(scores[p][e] - base);
            }
        }
    }
};

__device__ void mask(square &scores, const run &r, const int (&depths)[2], const heads &h) {
    UNROLLED (e, 8) scores[e] *= h.scale_in_bits;
    if (r.count == ESP_PAGE && h.sees(depths[0] - r.depth - (ESP_PAGE - 1)) &&
        h.sees(depths[1] - r.depth))
        return;
    UNROLLED (e, 8) {
        const int behind = depths[e / 2 % 2] - r.depth - lane_col(e);
        if (lane_col(e) >= r.count || !h.sees(behind)) scores[e] = -INFINITY;
    }
}

/* Joins `count` parts of each of a task's queries: into the result, or into this split's part. */
template <int D, class F>
__device__ void join(const job &j, const task &t, int count, bool is_last, F parts_of_query) {
    for (int i = static_cast<int>(threadIdx.x); i < t.count * D; i += THREADS) {
        const int query = i / D, c = i % D;
        const part<D> *parts = parts_of_query(query);
        float top = -FLT_MAX, total = 0, sum = 0;
#pragma unroll 4
        for (int k = 0; k < count; k++) top = fmaxf(top, parts[k].top);
#pragma unroll 4
        for (int k = 0; k < count; k++) {
            const float share = two_to(parts[k].top - top);
            total += share * parts[k].total;
            sum += share * parts[k].weighted[c];
        }
        if (!is_last) {
            part<D> &own = parts_of<D>(j, query, static_cast<int>(gridDim.z))[blockIdx.z];
            own.weighted[c] = sum;
            if (!c) own.top = top, own.total = total;
        } else if (c < j.h.size) {
            const place p = j.h.query(t.row, t.first + query);
            store_one(j.y, p.row, int64_t{p.head} * j.h.size + c, sum / total);
            if (j.lse.data && !c) store_one(j.lse, p.row, p.head, (top + log2f(total)) / LOG2_E);
        }
    }
}

/* The parts take the place of the tiles. */
template <int D> __device__ void join_warps(const job &j, const task &t, const softmax<D> &s) {
    auto *parts = static_cast<part<D>(*)[WARPS]>(shared_memory());
    static_assert(NARROW * sizeof *parts <= sizeof(tiles<D, NARROW>));
    __syncthreads();
    UNROLLED (half, 2) {
        if (lane_row(half) >= t.count) continue;
        part<D> &own = parts[lane_row(half)][warp()];
        UNROLLED (n, D / 16)
            UNROLLED (e, 8)
                if (e / 2 % 2 == half) own.weighted[16 * n + lane_col(e)] = s.weighted[n][e];
        if (lane() % 4) continue;
        own.top = s.top[half];
        own.total = s.total[half];
    }
    __syncthreads();
    join<D>(j, t, WARPS, gridDim.z == 1, [&](int query) { return parts[query]; });
}

/* By way of the warp's own rows of a tile, so that the stores are whole octets. */
template <int D>
__device__ void write_result(const job &j, const task &t, softmax<D> &s, tile<WIDE, D> &through) {
    const int first = 16 * warp();
    UNROLLED (half, 2) {
        const int query = first + lane_row(half);
        const place p = j.h.query(t.row, t.first + query);
        if (j.lse.data && query < t.count && lane() % 4 == 0)
            store_one(j.lse, p.row, p.head, (s.top[half] + log2f(s.total[half])) / LOG2_E);
        s.total[half] = 1 / s.total[half];
    }
    UNROLLED (n, D / 16) {
        UNROLLED (e, 8) s.weighted[n][e] *= s.total[e / 2 % 2];
        store_factor(through, first, 16 * n, as_factor(s.weighted[n]));
    }
    __syncwarp();
    for (int i = lane(); i < 16 * D / 8; i += WARP) {
        const int query = first + i / (D / 8), c = i % (D / 8) * 8;
        if (query >= t.count || c >= j.h.size) continue;
        const place p = j.h.query(t.row, t.first + query);
        store(j.y.part(p.head, j.h.size), p.row, c,
              widen(*reinterpret_cast<uint4 *>(&through.at[query][c])));
    }
}

/* The grid is tasks, key heads and splits of the path. */
template <int D, int QUERIES> __global__ void __launch_bounds__(THREADS) attend_kernel(job j) {
    await_turn();
    auto &shared = *static_cast<tiles<D, QUERIES> *>(shared_memory());
    constexpr int PAGES = tiles<D, QUERIES>::PAGES, OWN_PAGES = QUERIES == WIDE ? PAGES : 1;
    const int own_query = QUERIES == WIDE ? 16 * warp() : 0,
              own_page = QUERIES == WIDE ? 0 : warp();
    const task t = j.tasks[blockIdx.x];
    const int splits = static_cast<int>(gridDim.z);
    const int each = (t.end_run - t.first_run + splits * PAGES - 1) / (splits * PAGES) * PAGES;
    const int begin = t.first_run + static_cast<int>(blockIdx.z) * each;
    const int end = ESP_MIN(begin + each, t.end_run);
    const int depths[2] = {t.depth + (t.first + own_query + lane_row(0)) / j.h.group,
                           t.depth + (t.first + own_query + lane_row(1)) / j.h.group};
    softmax<D> s;
    if (begin < end) {
        fill(shared.q, j.q, j.h.size, t.count,
             [&](int i) { return j.h.query(t.row, t.first + i); });
        fill_pages(shared.k, j, 0, begin, end);
    }
    /* Values arrive while the keys are in use, and the next keys while the values are. */
    for (int at = begin; at < end; at += PAGES) {
        await_copies();
        __syncthreads();
        fill_pages(shared.v, j, 1, at, end);
        square scores[OWN_PAGES] = {};
        UNROLLED (n, D / 16) {
            const factor q = load_factor(shared.q, own_query, 16 * n);
            UNROLLED (p, OWN_PAGES)
                multiply(scores[p], q, load_factor(shared.k, (own_page + p) * ESP_PAGE, 16 * n));
        }
        await_copies();
        __syncthreads();
        if (at + PAGES < end) fill_pages(shared.k, j, 0, at + PAGES, end);
        UNROLLED (p, OWN_PAGES) mask(scores[p], run_at(j, at + own_page + p, end), depths, j.h);
        s.weigh(scores);
        UNROLLED (p, OWN_PAGES) {
            const factor weights = as_factor(scores[p]);
            UNROLLED (n, D / 16)
                multiply(s.weighted[n], weights,
                         load_transposed(shared.v, (own_page + p) * ESP_PAGE, 16 * n));
        }
    }
    UNROLLED (half, 2) s.total[half] = across_lanes(s.total[half], 4, plus());
    if constexpr (QUERIES == WIDE)
        write_result(j, t, s, shared.q);
    else
        join_warps(j, t, s);
}

template <int D> __global__ void join_kernel(job j, int32_t splits) {
    await_turn();
    join<D>(j, j.tasks[blockIdx.x], splits, true,
            [&](int query) { return parts_of<D>(j, query, splits); });
}

bool is_decoded(const esp_segment &s) { return s.rows == 1; }

/* The tasks of decoded rows, then the others', then every segment's runs. */
struct work {
    int64_t narrow = 0, wide = 0, runs = 0;

    work(const esp_attention *plan, int group) {
        for (const esp_segment *s = plan->segments; s < plan->segments + plan->segment_count; s++) {
            (is_decoded(*s) ? narrow : wide) +=
                esp_ceil_div(int64_t{s->rows} * group, is_decoded(*s) ? NARROW : WIDE);
            runs += s->run_count;
        }
    }
    size_t bytes() const { return (narrow + wide) * sizeof(task) + runs * sizeof(run); }
};

void list_work(task *tasks, const work &w, const esp_attention *plan, const heads &h) {
    /* Later queries have longer paths, so they are listed backwards, and start first. */
    task *narrow = tasks, *wide = tasks + w.narrow + w.wide;
    run *runs = reinterpret_cast<run *>(wide);
    int32_t end = 0;
    for (const esp_segment *s = plan->segments; s < plan->segments + plan->segment_count; s++) {
        int32_t from = end, to = end;
        for (int32_t i = 0, depth = 0; i < s->run_count; depth += s->runs[i++].count)
            runs[end++] = {s->runs[i].page, s->runs[i].count, depth};
        const int32_t queries = s->rows * h.group, step = is_decoded(*s) ? NARROW : WIDE;
        if (queries <= step) to = end;
        for (int32_t first = 0; first < queries; first += step) {
            const int32_t count = ESP_MIN(step, queries - first);
            while (runs[from].depth + runs[from].count <= s->depth + first / h.group + 1 - h.window)
                from++;
            while (to < end && runs[to].depth - h.ahead <= s->depth + (first + count - 1) / h.group)
                to++;
            *(is_decoded(*s) ? narrow++ : --wide) = {s->row, s->depth, first, count, from, to};
        }
    }
}

void attention(esp_device *dev, esp_mat y, esp_mat lse, esp_mat q, esp_kv kv,
               const esp_attention *plan) {
    gpu *g = gpu_of(dev);
    const heads h(q.cols, kv, plan);
    const work w(plan, h.group);
    auto *listed = static_cast<task *>(work_list(g, w.bytes()));
    if (!listed) return;
    list_work(listed, w, plan, h);
    const auto *tasks = static_cast<const task *>(stage_bytes(g, listed, w.bytes()));
    if (!tasks) return;
    const auto *runs = reinterpret_cast<const run *>(tasks + w.narrow + w.wide);
    const auto narrow = static_cast<unsigned>(w.narrow), keys = static_cast<unsigned>(h.keys);
    with_head_size(g, h.size, [&](auto size) {
        constexpr int D = decltype(size)::value;
        launch(g, attend_kernel<D, WIDE>,
               {{static_cast<unsigned>(w.wide), keys}, THREADS, sizeof(tiles<D, WIDE>)},
               {y, lse, q, kv, h, tasks + narrow, runs, nullptr});
        if (!narrow) return;
        /* Enough to fill the GPU. Paths' lengths have no say, so that one graph serves them all. */
        const unsigned splits =
            ESP_MIN(blocks(3L * g->processors, w.narrow * keys), unsigned{MOST_SPLITS});
        const size_t parts = w.narrow * keys * splits * ESP_MIN(h.group, NARROW);
        const job j = {y, lse, q, kv, h, tasks, runs, scratch(g, OWN, parts * sizeof(part<D>))};
        launch(g, attend_kernel<D, NARROW>,
               {{narrow, keys, splits}, THREADS, sizeof(tiles<D, NARROW>)}, j);
        if (splits > 1)
            launch(g, join_kernel<D>, {{narrow, keys}, THREADS}, j, static_cast<int32_t>(splits));
    });
}

size_t kv_bytes(int64_t count, int64_t key_heads, int64_t head_dim) {
    return count * key_heads * 2 * ESP_PAGE * esp_round_up(head_dim, 8) * sizeof(bf16);
}

void store_kv(esp_device *dev, esp_kv kv, esp_mat k, esp_mat v, const int32_t *slots) {
    gpu *g = gpu_of(dev);
    launch(g, store_kernel, octets(k.rows, kv.heads * pages(kv).width), kv, k, v,
           stage(g, slots, k.rows), kv.head_dim);
}

} // namespace

void add_attention(esp_ops *ops) {
    ops->kv_bytes = kv_bytes;
    ops->store_kv = store_kv;
    ops->attention = attention;
}

} // namespace esp
