/* Where a pass's numbers live: its buffers, and the stash that carries them to the backward pass.
 */
#pragma once

#include "model/transformer.h"

/* A layer has two halves. The matrices of each are columns of one, so they are stashed together.
 * Norms and the activation function are cheap to redo, so their results are in neither. `low` holds
 * each of the half's projections' scale A x, side by side. */
typedef struct {
    esp_mat all;
    esp_mat qkv;    /* after the head norms and the rotation */
    esp_mat raw_qk; /* before them; only with head norms */
    esp_mat attended, lse, low;
} esp_attending;

typedef struct {
    esp_mat all;
    esp_mat middle; /* the residual stream after attention */
    esp_mat gate_up, low;
} esp_mixing;

/* From one projection's part of `low` to the next: whole 16 bytes, which a GPU reads as one. */
static inline int64_t esp_low_width(esp_policy policy) {
    return policy.adapter ? esp_round_up(policy.adapter->rank, 8) : 0;
}

/* The columns of `all`. */
esp_attending esp_attending_in(esp_mat all, esp_policy policy);
esp_mixing esp_mixing_in(esp_mat all, esp_policy policy);

/* All layers share these. Only attention needs every row at once; other work goes a span of rows
 * at a time, which stays in the processor's cache. */
typedef struct {
    /* Of every row. */
    esp_mat x, angles, dx, dattended, dqkv;
    esp_attending attending;
    void *kv; /* one layer's keys and values if there is no cache, or attention's scratch */
    /* Of a span. Past its attention, the last layer works on output rows that it picks out. */
    esp_mat mixing, normed, active, picked, dnormed, dactive, dlow, dlast, dpicked;
    /* Of each output. */
    esp_mat last, hidden, dhidden, mean;
    esp_mat transformed; /* in an encoder's mask head, before the activation function */
} esp_buffers;

/* Lays the buffers out in `memory`, or with NULL only measures them. */
size_t esp_buffers_carve(char *memory, esp_policy policy, esp_pass_kind kind, const esp_input *in,
                         esp_buffers *out);

/* A layer's columns of a stash. The halves are absent unless the layer is kept. If `apart`, the
 * same memory holds each as a matrix of its own. */
typedef struct {
    esp_mat x, attending, mixing;
} esp_stashed;
esp_stashed esp_stash_layer(esp_stash stash, esp_policy policy, int64_t layer, bool apart);
