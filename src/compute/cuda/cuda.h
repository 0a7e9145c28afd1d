/* The operation table on an NVIDIA GPU. */
#pragma once

#include "base/arena.h"
#include "compute/ops.h"

/* Opens one of the GPUs that the process may use; `index` is as for esp_device_open. */
esp_status esp_cuda_open(esp_arena *arena, int index, esp_device **out, esp_error *err);
/* How many times a CUDA graph has stood in for its launches. */
int64_t esp_cuda_replays(const esp_device *dev);
