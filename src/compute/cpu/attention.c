/* Attention over paged trees, a tile of queries at a time.
 *
 * A query's scores are laid out by absolute depth, its softmax adds them by depth, and its output
 * is one chain over depth. So where pages, forks and tiles fall changes no bit.
 *
 * A page of one head is kept in one or both of two forms: as a panel [head_dim][16], to multiply
 * queries by, or as rows [16][width], width being head_dim rounded up to a panel. Keys are stored
 * as panels and values as rows. A head's pages are adjacent, so full ones merge into one product.
 */
#include "compute/cpu/cpu.h"
#include "compute/device.h"

#include <math.h>

_Static_assert((int)ESP_PAGE == (int)ESP_PANEL, "a page of keys is one panel");

enum {
    TILE_QUERIES = 48, /* tokens times the heads that share a key */
    STRETCH = 96,      /* keys in one product */
    BACKWARD_TASKS = 8,
    FLOAT_BYTES = sizeof(float),
};

static int64_t width_of(esp_kv kv) { return esp_round_up(kv.head_dim, ESP_PANEL); }
static int64_t form_floats(esp_kv kv) { return kv.heads * kv.pages * ESP_PAGE * width_of(kv); }

static float *page_of(float *form, esp_kv kv, int64_t head, int64_t page) {
    return form + (head * kv.pages + page) * ESP_PAGE * width_of(kv);
}

static size_t kv_bytes(int64_t pages, int64_t heads, int64_t head_dim) {
    return 2 * sizeof(float) * (size_t)form_floats((esp_kv){NULL, pages, heads, head_dim});
}

static float *keys_of(esp_kv kv) { return kv.data; }
static float *values_of(esp_kv kv) { return (float *)kv.data + form_floats(kv); }

typedef struct {
    esp_kv kv;
    const int32_t *slots;
    float *panels, *rows; /* rows is optional */
    esp_mat for_panels, for_rows;
} store_job;

static void store_rows(const void *context, int64_t begin, int64_t end, int thread) {
    (void)thread;
    const store_job *j = context;
    const int64_t n = j->kv.head_dim, width = width_of(j->kv);
    for (int64_t head = 0; head < j->kv.heads; head++) {
        for (int64_t r = begin; r < end; r++) {
            int64_t page = j->slots[r] / ESP_PAGE, place = j->slots[r] % ESP_PAGE;
            float *panel = page_of(j->panels, j->kv, head, page) + place;
            const float *from = esp_row(j->for_panels, r) + head * n;
            for (int64_t i = 0; i < n; i++) panel[i * ESP_PANEL] = from[i];
            if (j->rows)
                memcpy(page_of(j->rows, j->kv, head, page) + place * width,
                       esp_row(j->for_rows, r) + head * n, (size_t)n * sizeof(float));
        }
    }
}

static void run_store(esp_cpu *cpu, store_job job) {
    esp_cpu_split(cpu, job.for_panels.rows, 2 * job.for_panels.cols, store_rows, &job);
}

static void store_kv(esp_device *dev, esp_kv kv, esp_mat k, esp_mat v, const int32_t *slots) {
    run_store(esp_cpu_of(dev), (store_job){kv, slots, keys_of(kv), values_of(kv), k, v});
}

/* Some rows of one segment. Its queries are those rows' heads that share one key head. */
typedef struct {
    const esp_segment *segment;
    int64_t row, rows, depth;
} tile;

typedef struct {
    esp_cpu *cpu;
    const esp_attention *plan;
    esp_kv kv;
    int64_t group; /* query heads for each key head */
    int64_t tile_rows, deepest;
    tile *tiles;
    int64_t tile_count;
    esp_mat q, y, lse;
    /* Backward. Stripe s takes every stripes-th tile, and sums dk and dv in forms of its own. */
    esp_mat dqkv, dy;
    float *key_panels, *key_rows, *value_panels, *sums;
    int64_t stripes;
} job;

static job plan_job(esp_device *dev, esp_kv kv, const esp_attention *plan, esp_mat y) {
    job j = {esp_cpu_of(dev), plan, kv, .group = y.cols / kv.head_dim / kv.heads, .y = y};
    j.tile_rows = ESP_MAX(1, TILE_QUERIES / j.group);
    for (const esp_segment *s = plan->segments; s < plan->segments + plan->segment_count; s++) {
        j.tile_count += esp_ceil_div(s->rows, j.tile_rows);
        j.deepest = ESP_MAX(j.deepest, s->depth + s->rows);
    }
    return j;
}

static void cut_tiles(const job *j) {
    tile *t = j->tiles;
    for (int64_t i = 0; i < j->plan->segment_count; i++) {
        const esp_segment *s = &j->plan->segments[i];
        for (int64_t r = 0; r < s->rows; r += j->tile_rows)
            *t++ = (tile){s, s->row + r, ESP_MIN(j->tile_rows, s->rows - r), s->depth + r};
    }
}

static int64_t first_seen(const job *j, int64_t depth) {
    return j->plan->window ? ESP_MAX(0, depth + 1 - j->plan->window) : 0;
}

/* Keys that are adjacent in memory, starting a page. Begin a walk with all zeros. */
typedef struct {
    int64_t page, depth, count;
    int32_t next_run;
} stretch;

/* Moves to the next stretch of which the tile sees any key. */
static bool advance(stretch *s, const job *j, const tile *t) {
    const int64_t end = t->depth + t->rows;
    const esp_run *runs = t->segment->runs;
    do {
        s->depth += s->count;
        if (s->depth >= end) return false;
        s->page = runs[s->next_run].page;
        s->count = runs[s->next_run++].count;
        while (s->count < STRETCH && s->depth + s->count < end &&
               runs[s->next_run].page * (int64_t)ESP_PAGE == s->page * ESP_PAGE + s->count)
            s->count += runs[s->next_run++].count;
        s->count = ESP_MIN(s->count, end - s->depth);
    } while (s->depth + s->count <= first_seen(j, t->depth));
    return true;
}

/* Where query i of a tile is in a matrix of whole rows. */
static float *query_in(esp_mat m, const job *j, const tile *t, int64_t head, int64_t i) {
    return esp_row(m, t->row + i / j->group) + (head * j->group + i % j->group) * j->kv.head_dim;
}

static float *lse_of(const job *j, const tile *t, int64_t head, int64_t i) {
    return esp_row(j->lse, t->row + i / j->group) + head * j->group + i % j->group;
}

/* scores = queries times the stretch's panels. Writes up to a whole panel past the stretch. */
static void times_panels(const job *j, esp_mat scores, esp_mat queries, const float *panels,
                         int64_t count) {
    j->cpu->kernels->gemm(
        &(esp_gemm){queries.rows, esp_round_up(count, ESP_PANEL), j->kv.head_dim, queries.data,
                    queries.stride, 1, panels, FLOAT_BYTES * ESP_PAGE * width_of(j->kv),
                    FLOAT_BYTES * ESP_PANEL, ESP_F32, scores.data, scores.stride});
}

/* out += a times `count` rows, or a's transpose times them, continuing each output's chain. */
static void times_rows(const job *j, esp_mat out, esp_mat a, bool transposed, const float *rows,
                       int64_t count) {
    j->cpu->kernels->gemm(&(esp_gemm){out.rows, out.cols, count, a.data, transposed ? 1 : a.stride,
                                      transposed ? a.stride : 1, rows, FLOAT_BYTES * ESP_PANEL,
                                      FLOAT_BYTES * out.cols, ESP_F32, out.data, out.stride,
                                      out.data, out.stride, true});
}

/* Sets to `value` what a query at `depth` may not see, in scores for depths [begin, end). */
static void mask(const job *j, float *scores, int64_t begin, int64_t end, int64_t depth,
                 float value) {
    for (int64_t d = begin; d < ESP_MIN(end, first_seen(j, depth)); d++) scores[d - begin] = value;
    for (int64_t d = ESP_MAX(begin, depth + 1); d < end; d++) scores[d - begin] = value;
}

static int64_t score_width(const job *j) { return esp_round_up(j->deepest, 32) + ESP_PANEL; }

static void forward_tile(void *context, int64_t index, int thread) {
    const job *j = context;
    const esp_kernels *k = j->cpu->kernels;
    const tile *t = &j->tiles[index % j->tile_count];
    const int64_t head = index / j->tile_count, count = t->rows * j->group, n = j->kv.head_dim;
    esp_carver space = {(char *)esp_cpu_local(j->cpu, thread)};
    esp_mat queries = esp_carve(&space, count, n), out = esp_carve(&space, count, width_of(j->kv));
    esp_mat scores = esp_carve(&space, count, score_width(j));
    float *totals = esp_carve(&space, 1, count).data;

    for (int64_t i = 0; i < count; i++)
        k->scale(esp_row(queries, i), query_in(j->q, j, t, head, i), j->plan->scale, n);
    int64_t begin = -1, end = t->depth + t->rows;
    for (stretch s = {0}; advance(&s, j, t);) {
        if (begin < 0) begin = s.depth / ESP_PANEL * ESP_PANEL;
        times_panels(j, esp_mat_cols(scores, s.depth, s.count), queries,
                     page_of(keys_of(j->kv), j->kv, head, s.page), s.count);
    }
    for (int64_t i = 0; i < count; i++) {
        float *row = esp_row(scores, i) + begin;
        mask(j, row, begin, end, t->depth + i / j->group, -INFINITY);
        float top = k->max(row, end - begin);
        totals[i] = k->exp(row, row, top, 1, end - begin);
        if (j->lse.data) *lse_of(j, t, head, i) = top + logf(totals[i]);
    }
    memset(out.data, 0, sizeof(float) * (size_t)(count * out.cols));
    for (stretch s = {0}; advance(&s, j, t);)
        times_rows(j, out, esp_mat_cols(scores, s.depth, s.count), false,
                   page_of(values_of(j->kv), j->kv, head, s.page), s.count);
    for (int64_t i = 0; i < count; i++)
        k->scale(query_in(j->y, j, t, head, i), esp_row(out, i), 1 / totals[i], n);
}

/* Room for each thread to carve a few matrices, `cols` wide in all, with a row for each query. */
static bool reserve_tiles(const job *j, int64_t cols) {
    return esp_cpu_reserve_local(j->cpu, sizeof(float) * j->tile_rows * j->group * cols + 512);
}

static void attention(esp_device *dev, esp_mat y, esp_mat lse, esp_mat q, esp_kv kv,
                      const esp_attention *plan) {
    job j = plan_job(dev, kv, plan, y);
    j.q = q;
    j.lse = lse;
    j.tiles = esp_cpu_shared(j.cpu, (size_t)j.tile_count * sizeof(tile));
    if (!j.tiles || !reserve_tiles(&j, 2 * width_of(kv) + score_width(&j) + 1)) return;
    cut_tiles(&j);
    esp_pool_run(j.cpu->pool, kv.heads * j.tile_count, forward_tile, &j);
}

/* The form in which a stripe sums dk (part 0) or dv (part 1). */
static float *sums_of(const job *j, int64_t stripe, int64_t part) {
    return j->sums + (2 * stripe + part) * form_floats(j->kv);
}

static void backward_tile(const job *j, const tile *t, int64_t head, int64_t stripe, int thread) {
    const esp_kernels *k = j->cpu->kernels;
    const int64_t count = t->rows * j->group, n = j->kv.head_dim, width = width_of(j->kv);
    esp_carver space = {(char *)esp_cpu_local(j->cpu, thread)};
    esp_mat queries = esp_carve(&space, count, width), dy = esp_carve(&space, count, width);
    esp_mat dq = esp_carve(&space, count, width);
    memset(space.data, 0, space.used);
    esp_mat p = esp_carve(&space, count, STRETCH), dp = esp_carve(&space, count, STRETCH);
    float *along = esp_carve(&space, 1, count).data;

    for (int64_t i = 0; i < count; i++) {
        k->scale(esp_row(queries, i), query_in(j->q, j, t, head, i), j->plan->scale, n);
        k->scale(esp_row(dy, i), query_in(j->dy, j, t, head, i), 1, n);
        along[i] = k->dot(esp_row(dy, i), query_in(j->y, j, t, head, i), n);
    }
    for (stretch s = {0}; advance(&s, j, t);) {
        times_panels(j, p, queries, page_of(j->key_panels, j->kv, head, s.page), s.count);
        times_panels(j, dp, dy, page_of(j->value_panels, j->kv, head, s.page), s.count);
        for (int64_t i = 0; i < count; i++) {
            k->exp(esp_row(p, i), esp_row(p, i), *lse_of(j, t, head, i), 1, s.count);
            mask(j, esp_row(p, i), s.depth, s.depth + s.count, t->depth + i / j->group, 0);
            k->softmax_backward(esp_row(dp, i), esp_row(p, i), along[i], s.count);
        }
        esp_mat dk =
            esp_matrix(page_of(sums_of(j, stripe, 0), j->kv, head, s.page), s.count, width);
        esp_mat dv =
            esp_matrix(page_of(sums_of(j, stripe, 1), j->kv, head, s.page), s.count, width);
        times_rows(j, dq, dp, false, page_of(j->key_rows, j->kv, head, s.page), s.count);
        times_rows(j, dk, dp, true, queries.data, count);
        times_rows(j, dv, p, true, dy.data, count);
    }
    for (int64_t i = 0; i < count; i++)
        k->scale(query_in(j->dqkv, j, t, head, i), esp_row(dq, i), j->plan->scale, n);
}

static void backward_stripe(void *context, int64_t index, int thread) {
    const job *j = context;
    int64_t head = index / j->stripes, stripe = index % j->stripes;
    for (int part = 0; part < 2; part++)
        memset(page_of(sums_of(j, stripe, part), j->kv, head, 0), 0,
               sizeof(float) * (size_t)(form_floats(j->kv) / j->kv.heads));
    for (int64_t t = stripe; t < j->tile_count; t += j->stripes)
        backward_tile(j, &j->tiles[t], head, stripe, thread);
}

static void add_stripes(const void *context, int64_t begin, int64_t end, int thread) {
    (void)thread;
    const job *j = context;
    const int64_t n = j->kv.head_dim;
    for (int64_t column = 0; column < 2 * j->kv.heads; column++) {
        int64_t part = column / j->kv.heads, head = column % j->kv.heads;
        for (int64_t r = begin; r < end; r++) {
            float *out = esp_row(j->dqkv, r) + j->y.cols + column * n;
            for (int64_t stripe = 0; stripe < j->stripes; stripe++) {
                const float *sum = page_of(sums_of(j, stripe, part), j->kv, head, 0) +
                                   j->plan->slots[r] * width_of(j->kv);
                (stripe ? j->cpu->kernels->axpy : j->cpu->kernels->scale)(out, sum, 1, n);
            }
        }
    }
}

static void attention_backward(esp_device *dev, esp_mat dqkv, esp_mat dy, esp_mat y, esp_mat lse,
                               esp_mat qkv, esp_kv shape, const esp_attention *plan) {
    job j = plan_job(dev, shape, plan, y);
    j.q = qkv;
    j.lse = lse;
    j.dqkv = dqkv;
    j.dy = dy;
    /* Chosen by the shape alone, since it fixes the order of the sums. */
    for (j.stripes = 1; j.stripes * shape.heads < BACKWARD_TASKS;) j.stripes *= 2;
    int64_t form = form_floats(shape), floats = (3 + 2 * j.stripes) * form;
    j.key_panels = esp_cpu_shared(j.cpu, sizeof(float) * floats + sizeof(tile) * j.tile_count);
    if (!j.key_panels || !reserve_tiles(&j, 3 * width_of(shape) + 2L * STRETCH + 1)) return;
    j.key_rows = j.key_panels + form;
    j.value_panels = j.key_rows + form;
    j.sums = j.value_panels + form;
    j.tiles = (tile *)(j.key_panels + floats);
    cut_tiles(&j);

    int64_t cols = shape.heads * shape.head_dim;
    esp_mat k = esp_mat_cols(qkv, y.cols, cols), v = esp_mat_cols(qkv, y.cols + cols, cols);
    run_store(j.cpu, (store_job){shape, plan->slots, j.key_panels, j.key_rows, k, k});
    run_store(j.cpu, (store_job){shape, plan->slots, j.value_panels, NULL, v});
    esp_pool_run(j.cpu->pool, shape.heads * j.stripes, backward_stripe, &j);
    esp_cpu_split(j.cpu, y.rows, 2 * cols * j.stripes, add_stripes, &j);
}

void esp_cpu_attention_ops(esp_ops *ops) {
    ops->kv_bytes = kv_bytes;
    ops->store_kv = store_kv;
    ops->attention = attention;
    ops->attention_backward = attention_backward;
}
