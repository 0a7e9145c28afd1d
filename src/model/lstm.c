#include "model/lstm.h"

enum { INPUT, FORGET, CELL, OUTPUT, GATES };

esp_status esp_lstm_declare(esp_params *params, const char *name, int64_t inputs, int64_t width,
                            esp_lstm *out, esp_error *err) {
    *out = (esp_lstm){params, width};
    ESP_TRY(esp_params_declare(params, esp_format(params->arena, "%s.weight_ih", name),
                               GATES * width, inputs, &out->input, err));
    ESP_TRY(esp_params_declare(params, esp_format(params->arena, "%s.weight_hh", name),
                               GATES * width, width, &out->recurrent, err));
    return esp_params_declare(params, esp_format(params->arena, "%s.bias", name), 0, GATES * width,
                              &out->bias, err);
}

esp_status esp_lstm_fill(const esp_lstm *lstm, esp_rng rng, esp_error *err) {
    const double size = 1 / sqrt((double)lstm->width);
    float *ones;
    ESP_TRY(esp_param_fill(lstm->params, lstm->input, ESP_FILL_UNIFORM, size, rng, err));
    ESP_TRY(esp_param_fill(lstm->params, lstm->recurrent, ESP_FILL_UNIFORM, size, rng, err));
    ESP_ALLOC(lstm->params->arena, ones, lstm->width);
    for (int64_t i = 0; i < lstm->width; i++) ones[i] = 1;
    ESP_OP(lstm->params->dev, upload,
           esp_mat_cols(lstm->bias->value, FORGET * lstm->width, lstm->width),
           esp_matrix(ones, 1, lstm->width), false);
    return esp_device_check(lstm->params->dev, err);
}

esp_lstm_state esp_lstm_cell(esp_tape *t, esp_var gates, esp_var cell) {
    const int64_t width = gates.value.cols / GATES;
    const esp_var news = esp_tape_activate(t, esp_var_cols(gates, CELL * width, width), ESP_TANH);
    esp_var next = esp_tape_gate(t, esp_var_cols(gates, INPUT * width, width), ESP_SIGMOID, news);
    if (cell.value.data)
        next = esp_tape_add(
            t, next,
            esp_tape_gate(t, esp_var_cols(gates, FORGET * width, width), ESP_SIGMOID, cell));
    return (esp_lstm_state){esp_tape_gate(t, esp_var_cols(gates, OUTPUT * width, width),
                                          ESP_SIGMOID, esp_tape_activate(t, next, ESP_TANH)),
                            next};
}

esp_var esp_lstm_run(const esp_lstm *lstm, esp_tape *t, esp_var x, const int64_t *counts,
                     size_t steps) {
    const esp_var inputs = esp_tape_linear(t, x, lstm->input, lstm->bias);
    esp_var *hidden = esp_tape_alloc(t, steps, sizeof *hidden);
    esp_lstm_state state = {0};
    int64_t first = 0;
    if (!hidden) return (esp_var){0};
    for (size_t i = 0; i < steps; first += counts[i++]) {
        esp_var gates = esp_var_rows(inputs, first, counts[i]);
        if (i)
            gates = esp_tape_add(t, gates,
                                 esp_tape_linear(t, esp_var_rows(state.hidden, 0, counts[i]),
                                                 lstm->recurrent, NULL));
        state = esp_lstm_cell(t, gates, esp_var_rows(state.cell, 0, counts[i]));
        hidden[i] = state.hidden;
    }
    return esp_tape_stack(t, hidden, steps);
}
