/* Attention's gradient. It lays the keys and values out anew, a head's pages side by side, in one
 * or both of two forms: as panels [head_dim][16], to multiply queries by, or as rows [16][width].
 */
#include "compute/cpu/attention.h"

enum { TASKS = 8, FORMS = 3 };

typedef struct {
    tiling g;
    int64_t pages;
    tile *tiles;
    esp_mat qkv, y, lse, dqkv, dy;
    float *key_panels, *key_rows, *value_panels;
    /* Stripe s takes every stripes-th tile, and sums dk and dv in forms of its own. */
    float *sums;
    int64_t stripes;
} job;

/* Chosen by the shape alone, since it fixes the order of the sums. */
static int64_t stripes_for(int64_t heads) {
    int64_t stripes = 1;
    while (stripes * heads < TASKS) stripes *= 2;
    return stripes;
}

static size_t attention_backward_bytes(int64_t pages, int64_t query_heads, int64_t heads,
                                       int64_t head_dim) {
    (void)query_heads;
    return (size_t)((FORMS + 2 * stripes_for(heads)) * heads * pages *
                    esp_round_up(head_dim, ESP_PANEL)) *
           PANEL_STEP;
}

static float *page_of(float *form, const job *j, int64_t head, int64_t page) {
    return form + (head * j->pages + page) * ESP_PAGE * j->g.width;
}

/* The form in which a stripe sums dk (part 0) or dv (part 1). */
static float *sums_of(const job *j, int64_t stripe, int64_t part) {
    return page_of(j->sums, j, (2 * stripe + part) * j->g.heads, 0);
}

static void lay_out_rows(const void *context, int64_t begin, int64_t end, int thread) {
    (void)thread;
    const job *j = context;
    const int64_t n = j->g.head_dim;
    for (int64_t head = 0; head < j->g.heads; head++) {
        for (int64_t r = begin; r < end; r++) {
            const int64_t slot = j->g.plan->slots[r], page = slot / ESP_PAGE,
                          place = slot % ESP_PAGE;
            const float *key = esp_row(j->qkv, r) + j->y.cols + head * n;
            float *row = page_of(j->key_rows, j, head, page) + place * j->g.width;
            put_column(page_of(j->key_panels, j, head, page), place, key, n);
            put_column(page_of(j->value_panels, j, head, page), place, key + j->g.heads * n, n);
            memcpy(row, key, sizeof(float) * (size_t)n);
            memset(row + n, 0, sizeof(float) * (size_t)(j->g.width - n));
        }
    }
}

/* out += a times `count` rows, or a's transpose times them. */
static void times_rows(const job *j, esp_mat out, esp_mat a, bool transposed, const float *rows,
                       int64_t count) {
    j->g.cpu->kernels->gemm(&(esp_gemm){out.rows, out.cols, count, a.data,
                                        transposed ? 1 : a.stride, transposed ? a.stride : 1, rows,
                                        PANEL_STEP, (int64_t)sizeof(float) * out.cols, ESP_F32,
                                        out.data, out.stride, out.data, out.stride});
}

static void backward_tile(const job *j, const tile *t, int64_t head, int64_t stripe, int thread) {
    const tiling *g = &j->g;
    const esp_kernels *k = g->cpu->kernels;
    const int64_t count = t->rows * g->group, n = g->head_dim, width = g->width;
    const size_t page_bytes = (size_t)width * PANEL_STEP;
    esp_carver space = {(char *)esp_cpu_local(g->cpu, thread)};
    esp_mat queries = esp_carve(&space, count, width), dy = esp_carve(&space, count, width);
    esp_mat dq = esp_carve(&space, count, width);
    memset(space.data, 0, space.used);
    esp_mat p = esp_carve(&space, count, STRETCH), dp = esp_carve(&space, count, STRETCH);
    float *along = esp_carve(&space, 1, count).data, *lse = esp_carve(&space, 1, count).data;

    for (int64_t i = 0; i < count; i++) {
        k->scale(esp_row(queries, i), query_in(j->qkv, n, g, t, head, i), g->plan->scale, n);
        k->scale(esp_row(dy, i), query_in(j->dy, n, g, t, head, i), 1, n);
        along[i] = k->dot(esp_row(dy, i), query_in(j->y, n, g, t, head, i), n);
        lse[i] = *query_in(j->lse, 1, g, t, head, i);
    }
    path rest = path_from((path){t->segment->runs, 0, t->end}, first_seen(g, t->depth));
    for (stretch s; next_stretch(&rest, STRETCH, &s);) {
        times_panels(g, p, queries, page_of(j->key_panels, j, head, s.page), page_bytes, s.count);
        times_panels(g, dp, dy, page_of(j->value_panels, j, head, s.page), page_bytes, s.count);
        k->softmax_backward(esp_mat_cols(dp, 0, s.count), p, lse, along);
        const int64_t end = s.depth + s.count;
        for (int64_t i = 0; (end > t->depth || g->plan->window) && i < count; i++) {
            mask(g, esp_row(p, i), s.depth, end, t->depth + i / g->group, 0);
            mask(g, esp_row(dp, i), s.depth, end, t->depth + i / g->group, 0);
        }
        esp_mat dk = esp_matrix(page_of(sums_of(j, stripe, 0), j, head, s.page), s.count, width);
        esp_mat dv = esp_matrix(page_of(sums_of(j, stripe, 1), j, head, s.page), s.count, width);
        times_rows(j, dq, dp, false, page_of(j->key_rows, j, head, s.page), s.count);
        times_rows(j, dk, dp, true, queries.data, count);
        times_rows(j, dv, p, true, dy.data, count);
    }
    for (int64_t i = 0; i < count; i++)
        k->scale(query_in(j->dqkv, n, g, t, head, i), esp_row(dq, i), g->plan->scale, n);
}

static void backward_stripe(void *context, int64_t index, int thread) {
    const job *j = context;
    int64_t head = index / j->stripes, stripe = index % j->stripes;
    for (int part = 0; part < 2; part++)
        memset(page_of(sums_of(j, stripe, part), j, head, 0), 0,
               (size_t)(j->pages * j->g.width) * PANEL_STEP);
    for (int64_t t = stripe; t < j->g.tile_count; t += j->stripes)
        backward_tile(j, &j->tiles[t], head, stripe, thread);
}

static void add_stripes(const void *context, int64_t begin, int64_t end, int thread) {
    (void)thread;
    const job *j = context;
    const esp_kernels *k = j->g.cpu->kernels;
    const int64_t n = j->g.head_dim;
    for (int64_t column = 0; column < 2 * j->g.heads; column++) {
        int64_t part = column / j->g.heads, head = column % j->g.heads;
        for (int64_t r = begin; r < end; r++) {
            float *out = esp_row(j->dqkv, r) + j->y.cols + column * n;
            for (int64_t stripe = 0; stripe < j->stripes; stripe++) {
                const float *sum = page_of(sums_of(j, stripe, part), j, head, 0) +
                                   j->g.plan->slots[r] * j->g.width;
                (stripe ? k->axpy : k->scale)(out, sum, 1, n);
            }
        }
    }
}

static void attention_backward(esp_device *dev, esp_mat dqkv, esp_mat dy, esp_mat y, esp_mat lse,
                               esp_mat qkv, esp_kv shape, const esp_attention *plan) {
    job j = {
        plan_tiles(dev, shape, plan, y.cols), shape.pages, NULL, qkv, y, lse, dqkv, dy, shape.data};
    j.key_rows = page_of(j.key_panels, &j, shape.heads, 0);
    j.value_panels = page_of(j.key_rows, &j, shape.heads, 0);
    j.sums = page_of(j.value_panels, &j, shape.heads, 0);
    j.stripes = stripes_for(shape.heads);
    j.tiles = esp_cpu_shared(j.g.cpu, sizeof(tile) * (size_t)j.g.tile_count);
    if (!j.tiles || !reserve_tiles(&j.g, 3 * j.g.width + 2L * STRETCH + 2)) return;
    cut_tiles(&j.g, j.tiles);
    const int64_t cols = shape.heads * shape.head_dim;
    esp_cpu_split(j.g.cpu, y.rows, 3 * cols, lay_out_rows, &j);
    esp_pool_run(j.g.cpu->pool, shape.heads * j.stripes, backward_stripe, &j);
    esp_cpu_split(j.g.cpu, y.rows, 2 * cols * j.stripes, add_stripes, &j);
}

void esp_cpu_attention_backward_ops(esp_ops *ops) {
    ops->attention_backward_bytes = attention_backward_bytes;
    ops->attention_backward = attention_backward;
}
