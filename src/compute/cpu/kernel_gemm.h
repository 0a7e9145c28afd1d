/* The matrix product. Included once for each instruction set. */
#pragma once

#include "compute/cpu/simd.h"

enum {
    TILE_ROWS = 6,   /* 6 x 16 outputs fill twelve of AVX2's sixteen registers */
    SHORT_ROWS = 96, /* up to here A stays in cache, and B streams from memory once */
};

/* Memory to fetch during a tile, for the one after it. */
typedef struct {
    const char *at;
    int64_t step; /* bytes for each value of k */
} lookahead;

/* Computes `rows` x `panels` from (row, col). Both counts and the type are constants at each call,
 * so that the sums live in registers. */
INLINE void tile(const esp_gemm *g, int64_t row, int64_t col, lookahead ahead, int rows, int panels,
                 esp_dtype type) {
    const int64_t a_row = g->a_row, a_step = g->a_step, b_panel = g->b_panel, b_step = g->b_step;
    const int width = 2 * panels;
    const float *add = g->add ? g->add + row * g->add_row + col : NULL;
    vf sum[2 * TILE_ROWS];
    UNROLL for (int i = 0; i < rows * width; i++) sum[i] = splat(0);
    if (add && g->chain) {
        UNROLL for (int i = 0; i < rows * width; i++) {
            sum[i] = load(add + i / width * g->add_row + (int64_t)(i % width) * LANES);
        }
        add = NULL;
    }
    const float *a = g->a + row * a_row;
    const char *b = (const char *)g->b + col / ESP_PANEL * b_panel;
    _Pragma("GCC unroll 2") for (int64_t k = g->k; k > 0; k--) {
        __builtin_prefetch(ahead.at, 0, 2);
        ahead.at += ahead.step;
        UNROLL for (int p = 0; p < panels; p++) {
            vf weights[2];
            widen(weights, b + p * b_panel, type);
            UNROLL for (int r = 0; r < rows; r++) {
                vf x = splat(a[r * a_row]);
                sum[r * width + 2 * p] = fmadd(x, weights[0], sum[r * width + 2 * p]);
                sum[r * width + 2 * p + 1] = fmadd(x, weights[1], sum[r * width + 2 * p + 1]);
            }
        }
        a += a_step;
        b += b_step;
    }
    float *c = g->c + row * g->c_row + col;
    const int64_t c_row = g->c_row, add_row = g->add_row;
    UNROLL for (int i = 0; i < rows * width; i++) {
        int64_t r = i / width, at = (int64_t)(i % width) * LANES;
        store(c + r * c_row + at, add ? load(add + r * add_row + at) + sum[i] : sum[i]);
    }
}

typedef void tile_fn(const esp_gemm *g, int64_t row, int64_t col, lookahead ahead);

#define TILE(type, rows, panels)                                                                   \
    static void tile_##type##_##rows##x##panels(const esp_gemm *g, int64_t row, int64_t col,       \
                                                lookahead ahead) {                                 \
        tile(g, row, col, ahead, rows, panels, ESP_##type);                                        \
    }
#define TILE_NAME(type, rows, panels) tile_##type##_##rows##x##panels,
/* One panel at each height, then wider tiles that give one or two rows enough independent sums. */
#define SHAPES(X, type)                                                                            \
    X(type, 1, 1)                                                                                  \
    X(type, 2, 1)                                                                                  \
    X(type, 3, 1) X(type, 4, 1) X(type, 5, 1) X(type, 6, 1) X(type, 1, 4) X(type, 2, 2)

SHAPES(TILE, F32)
SHAPES(TILE, BF16)
SHAPES(TILE, F16)

static tile_fn *const tiles[][TILE_ROWS + 2] = {
    [ESP_F32] = {SHAPES(TILE_NAME, F32)},
    [ESP_BF16] = {SHAPES(TILE_NAME, BF16)},
    [ESP_F16] = {SHAPES(TILE_NAME, F16)},
};

/* The last, partial panel goes through a whole one on the stack. */
static void ragged_tile(const esp_gemm *g, int64_t row, int64_t rows, int64_t col) {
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
    tiles[g->b_type][rows - 1](&part, 0, 0, (lookahead){part.b, 0});
    for (int64_t r = 0; r < rows; r++) memcpy(g->c + (row + r) * g->c_row + col, whole[r], bytes);
}

INLINE void any_tile(const esp_gemm *g, int64_t row, int64_t rows, int64_t col, lookahead ahead) {
    if (col + ESP_PANEL <= g->n)
        tiles[g->b_type][rows - 1](g, row, col, ahead);
    else
        ragged_tile(g, row, rows, col);
}

/* Few rows: each panel passes all of them, and the tiles share out fetching the next panel. */
static void gemm_short(const esp_gemm *g) {
    int64_t col = 0;
    if (g->m <= 2) {
        int64_t width = 4 / g->m * ESP_PANEL;
        for (; col + width <= g->n; col += width)
            tiles[g->b_type][TILE_ROWS + g->m - 1](g, 0, col, (lookahead){g->b, 0});
    }
    /* Even heights: 4 + 4 rows keep the multipliers busier than 6 + 2. */
    int64_t count = esp_ceil_div(g->m, TILE_ROWS), height = g->m / count, taller = g->m % count;
    int64_t share = esp_ceil_div(g->b_step, count);
    for (const char *next = (const char *)g->b + col / ESP_PANEL * g->b_panel; col < g->n;
         col += ESP_PANEL) {
        next += g->b_panel;
        for (int64_t t = 0, row = 0; t < count; t++) {
            int64_t rows = height + (t < taller);
            any_tile(g, row, rows, col, (lookahead){next + t * share * g->k, share});
            row += rows;
        }
    }
}

/* Many rows: B stays in cache while A streams past, each tile fetching one row of the next A. */
static void gemm_tall(const esp_gemm *g) {
    for (int64_t row = 0; row < g->m; row += TILE_ROWS) {
        for (int64_t col = 0; col < g->n; col += ESP_PANEL) {
            const float *next = g->a + (row + TILE_ROWS + col / ESP_PANEL % TILE_ROWS) * g->a_row;
            lookahead ahead = {(const char *)next, g->a_step * (int64_t)sizeof(float)};
            any_tile(g, row, ESP_MIN(TILE_ROWS, g->m - row), col, ahead);
        }
    }
}

static void gemm(const esp_gemm *g) {
    if (g->m > SHORT_ROWS)
        gemm_tall(g);
    else if (g->m > 0)
        gemm_short(g);
}

/* Turns `count` <= 8 steps of a panel into 8 lanes of 16 steps of another. */
INLINE void transpose_block(float *to, const char *from, int64_t count, esp_dtype type) {
    vf low[LANES], high[LANES];
    UNROLL for (int64_t i = 0; i < LANES; i++) {
        vf both[2] = {0};
        if (i < count) widen(both, from + i * ESP_PANEL * (int64_t)esp_dtype_size(type), type);
        low[i] = both[0];
        high[i] = both[1];
    }
    transpose8(low);
    UNROLL for (int64_t i = 0; i < LANES; i++) store(to + i * ESP_PANEL, low[i]);
    transpose8(high);
    UNROLL for (int64_t i = 0; i < LANES; i++) store(to + (LANES + i) * ESP_PANEL, high[i]);
}

static void transpose(float *panels, const esp_weight *w, int64_t row, int64_t rows, int64_t col,
                      int64_t cols) {
    int64_t length = esp_round_up(rows, ESP_PANEL);
    int64_t step = ESP_PANEL * (int64_t)esp_dtype_size(w->dtype);
    for (int64_t r = 0; r < rows; r += ESP_PANEL) {
        const char *panel = (char *)w->data + (size_t)((row + r) / ESP_PANEL) * esp_panel_bytes(w);
        for (int64_t c = 0; c < esp_round_up(cols, ESP_PANEL); c += LANES) {
            float *to = panels + (c / ESP_PANEL * length + r) * ESP_PANEL + c % ESP_PANEL;
            const char *from = panel + (col + c) * step;
            __builtin_prefetch(from + esp_panel_bytes(w), 0, 2);
            if (w->dtype == ESP_BF16 && cols - c >= LANES)
                transpose_block(to, from, LANES, ESP_BF16);
            else
                transpose_block(to, from, cols - c, w->dtype);
        }
    }
}
