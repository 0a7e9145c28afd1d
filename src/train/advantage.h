/* Advantages from a group of returns. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

typedef enum {
    ESP_CENTER,        /* R - mean */
    ESP_SCALE_SAMPLE,  /* (R - mean) / (s + 1e-6), s with the divisor G - 1 */
    ESP_SCALE_WHOLE,   /* the same with the divisor G */
    ESP_LEAVE_ONE_OUT, /* R - the mean of the others */
} esp_baseline;

bool esp_all_equal(const double *values, size_t count);
/* Replaces the returns by advantages. Equal returns, and a group of one, give exactly 0. */
void esp_group_advantages(double *returns, size_t count, esp_baseline baseline);

/* Replaces each step's reward by the discounted sum from there on. */
void esp_discount(double *rewards, size_t count, double gamma);
