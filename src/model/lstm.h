/* One layer of long short-term memory, on the tape. */
#pragma once

#include "model/tape.h"

/* Its gates are in torch's order: input, forget, cell, output. */
typedef struct {
    esp_params *params;
    int64_t width;
    esp_param *input, *recurrent, *bias;
} esp_lstm;

esp_status esp_lstm_declare(esp_params *params, const char *name, int64_t inputs, int64_t width,
                            esp_lstm *out, esp_error *err);
/* Once they are allocated. The forget gate's bias starts at 1. */
esp_status esp_lstm_fill(const esp_lstm *lstm, esp_rng rng, esp_error *err);

typedef struct {
    esp_var hidden, cell;
} esp_lstm_state;
/* The next state, from the gates before their activations. No cell stands for zeros. */
esp_lstm_state esp_lstm_cell(esp_tape *tape, esp_var gates, esp_var cell);

/* Runs sequences from the zero state, and gives each row's hidden state. The rows of `x` are every
 * sequence's first item, then every second one, and so on: counts[i] sequences, the first ones,
 * have an item i. */
esp_var esp_lstm_run(const esp_lstm *lstm, esp_tape *tape, esp_var x, const int64_t *counts,
                     size_t steps);
