/* Apart from models.h, so that the operation tests need no library but the C library. */
#pragma once

#include "compute/device.h"

esp_device *test_device(esp_device_kind kind, int threads);
