#pragma once

#include <espalier/espalier.h>

/* An esp_own_loss's `compute`. The context points to a double, the gate's sharpness. */
double soft_clip(void *context, const esp_own_tokens *tokens, float *dlogp);
