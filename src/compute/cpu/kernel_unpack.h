/* Reading packed weights as fp32. Included once for each instruction set. */
#pragma once

#include "compute/cpu/simd.h"

/* A quantised group's header. */
typedef struct {
    vf scale[PARTS], offset[PARTS];
} grid;

INLINE void load_grid(grid *g, const char *header) {
    load_bf16_step(g->scale, header);
    load_bf16_step(g->offset, header + ESP_HEADER / 2);
}

INLINE void load_step(vf out[PARTS], const char *p, const grid *g, esp_dtype type) {
    vi codes[PARTS] = {0};
    if (type == ESP_BF16) load_bf16_step(out, p);
    if (type == ESP_Q4) load_q4_step(codes, p);
    UNROLL for (ptrdiff_t i = 0; i < PARTS; i++) {
        if (type == ESP_F32) out[i] = load(p + i * 4 * LANES);
        if (type == ESP_F16) out[i] = load_f16(p + i * 2 * LANES);
        if (type == ESP_Q8) codes[i] = load_bytes(p + i * LANES);
        if (esp_is_quantised(type))
            out[i] = fmadd(__builtin_convertvector(codes[i], vf), g->scale[i], g->offset[i]);
    }
}

/* Where a panel has the step for input `col`. Loads its group's header. */
INLINE const char *find_step(const char *panel, int64_t col, grid *g, esp_dtype type) {
    if (!esp_is_quantised(type)) return panel + col * esp_step_bytes(type);
    const char *header = panel + esp_steps_bytes(type, col - col % ESP_GROUP_SIZE);
    load_grid(g, header);
    return header + ESP_HEADER + col % ESP_GROUP_SIZE * esp_step_bytes(type);
}

/* Takes `count` <= LANES steps of a panel to as many steps of another, or if `turned` to as many
 * lanes of 16 steps, whose other lanes become zero. */
INLINE void unpack_steps(float *to, const char *panel, int64_t col, int64_t count, bool turned,
                         esp_dtype type) {
    grid g = {0};
    const char *from = find_step(panel, col, &g, type);
    vf square[PARTS][LANES];
    UNROLL for (int64_t i = 0; i < LANES; i++) {
        vf step[PARTS] = {0};
        if (i < count) load_step(step, from + i * esp_step_bytes(type), &g, type);
        UNROLL for (int64_t p = 0; p < PARTS; p++) {
            square[p][i] = step[p];
            if (!turned) store(to + i * ESP_PANEL + p * LANES, step[p]);
        }
    }
    UNROLL for (int64_t p = 0; turned && p < PARTS; p++) {
        transpose_square(square[p]);
        UNROLL for (int64_t i = 0; i < LANES; i++)
            store(to + (p * LANES + i) * ESP_PANEL, square[p][i]);
    }
}

INLINE void unpack(float *panels, const esp_weight *w, esp_part part, bool turned, esp_dtype type) {
    const int64_t rows = esp_round_up(part.rows, ESP_PANEL),
                  cols = esp_round_up(part.cols, ESP_PANEL);
    const int64_t panel_bytes = esp_panel_bytes(w), bytes = esp_steps_bytes(type, cols);
    const int64_t share = bytes * LANES / cols;
    for (int64_t r = 0; r < rows; r += ESP_PANEL) {
        const char *panel = esp_panel_of(w, part.row + r);
        /* Short pieces of many panels come from memory only as fast as they are asked for. */
        const char *ahead = panel + (turned ? 2 : 1) * panel_bytes +
                            esp_steps_bytes(type, part.col - part.col % ESP_GROUP_SIZE);
        for (int64_t c = 0; c < cols; c += LANES, ahead += share) {
            for (int64_t at = 0; at < share; at += 64) __builtin_prefetch(ahead + at, 0, 2);
            float *to = turned ? panels + (c / ESP_PANEL * rows + r) * ESP_PANEL + c % ESP_PANEL
                               : panels + r * cols + c * ESP_PANEL;
            if (part.cols - c >= LANES)
                unpack_steps(to, panel, part.col + c, LANES, turned, type);
            else
                unpack_steps(to, panel, part.col + c, part.cols - c, turned, type);
        }
    }
}

#define EACH_TYPE(X, ...)                                                                          \
    X(F32, __VA_ARGS__)                                                                            \
    X(BF16, __VA_ARGS__) X(F16, __VA_ARGS__) X(Q8, __VA_ARGS__) X(Q4, __VA_ARGS__)
#define UNPACK(type, turned)                                                                       \
    if (w->dtype == ESP_##type) unpack(panels, w, part, turned, ESP_##type);

static void widen_part(float *panels, const esp_weight *w, esp_part part) {
    EACH_TYPE(UNPACK, false)
}
static void transpose_part(float *panels, const esp_weight *w, esp_part part) {
    EACH_TYPE(UNPACK, true)
}
