/* Attention over paged trees.
 *
 * A query's scores are laid out by absolute depth, its softmax adds them by depth, and its output
 * is one chain over depth. So where pages, forks, tiles and bundles fall changes no bit.
 *
 * In a page, a head has its keys as one panel [head_dim][16], and then its values as panels
 * [width / 16][16 tokens][16]. */
#include "compute/cpu/attention.h"

#include <math.h>
#include <stdlib.h>

static size_t form_bytes(int64_t head_dim) {
    return (size_t)esp_round_up(head_dim, ESP_PANEL) * PANEL_STEP;
}

static size_t kv_bytes(int64_t pages, int64_t heads, int64_t head_dim) {
    return (size_t)(2 * pages * heads) * form_bytes(head_dim);
}

static char *keys_of(esp_kv kv, int64_t head, int64_t page) {
    return (char *)kv.data + (size_t)page * kv.page_bytes + kv_bytes(1, head, kv.head_dim);
}

static char *values_of(esp_kv kv, int64_t head, int64_t page) {
    return keys_of(kv, head, page) + form_bytes(kv.head_dim);
}

typedef struct {
    esp_kv kv;
    esp_mat k, v;
    const int32_t *slots;
} store_job;

static void store_rows(const void *context, int64_t begin, int64_t end, int thread) {
    (void)thread;
    const store_job *j = context;
    const int64_t n = j->kv.head_dim;
    for (int64_t r = begin; r < end; r++) {
        const int64_t page = j->slots[r] / ESP_PAGE, place = j->slots[r] % ESP_PAGE;
        for (int64_t head = 0; head < j->kv.heads; head++) {
            put_column((float *)keys_of(j->kv, head, page), place, esp_row(j->k, r) + head * n, n);
            float *values = (float *)values_of(j->kv, head, page) + place * ESP_PANEL;
            const float *from = esp_row(j->v, r) + head * n;
            int64_t i = 0;
            for (; i + ESP_PANEL <= n; i += ESP_PANEL)
                memcpy(values + i * ESP_PAGE, from + i, PANEL_STEP);
            for (int64_t c = 0; i < n && c < ESP_PANEL; c++)
                values[i * ESP_PAGE + c] = i + c < n ? from[i + c] : 0;
        }
    }
}

static void store_kv(esp_device *dev, esp_kv kv, esp_mat k, esp_mat v, const int32_t *slots) {
    esp_cpu_split(esp_cpu_of(dev), k.rows, 12 * k.cols, store_rows, &(store_job){kv, k, v, slots});
}

/* Tiles whose paths begin with the same `shared` keys, which they read once between them. */
typedef struct {
    const tile *tiles;
    int64_t count, rows, shared;
} bundle;

typedef struct {
    tiling g;
    esp_kv kv;
    esp_mat q, y, lse;
    bundle *bundles;
    int64_t bundle_count;
} job;

/* How many runs two segments begin with alike; `keys` gets the tokens in them. */
static int32_t common_runs(const esp_segment *a, const esp_segment *b, int64_t *keys) {
    int32_t i = 0;
    for (*keys = 0; i < ESP_MIN(a->run_count, b->run_count) && a->runs[i].page == b->runs[i].page &&
                    a->runs[i].count == b->runs[i].count;
         i++)
        *keys += a->runs[i].count;
    return i;
}

/* Branches of one prefix become neighbours. */
static int by_path(const void *left, const void *right) {
    const tile *a = left, *b = right;
    if (a->segment == b->segment) return (int)(a->row - b->row);
    int32_t i = common_runs(a->segment, b->segment, &(int64_t){0});
    if (i == a->segment->run_count || i == b->segment->run_count)
        return a->segment->run_count - b->segment->run_count;
    const esp_run x = a->segment->runs[i], y = b->segment->runs[i];
    return x.page != y.page ? x.page - y.page : x.count - y.count;
}

static void tie_bundles(job *j, tile *tiles) {
    const tiling *g = &j->g;
    qsort(tiles, (size_t)g->tile_count, sizeof *tiles, by_path);
    /* No larger than leaves a few tasks for each thread. */
    const int64_t wanted = esp_ceil_div(3L * g->cpu->device.threads, g->heads);
    const int64_t most = ESP_MIN(g->tile_rows, esp_ceil_div(j->y.rows, wanted));
    bundle *b = NULL;
    for (const tile *t = tiles; t < tiles + g->tile_count; t++) {
        int64_t shared = 0;
        if (b && b->rows + t->rows <= most && b->tiles->rows == b->tiles->segment->rows &&
            t->rows == t->segment->rows)
            common_runs(b->tiles->segment, t->segment, &shared);
        if (shared >= ESP_PAGE && (b->count == 1 || 2 * shared >= b->shared)) {
            *b = (bundle){b->tiles, b->count + 1, b->rows + t->rows, ESP_MIN(b->shared, shared)};
        } else {
            b = &j->bundles[j->bundle_count++];
            *b = (bundle){t, 1, t->rows, t->end};
        }
    }
}

static void score(const job *j, int64_t head, path p, esp_mat scores, esp_mat queries) {
    for (stretch s; next_stretch(&p, STRETCH, &s);) {
        /* The values arrive beside the keys, as a second stream from memory. */
        for (size_t at = 0; at < form_bytes(j->kv.head_dim); at += 64)
            for (int64_t page = 0; page * ESP_PAGE < s.count; page++)
                __builtin_prefetch(values_of(j->kv, head, s.page + page) + at, 0, 2);
        times_panels(&j->g, esp_mat_cols(scores, s.depth, s.count), queries,
                     keys_of(j->kv, head, s.page), j->kv.page_bytes, s.count);
    }
}

/* Continues each output's chain. */
static void add_values(const job *j, int64_t head, path p, esp_mat out, esp_mat scores) {
    if (p.depth >= p.end) return;
    j->g.cpu->kernels->gemm(&(esp_gemm){
        out.rows, out.cols, p.end - p.depth, esp_row(scores, 0) + p.depth, scores.stride, 1,
        values_of(j->kv, head, 0), (int64_t)ESP_PAGE * PANEL_STEP, PANEL_STEP, ESP_F32, out.data,
        out.stride, out.data, out.stride, p.runs, (int64_t)j->kv.page_bytes});
}

static int64_t score_width(const tiling *g) { return esp_round_up(g->deepest, 32) + ESP_PANEL; }

static path own_path(const bundle *b, const tile *t) {
    path whole = {t->segment->runs, 0, t->end};
    return b->count == 1 ? (path){0} : path_from(whole, b->shared);
}

static void attend(void *context, int64_t index, int thread) {
    const job *j = context;
    const tiling *g = &j->g;
    const esp_kernels *k = g->cpu->kernels;
    const bundle *b = &j->bundles[index % j->bundle_count];
    const tile *end = b->tiles + b->count;
    const int64_t head = index / j->bundle_count, count = b->rows * g->group, n = g->head_dim;
    esp_carver space = {(char *)esp_cpu_local(g->cpu, thread)};
    esp_mat queries = esp_carve(&space, count, n), out = esp_carve(&space, count, g->width);
    esp_mat scores = esp_carve(&space, count, score_width(g));
    float *totals = esp_carve(&space, 1, count).data;

    int64_t at = 0, earliest = INT64_MAX;
    for (const tile *t = b->tiles; t < end; t++) {
        earliest = ESP_MIN(earliest, first_seen(g, t->depth));
        for (int64_t i = 0; i < t->rows * g->group; i++)
            k->scale(esp_row(queries, at++), query_in(j->q, n, g, t, head, i), g->plan->scale, n);
    }
    const path shared = path_from((path){b->tiles->segment->runs, 0, b->shared}, earliest);
    const int64_t begin = shared.depth / ESP_PANEL * ESP_PANEL;
    score(j, head, shared, scores, queries);
    at = 0;
    for (const tile *t = b->tiles; t < end; t++) {
        const int64_t own = t->rows * g->group, last = t->end;
        score(j, head, own_path(b, t), esp_mat_rows(scores, at, own),
              esp_mat_rows(queries, at, own));
        for (int64_t i = 0; i < own; i++, at++) {
            float *row = esp_row(scores, at) + begin;
            mask(g, row, begin, last, t->depth + i / g->group, -INFINITY);
            float top = k->max(row, last - begin);
            totals[at] = k->exp(row, row, top, 1, last - begin);
            if (j->lse.data) *query_in(j->lse, 1, g, t, head, i) = top + logf(totals[at]);
        }
    }
    memset(out.data, 0, sizeof(float) * (size_t)(count * out.cols));
    add_values(j, head, shared, out, scores);
    at = 0;
    for (const tile *t = b->tiles; t < end; t++) {
        const int64_t own = t->rows * g->group;
        add_values(j, head, own_path(b, t), esp_mat_rows(out, at, own),
                   esp_mat_rows(scores, at, own));
        for (int64_t i = 0; i < own; i++, at++)
            k->scale(query_in(j->y, n, g, t, head, i), esp_row(out, at), 1 / totals[at], n);
    }
}

static void attention(esp_device *dev, esp_mat y, esp_mat lse, esp_mat q, esp_kv kv,
                      const esp_attention *plan) {
    job j = {plan_tiles(dev, kv, plan, y.cols), kv, q, y, lse};
    tile *tiles = esp_cpu_shared(j.g.cpu, (size_t)j.g.tile_count * (sizeof(tile) + sizeof(bundle)));
    if (!tiles || !reserve_tiles(&j.g, 2 * j.g.width + score_width(&j.g) + 1)) return;
    j.bundles = (bundle *)(tiles + j.g.tile_count);
    cut_tiles(&j.g, tiles);
    tie_bundles(&j, tiles);
    esp_pool_run(j.g.cpu->pool, kv.heads * j.bundle_count, attend, &j);
}

void esp_cpu_attention_ops(esp_ops *ops) {
    ops->kv_bytes = kv_bytes;
    ops->store_kv = store_kv;
    ops->attention = attention;
}
