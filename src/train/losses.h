/* The scalar pieces that losses are made of. Each gives its value and its derivative. */
#pragma once

#include <stdbool.h>

typedef struct {
    double value, slope;
    bool clipped;
} esp_loss;

typedef struct {
    double low, high; /* the ratio may move to 1 - low and 1 + high */
    double dual;      /* caps the ratio where the advantage is negative; 0 for no cap */
} esp_clip;

/* PPO's objective (Schulman et al. 2017), negated, as a function of log r:
 *   max(-A r, -A clip(r, 1 - low, 1 + high)) */
esp_loss esp_loss_clipped(double log_ratio, double advantage, esp_clip clip);

/* Estimates of KL(policy || reference) from one sampled token, d = logp - logp_ref.
 *   k3 = exp(-d) + d - 1      k2 = d^2 / 2 */
typedef enum { ESP_KL_K3, ESP_KL_K2 } esp_kl_estimator;
esp_loss esp_loss_kl(esp_kl_estimator estimator, double d);

/* max((v - y)^2, (old + clip(v - old, -clip, clip) - y)^2) / 2; a clip of 0 is none. */
esp_loss esp_loss_value(double v, double old, double y, double clip);

/* -log sigmoid(x), safe for any x. */
esp_loss esp_loss_logistic(double x);
