#include "train/advantage.h"

#include <math.h>

bool esp_all_equal(const double *values, size_t count) {
    for (size_t i = 1; i < count; i++)
        if (values[i] != values[0]) return false;
    return true;
}

void esp_group_advantages(double *returns, size_t count, esp_baseline baseline) {
    /* A rounded mean would leave equal returns a little apart, and scaling would blow that up. */
    if (esp_all_equal(returns, count)) {
        for (size_t i = 0; i < count; i++) returns[i] = 0;
        return;
    }
    double n = (double)count, mean = 0, squares = 0;
    for (size_t i = 0; i < count; i++) mean += returns[i] / n;
    for (size_t i = 0; i < count; i++) squares += (returns[i] - mean) * (returns[i] - mean);
    double divisor = baseline == ESP_SCALE_SAMPLE    ? sqrt(squares / (n - 1)) + 1e-6
                     : baseline == ESP_SCALE_WHOLE   ? sqrt(squares / n) + 1e-6
                     : baseline == ESP_LEAVE_ONE_OUT ? (n - 1) / n
                                                     : 1;
    for (size_t i = 0; i < count; i++) returns[i] = (returns[i] - mean) / divisor;
}

void esp_discount(double *rewards, size_t count, double gamma) {
    for (size_t i = count; i-- > 1;) rewards[i - 1] += gamma * rewards[i];
}
