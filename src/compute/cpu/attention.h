/* What attention's two directions share: tiles of queries, and walks over the keys they see. */
#pragma once

#include "compute/cpu/cpu.h"
#include "compute/device.h"

_Static_assert((int)ESP_PAGE == (int)ESP_PANEL, "a page of keys is one panel");

enum {
    TILE_QUERIES = 48, /* tokens times the heads that share a key */
    STRETCH = 96,      /* keys in one product */
    PANEL_STEP = ESP_PANEL * sizeof(float),
};

/* Some rows of one segment. Its queries are those rows' heads that share one key head. */
typedef struct {
    const esp_segment *segment;
    int64_t row, rows, depth;
    int64_t end; /* the depth after the last key that it sees */
} tile;

typedef struct {
    esp_cpu *cpu;
    const esp_attention *plan;
    int64_t heads, head_dim; /* of the keys */
    int64_t width;           /* head_dim rounded up to a panel */
    int64_t group;           /* query heads for each key head */
    int64_t tile_rows, tile_count, deepest;
} tiling;

static inline tiling plan_tiles(esp_device *dev, esp_kv kv, const esp_attention *plan,
                                int64_t cols) {
    tiling g = {esp_cpu_of(dev),
                plan,
                kv.heads,
                kv.head_dim,
                esp_round_up(kv.head_dim, ESP_PANEL),
                cols / kv.head_dim / kv.heads};
    g.tile_rows = ESP_MAX(1, TILE_QUERIES / g.group);
    for (const esp_segment *s = plan->segments; s < plan->segments + plan->segment_count; s++) {
        g.tile_count += esp_ceil_div(s->rows, g.tile_rows);
        g.deepest = ESP_MAX(g.deepest, s->depth + s->rows);
    }
    return g;
}

static inline void cut_tiles(const tiling *g, tile *t) {
    for (int64_t i = 0; i < g->plan->segment_count; i++) {
        const esp_segment *s = &g->plan->segments[i];
        for (int64_t r = 0; r < s->rows; r += g->tile_rows, t++) {
            *t = (tile){s, s->row + r, ESP_MIN(g->tile_rows, s->rows - r), s->depth + r};
            t->end = g->plan->both_ways ? s->depth + s->rows : t->depth + t->rows;
        }
    }
}

/* Room for each thread to carve a few matrices, `cols` wide in all, with a row for each query. */
static inline bool reserve_tiles(const tiling *g, int64_t cols) {
    return esp_cpu_reserve_local(g->cpu, sizeof(float) * g->tile_rows * g->group * cols + 512);
}

/* Where query i of a tile is in a matrix of whole rows, with `size` values for each head. */
static inline float *query_in(esp_mat m, int64_t size, const tiling *g, const tile *t, int64_t head,
                              int64_t i) {
    return esp_row(m, t->row + i / g->group) + (head * g->group + i % g->group) * size;
}

static inline int64_t first_seen(const tiling *g, int64_t depth) {
    return g->plan->window ? ESP_MAX(0, depth + 1 - g->plan->window) : 0;
}

/* Sets to `value` what a query at `depth` may not see, in scores for depths [begin, end). */
static inline void mask(const tiling *g, float *scores, int64_t begin, int64_t end, int64_t depth,
                        float value) {
    for (int64_t d = begin; d < ESP_MIN(end, first_seen(g, depth)); d++) scores[d - begin] = value;
    if (g->plan->both_ways) return;
    for (int64_t d = ESP_MAX(begin, depth + 1); d < end; d++) scores[d - begin] = value;
}

/* A path's keys from the start of a run, at `depth`, up to the depth `end`. */
typedef struct {
    const esp_run *runs;
    int64_t depth, end;
} path;

/* Leaves out the runs that end at `depth` or before. */
static inline path path_from(path p, int64_t depth) {
    while (p.depth < p.end && p.depth + p.runs->count <= depth) p.depth += p.runs++->count;
    return p;
}

/* Keys in pages that follow one another, all full but the last. */
typedef struct {
    int64_t page, depth, count;
} stretch;

/* Takes up to about `most` keys off the front of a path. */
static inline bool next_stretch(path *p, int64_t most, stretch *s) {
    if (p->depth >= p->end) return false;
    *s = (stretch){p->runs->page, p->depth};
    do s->count += p->runs++->count;
    while (s->count < most && s->depth + s->count < p->end &&
           p->runs->page * (int64_t)ESP_PAGE == s->page * ESP_PAGE + s->count);
    p->depth += s->count;
    s->count = ESP_MIN(s->count, p->end - s->depth);
    return true;
}

/* scores = queries times `count` keys, whose pages are panels `page_bytes` apart. Writes up to a
 * whole panel past the last. */
static inline void times_panels(const tiling *g, esp_mat scores, esp_mat queries,
                                const void *panels, size_t page_bytes, int64_t count) {
    g->cpu->kernels->gemm(&(esp_gemm){queries.rows, esp_round_up(count, ESP_PANEL), g->head_dim,
                                      queries.data, queries.stride, 1, panels, (int64_t)page_bytes,
                                      PANEL_STEP, ESP_F32, scores.data, scores.stride});
}

/* Writes a token's values into its place in a panel. */
static inline void put_column(float *panel, int64_t place, const float *values, int64_t count) {
    for (int64_t i = 0; i < count; i++) panel[i * ESP_PANEL + place] = values[i];
}
