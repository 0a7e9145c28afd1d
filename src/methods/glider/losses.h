/* GLIDER's offline RL on one record. The paper's form is IQL (Kostrikov et al. 2022):
 *
 *   y = R + gamma V'(next)    L_Q = (Q - y)^2
 *   u = Q' - V                L_V = |e - [u <= 0]| u^2    w = min(exp(u / lambda), cap)
 *
 * The released form has no V:
 *
 *   y = R + gamma Q'(next)    w = max(Q', 0)
 *
 * A prime marks a target head. Each loss is a mean over the record's turns. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

typedef struct {
    int form, executor;
    double expectile, lambda, weight_cap, target_rate;
} esp_glider_config;
enum { ESP_FORM_PAPER, ESP_FORM_RELEASED };
enum { ESP_EXECUTOR_CLONE, ESP_EXECUTOR_RL };

typedef enum {
    ESP_TAIL_ENDED,  /* nothing follows its last turn */
    ESP_TAIL_VALUED, /* it was cut off, and v_target has one more: that of the last state */
    ESP_TAIL_UNKNOWN /* it was cut off, in a state that cannot be read */
} esp_tail;

/* Each array has a number for each turn. The last three are results. */
typedef struct {
    size_t turns;
    esp_tail tail;
    const double *rewards;
    const float *q, *v, *q_target, *v_target;
    float *dq, *dv, *weights;
} esp_transitions;

typedef struct {
    double q, v;
} esp_value_losses;

/* `scale` multiplies both losses and their gradients. */
esp_value_losses esp_glider_losses(const esp_glider_config *config, double gamma, double scale,
                                   const esp_transitions *record);
