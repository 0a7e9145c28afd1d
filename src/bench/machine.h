/* The most that a device can do. */
#pragma once

#include "compute/device.h"

typedef struct {
    double flop, bytes; /* in a second; 0 if the device cannot tell */
} esp_machine_limits;

/* The best of several short tries. Reads a block of `bytes`, which should be far above any cache.
 */
esp_status esp_machine_measure(esp_device *dev, size_t bytes, esp_machine_limits *out,
                               esp_error *err);
