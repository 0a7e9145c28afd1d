/* Each operation as its formula: plain loops, sums in double precision, row-major weights. */
#pragma once

#include "compute/ops.h"

extern const esp_ops esp_reference_ops;
