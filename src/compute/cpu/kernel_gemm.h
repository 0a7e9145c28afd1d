/* The matrix product. Included once for each instruction set. */
#pragma once

#include "compute/cpu/kernel_unpack.h"

enum {
    /* A tile's sums take three quarters of the registers: 6 x 16 outputs, or 6 x 64 with AVX-512.
     */
    TILE_ROWS = 6,
    SHORT_ROWS = 96,    /* up to here A stays in cache, and B streams from memory once */
    AHEAD = 768,        /* bytes */
    PAGED = ESP_Q4 + 1, /* as a type: fp32, in runs */
};

/* Lower tiles are wider, to have enough independent sums; less so where scales take registers. */
#define QUANTISED(type) ((int)(type) == ESP_Q8 || (int)(type) == ESP_Q4)
#define WIDTH(type, rows)                                                                          \
    (QUANTISED(type)              ? (LANES == 16 ? 4 - 2 * ((rows) > 4) : 1 + ((rows) == 1))       \
     : LANES == 16 || (rows) == 1 ? 4                                                              \
                                  : 1 + ((rows) <= 3))

/* Memory to fetch during a tile, for the one after it. */
typedef struct {
    const char *at;
    int64_t step; /* bytes for each value of k */
} lookahead;

typedef struct {
    const float *a;
    lookahead ahead;
    vf sum[TILE_ROWS][4 * PARTS];
} progress;

INLINE void add_step(progress *t, const esp_gemm *g, const char *b, const grid *grids, int rows,
                     int panels, esp_dtype type) {
    UNROLL for (int p = 0; p < panels; p++) {
        vf weights[PARTS];
        load_step(weights, b + p * g->b_panel, &grids[p], type);
        UNROLL for (int r = 0; r < rows; r++) {
            vf x = splat(t->a[r * g->a_row]), *sum = &t->sum[r][(ptrdiff_t)p * PARTS];
            UNROLL for (int i = 0; i < PARTS; i++) sum[i] = fmadd(x, weights[i], sum[i]);
        }
    }
    t->a += g->a_step;
}

/* A low tile has no time to spare for the next one's memory, and only keeps its own coming. So does
 * one that has all of the product's rows. */
INLINE void add_steps(progress *t, const esp_gemm *g, const char *b, int rows, int panels,
                      esp_dtype type) {
    const int64_t b_step = type == ESP_F32 ? g->b_step : esp_step_bytes(type);
    const bool alone = g->m <= TILE_ROWS;
    _Pragma("GCC unroll 2") for (int64_t k = g->k; k > 0; k--, b += b_step) {
        if (panels == 1 || (rows > 3 && !alone)) {
            __builtin_prefetch(t->ahead.at, 0, 2);
            t->ahead.at += t->ahead.step;
        } else {
            UNROLL for (int p = 0; p < panels; p++) __builtin_prefetch(b + p * g->b_panel + AHEAD);
        }
        add_step(t, g, b, &(grid){0}, rows, panels, type);
    }
}

INLINE void add_groups(progress *t, const esp_gemm *g, const char *b, int rows, int panels,
                       esp_dtype type) {
    const int64_t step = esp_step_bytes(type), line = 64 / step;
    for (int64_t left = g->k; left > 0;) {
        grid grids[4];
        UNROLL for (int p = 0; p < panels; p++) {
            load_grid(&grids[p], b + p * g->b_panel);
            __builtin_prefetch(b + p * g->b_panel + 2L * AHEAD);
        }
        b += ESP_HEADER;
        int64_t k = ESP_MIN(left, ESP_GROUP_SIZE);
        for (left -= k; k >= line; k -= line) {
            UNROLL for (int p = 0; p < panels; p++)
                __builtin_prefetch(b + p * g->b_panel + 2L * AHEAD);
            _Pragma("GCC unroll 2") for (int64_t i = 0; i < line; i++, b += step)
                add_step(t, g, b, grids, rows, panels, type);
        }
        for (; k > 0; k--, b += step) add_step(t, g, b, grids, rows, panels, type);
    }
}

INLINE void add_runs(progress *t, const esp_gemm *g, const char *b, int rows, int panels) {
    const esp_run *run = g->runs;
    for (int64_t left = g->k; left > 0; left -= run++->count) {
        const char *step = b + run->page * g->b_page;
        const int64_t to_next = left > run->count ? (run[1].page - run->page) * g->b_page : 0;
        for (int64_t k = ESP_MIN(left, run->count); k > 0; k--, step += esp_step_bytes(ESP_F32)) {
            UNROLL for (int p = 0; p < panels; p++)
                __builtin_prefetch(step + p * g->b_panel + to_next);
            add_step(t, g, step, &(grid){0}, rows, panels, ESP_F32);
        }
    }
}

/* Computes `rows` x `panels` from (row, col). Both counts and the type are constants at each call,
 * so that the sums live in registers. */
INLINE void tile(const esp_gemm *g, int64_t row, int64_t col, lookahead ahead, int rows, int panels,
                 int type) {
    const int width = PARTS * panels;
    const int64_t c_row = g->c_row, add_row = g->add_row;
    const float *add = g->add ? g->add + row * add_row + col : NULL;
    float *c = g->c + row * c_row + col;
    progress t;
    t.a = g->a + row * g->a_row;
    t.ahead = ahead;
    UNROLL for (int i = 0; i < rows * width; i++) {
        const int64_t r = i / width, at = (int64_t)(i % width) * LANES;
        t.sum[r][i % width] = type == PAGED ? load(add + r * add_row + at) : splat(0);
        if (type != PAGED && at % ESP_PANEL == 0) __builtin_prefetch(c + r * c_row + at, 1);
    }
    const char *b = (const char *)g->b + col / ESP_PANEL * g->b_panel;
    if (type == PAGED)
        add_runs(&t, g, b, rows, panels);
    else if (QUANTISED(type))
        add_groups(&t, g, b, rows, panels, type);
    else
        add_steps(&t, g, b, rows, panels, type);
    if (type != PAGED && add) {
        UNROLL for (int i = 0; i < rows * width; i++) {
            t.sum[i / width][i % width] +=
                load(add + i / width * add_row + (int64_t)(i % width) * LANES);
        }
    }
    UNROLL for (int i = 0; i < rows * width; i++) {
        store(c + i / width * c_row + (int64_t)(i % width) * LANES, t.sum[i / width][i % width]);
    }
}

typedef void tile_fn(const esp_gemm *g, int64_t row, int64_t col, lookahead ahead);

#define ESP_PAGED PAGED
#define TILE(name, type, rows, panels)                                                             \
    static void name(const esp_gemm *g, int64_t row, int64_t col, lookahead ahead) {               \
        tile(g, row, col, ahead, rows, panels, type);                                              \
    }
#define DEFINE(type, rows)                                                                         \
    TILE(tile_##type##_##rows, ESP_##type, rows, 1)                                                \
    TILE(wide_##type##_##rows, ESP_##type, rows, WIDTH(ESP_##type, rows))
#define LIST(type, rows)                                                                           \
    [ESP_##type][(rows)-1] = {tile_##type##_##rows, WIDTH(ESP_##type, rows) > 1                    \
                                                        ? wide_##type##_##rows                     \
                                                        : tile_##type##_##rows},
#define EACH_HEIGHT(type, X) X(type, 1) X(type, 2) X(type, 3) X(type, 4) X(type, 5) X(type, 6)

EACH_TYPE(EACH_HEIGHT, DEFINE)
EACH_HEIGHT(PAGED, DEFINE)

/* For each type and height: the tile of one panel, and that of the height's full width. */
static tile_fn *const tiles[PAGED + 1][TILE_ROWS][2] = {EACH_TYPE(EACH_HEIGHT, LIST)
                                                            EACH_HEIGHT(PAGED, LIST)};

/* The last, partial panel goes through a whole one on the stack. */
static void ragged_tile(const esp_gemm *g, tile_fn *run, int64_t row, int64_t rows, int64_t col) {
    float whole[TILE_ROWS][ESP_PANEL] = {0};
    size_t bytes = (size_t)(g->n - col) * sizeof(float);
    for (int64_t r = 0; g->add && r < rows; r++)
        memcpy(whole[r], g->add + (row + r) * g->add_row + col, bytes);
    esp_gemm part = *g;
    part.a += row * g->a_row;
    part.b = (const char *)g->b + col / ESP_PANEL * g->b_panel;
    part.c = whole[0];
    part.add = g->add ? whole[0] : NULL;
    part.c_row = part.add_row = ESP_PANEL;
    run(&part, 0, 0, (lookahead){part.b, 0});
    for (int64_t r = 0; r < rows; r++) memcpy(g->c + (row + r) * g->c_row + col, whole[r], bytes);
}

/* `panels` is 1, or the width for these rows. */
INLINE void any_tile(const esp_gemm *g, int64_t row, int64_t rows, int64_t col, int64_t panels,
                     lookahead ahead) {
    tile_fn *run = tiles[g->runs ? PAGED : g->b_type][rows - 1][panels > 1];
    if (col + ESP_PANEL <= g->n)
        run(g, row, col, ahead);
    else
        ragged_tile(g, run, row, rows, col);
}

INLINE int64_t panels_at(const esp_gemm *g, int64_t rows, int64_t col) {
    const int64_t width = WIDTH(g->b_type, rows);
    return col + width * ESP_PANEL <= g->n ? width : 1;
}

/* Few rows: each panel passes all of them, and the tiles share out fetching the next panel. */
static void gemm_short(const esp_gemm *g) {
    /* Even heights: 4 + 4 rows keep the multipliers busier than 6 + 2. */
    const int64_t count = esp_ceil_div(g->m, TILE_ROWS), height = g->m / count,
                  taller = g->m % count;
    const int64_t share = esp_ceil_div(esp_step_bytes(g->b_type), count);
    for (int64_t col = 0, panels; col < g->n; col += panels * ESP_PANEL) {
        panels = panels_at(g, height, col);
        if (taller && panels != panels_at(g, height + 1, col)) panels = 1;
        const char *next = (const char *)g->b + (col / ESP_PANEL + panels) * g->b_panel;
        for (int64_t t = 0, row = 0; t < count; t++) {
            int64_t rows = height + (t < taller);
            any_tile(g, row, rows, col, panels,
                     (lookahead){next + t * share * panels * g->k, share * panels});
            row += rows;
        }
    }
}

/* Many rows: B stays in cache while A streams past, each tile fetching one row of the next A. */
static void gemm_tall(const esp_gemm *g) {
    for (int64_t row = 0; row < g->m; row += TILE_ROWS) {
        const int64_t rows = ESP_MIN(TILE_ROWS, g->m - row);
        for (int64_t col = 0, panels, t = 0; col < g->n; col += panels * ESP_PANEL, t++) {
            panels = panels_at(g, rows, col);
            /* In a transposed A, the next rows are in this cache line or the one after. */
            const int64_t skip = g->a_row == 1 ? 2L * ESP_PANEL : TILE_ROWS + t % TILE_ROWS;
            const float *next = g->a + (row + skip) * g->a_row;
            lookahead ahead = {(const char *)next, g->a_step * (int64_t)sizeof(float)};
            any_tile(g, row, rows, col, panels, ahead);
        }
    }
}

static void gemm(const esp_gemm *g) {
    if (g->m > SHORT_ROWS)
        gemm_tall(g);
    else if (g->m > 0)
        gemm_short(g);
}
