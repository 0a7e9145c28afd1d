/* The three products of a linear layer. Each task owns a block of the output and sums it alone, in
 * fixed steps of the inner dimension, so neither the blocks nor the threads affect any bit. */
#include "compute/cpu/cpu.h"

enum {
    BLOCK_COLS = 6 * ESP_PANEL, /* with a step of the inner dimension, fits the second cache */
    BLOCK_ROWS = 384,
    ONE_TILE = 6, /* rows */
    FEW_ROWS = 96,
    WIDEN_ROWS = 18, /* past this, quantised weights are widened once for all the tiles */
    FORWARD_STEP = ESP_BLOCK_FLOATS / BLOCK_COLS,
    BACKWARD_STEP = 384,
    OUTER_STEP = 128,
    WORTH_THREADS = 1 << 16, /* multiply-adds */
};

typedef esp_part block;

typedef struct product product;
struct product {
    esp_cpu *cpu;
    esp_mat y, base, bias;
    const esp_term *terms;
    int count;
    esp_mat dy, x; /* of an outer product */
    float scale;
    void (*run)(const product *p, block b, float *panels);
    int64_t block_rows, block_cols;
};

/* The part of a product that every step shares: where the block is, and what it starts from. */
static esp_gemm aim(const product *p, block b) {
    esp_gemm g = {.m = b.rows, .n = b.cols, .a_step = 1, .c_row = p->y.stride};
    g.c = esp_row(p->y, b.row) + b.col;
    if (p->base.data) {
        g.add = esp_row(p->base, b.row) + b.col;
        g.add_row = p->base.stride;
    }
    return g;
}

static void use_panels(esp_gemm *g, const float *panels, int64_t length) {
    g->b = panels;
    g->b_type = ESP_F32;
    g->b_step = ESP_PANEL * sizeof(float);
    g->b_panel = length * g->b_step;
}

/* Runs one step, and makes the next add to it. */
static void accumulate(const product *p, esp_gemm *g) {
    p->cpu->kernels->gemm(g);
    g->add = g->c;
    g->add_row = g->c_row;
}

static bool widens(const product *p) {
    return esp_is_quantised(p->terms->w->dtype) && p->y.rows > WIDEN_ROWS;
}

static void forward_block(const product *p, block b, float *panels) {
    esp_gemm g = aim(p, b);
    for (const esp_term *t = p->terms; t < p->terms + p->count; t++) {
        const bool widen = widens(p) && esp_is_quantised(t->w->dtype);
        g.b_type = t->w->dtype;
        g.b_step = esp_step_bytes(g.b_type);
        g.b_panel = esp_panel_bytes(t->w);
        g.a_row = t->x.stride;
        for (int64_t k = 0; k < t->w->cols; k += FORWARD_STEP) {
            g.k = ESP_MIN(FORWARD_STEP, t->w->cols - k);
            g.a = esp_row(t->x, b.row) + k;
            g.b = esp_panel_of(t->w, b.col) + esp_steps_bytes(t->w->dtype, k);
            if (widen) {
                p->cpu->kernels->widen(panels, t->w, (esp_part){b.col, b.cols, k, g.k});
                use_panels(&g, panels, esp_round_up(g.k, ESP_PANEL));
            }
            accumulate(p, &g);
        }
    }
    for (int64_t r = 0; p->bias.data && r < b.rows; r++)
        p->cpu->kernels->axpy(g.c + r * g.c_row, esp_row(p->bias, 0) + b.col, 1, b.cols);
}

/* Transposes the packed weight a block at a time, so that no second copy of it is kept. */
static void backward_block(const product *p, block b, float *panels) {
    esp_gemm g = aim(p, b);
    for (const esp_term *t = p->terms; t < p->terms + p->count; t++) {
        g.a_row = t->x.stride;
        for (int64_t k = 0; k < t->w->rows; k += BACKWARD_STEP) {
            g.k = ESP_MIN(BACKWARD_STEP, t->w->rows - k);
            g.a = esp_row(t->x, b.row) + k;
            p->cpu->kernels->transpose(panels, t->w, (esp_part){k, g.k, b.col, b.cols});
            use_panels(&g, panels, esp_round_up(g.k, ESP_PANEL));
            accumulate(p, &g);
        }
    }
}

static void outer_block(const product *p, block b, float *panels) {
    esp_gemm g = aim(p, b);
    g.a_row = 1;
    g.a_step = p->dy.stride;
    int64_t width = esp_round_up(b.cols, ESP_PANEL);
    g.b = panels;
    g.b_panel = ESP_PANEL * sizeof(float);
    g.b_step = width * (int64_t)sizeof(float);
    for (int64_t k = 0; k < p->x.rows; k += OUTER_STEP) {
        g.k = ESP_MIN(OUTER_STEP, p->x.rows - k);
        g.a = esp_row(p->dy, k) + b.row;
        for (int64_t i = 0; i < g.k; i++)
            p->cpu->kernels->scale(panels + i * width, esp_row(p->x, k + i) + b.col, p->scale,
                                   b.cols);
        accumulate(p, &g);
    }
}

static void run_block(void *context, int64_t index, int thread) {
    const product *p = context;
    int64_t across = esp_ceil_div(p->y.cols, p->block_cols);
    block b = {.row = index / across * p->block_rows, .col = index % across * p->block_cols};
    b.rows = ESP_MIN(p->block_rows, p->y.rows - b.row);
    b.cols = ESP_MIN(p->block_cols, p->y.cols - b.col);
    p->run(p, b, esp_cpu_local(p->cpu, thread));
}

/* The size of even parts of at most `most`, as a multiple of `unit`. */
static int64_t even_part(int64_t total, int64_t most, int64_t unit) {
    return esp_round_up(esp_ceil_div(total, esp_ceil_div(total, most)), unit);
}

static void run_product(product *p, int64_t inner) {
    int64_t rows = p->y.rows, cols = p->y.cols;
    if (!rows || !esp_cpu_reserve_local(p->cpu, sizeof(float) * ESP_BLOCK_FLOATS)) return;
    int64_t threads = rows * cols * inner < WORTH_THREADS ? 1 : p->cpu->device.threads;
    if (p->run == forward_block && rows <= FEW_ROWS && !widens(p)) {
        /* The fewest rows are bound by memory, so each thread gets one unbroken stream of weights.
         * More are bound by arithmetic, which cores do at unequal speeds. */
        const int64_t parts = threads * (rows > ONE_TILE && threads > 1 ? 6 : 1);
        p->block_cols = esp_round_up(esp_ceil_div(cols, parts), ESP_PANEL);
        int64_t down = threads / esp_ceil_div(cols, p->block_cols);
        p->block_rows = esp_ceil_div(rows, ESP_MAX(1, ESP_MIN(down, rows / 4)));
    } else {
        p->block_cols = even_part(cols, BLOCK_COLS, ESP_PANEL);
        int64_t down = esp_ceil_div(2 * threads, esp_ceil_div(cols, p->block_cols));
        p->block_rows = even_part(rows, ESP_MIN(BLOCK_ROWS, ESP_MAX(24, rows / down + 1)), 6);
    }
    int64_t blocks = esp_ceil_div(rows, p->block_rows) * esp_ceil_div(cols, p->block_cols);
    esp_pool_run(p->cpu->pool, blocks, run_block, p);
}

static void linear(esp_device *dev, esp_mat y, const esp_term *terms, int count, esp_mat base,
                   esp_mat bias) {
    product p = {esp_cpu_of(dev), y, base, bias, terms, count, .run = forward_block};
    run_product(&p, terms[0].x.cols);
}

static void linear_backward(esp_device *dev, esp_mat dx, const esp_term *terms, int count,
                            esp_mat base) {
    product p = {esp_cpu_of(dev), dx, base, .terms = terms, .count = count, .run = backward_block};
    run_product(&p, terms[0].x.cols);
}

static void outer(esp_device *dev, esp_mat dw, esp_mat dy, esp_mat x, float scale) {
    product p = {esp_cpu_of(dev), dw, dw, .dy = dy, .x = x, .scale = scale, .run = outer_block};
    run_product(&p, x.rows);
}

void esp_cpu_product_ops(esp_ops *ops) {
    ops->linear = linear;
    ops->linear_backward = linear_backward;
    ops->outer = outer;
}
