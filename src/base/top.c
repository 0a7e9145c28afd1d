#include "base/top.h"

#include <math.h>

size_t esp_top(int32_t *out, size_t most, const float *values, size_t count) {
    size_t found = 0;
    float floor = -INFINITY; /* the least of them, once there are enough */
    for (size_t i = 0; most && i < count; i++) {
        if (found == most && !(values[i] > floor)) continue;
        size_t at = found < most ? found++ : most - 1;
        for (; at && values[out[at - 1]] < values[i]; at--) out[at] = out[at - 1];
        out[at] = (int32_t)i;
        floor = values[out[found - 1]];
    }
    return found;
}

double esp_log_sum_exp(const float *values, size_t count) {
    float top = -INFINITY;
    double sum = 0;
    for (size_t i = 0; i < count; i++) top = values[i] > top ? values[i] : top;
    for (size_t i = 0; i < count; i++) sum += expf(values[i] - top);
    return top + log(sum);
}

void esp_softmax(float *values, size_t count) {
    const double lse = esp_log_sum_exp(values, count);
    for (size_t i = 0; i < count; i++) values[i] = expf((float)(values[i] - lse));
}
