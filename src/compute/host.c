#include "compute/host.h"

#include "base/memory.h"

void *esp_host_alloc(esp_device *dev, size_t bytes, bool sparse) {
    (void)dev;
    return esp_pages_map(bytes, sparse);
}

void esp_host_release(esp_device *dev, void *block, size_t bytes) {
    (void)dev;
    esp_pages_unmap(block, bytes);
}

void esp_host_upload(esp_device *dev, esp_mat y, esp_mat x, bool transposed) {
    (void)dev;
    for (int64_t r = 0; r < y.rows; r++) {
        if (x.dtype == ESP_F32 && !transposed) {
            memcpy(esp_row(y, r), esp_mat_rows(x, r, 1).data, (size_t)y.cols * sizeof(float));
            continue;
        }
        for (int64_t c = 0; c < y.cols; c++)
            esp_row(y, r)[c] =
                esp_load(x.data, x.dtype, transposed ? c * x.stride + r : r * x.stride + c);
    }
}

void esp_host_download(esp_device *dev, float *y, esp_mat x) {
    esp_host_upload(dev, esp_matrix(y, x.rows, x.cols), x, false);
}
