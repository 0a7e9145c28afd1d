/* Rows of numbers in an output file's type. Q8 and Q4 are here ggml's Q8_0 and Q4_0. */
#pragma once

#include "compute/tensor.h"

enum { ESP_QUANT_BLOCK = 32 /* a quantised row has whole blocks */ };

const char *esp_encoding_name(esp_dtype dtype); /* as --dtype has it */
size_t esp_encoded_bytes(int64_t count, esp_dtype dtype);
/* Gives false if a value is not finite, or would not be in that type. */
bool esp_encode(char *out, const float *values, int64_t count, esp_dtype dtype);
/* The other way, for a type that is not quantised. */
void esp_decode(float *values, const char *bytes, int64_t count, esp_dtype dtype);
