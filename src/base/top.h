/* Rows of logits in the host's memory. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* The places of the `most` largest values, largest first and ties to the lower place. Gives how
 * many there are. It is quick when they are few. */
size_t esp_top(int32_t *out, size_t most, const float *values, size_t count);
double esp_log_sum_exp(const float *values, size_t count);
/* Turns logits into probabilities. */
void esp_softmax(float *values, size_t count);
