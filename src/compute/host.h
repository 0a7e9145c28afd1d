/* Operations that only move data, shared by the back ends whose memory is the host's. */
#pragma once

#include "compute/ops.h"

void *esp_host_alloc(esp_device *dev, size_t bytes, bool sparse);
void esp_host_release(esp_device *dev, void *block, size_t bytes);
void esp_host_upload(esp_device *dev, esp_mat y, esp_mat x, bool transposed);
void esp_host_download(esp_device *dev, float *y, esp_mat x);

#define ESP_HOST_OPS                                                                               \
    .alloc = esp_host_alloc, .release = esp_host_release, .upload = esp_host_upload,               \
    .download = esp_host_download
