/* Each operation as its formula: plain loops, sums in double precision, row-major weights. */
#pragma once

#include "compute/ops.h"

extern const esp_ops esp_reference_ops;

typedef struct {
    double logp; /* up to a constant */
    int32_t token;
} esp_contender;
/* Makes a draw among tokens whose temperature is already applied, and may reorder them. */
esp_contender esp_choose_plainly(esp_contender *list, int64_t count, esp_draw draw);
