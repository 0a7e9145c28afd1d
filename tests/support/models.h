/* Small random models for the C tests. */
#pragma once

#include "engine/pass.h"
#include "role/create.h"
#include "support/devices.h"

enum { TEST_VOCAB = 37, TEST_FAMILIES = 4, TEST_ROUND = 4 /* one more, with round sizes */ };

/* A trainable model with awkward sizes. Between them, the families have every optional part. */
esp_model *test_model(esp_device *dev, int family);
/* A trainable adapter on all projections, whose B is not zero. */
esp_adapter *test_adapter(const esp_model *model, uint64_t seed);
/* A value head whose weights are not zero. */
esp_head *test_head(const esp_model *model);
/* A copy of a row of the device's memory, such as `grads`. */
float *test_download(const esp_params *params, esp_mat row);
/* The log-probabilities of a sequence's tokens from `first` on, scored alone. */
float *test_score(esp_policy policy, const int32_t *ids, size_t len, size_t first,
                  double temperature);

/* A model made as `init` makes one, and opened; `template` replaces its chat template. */
esp_lm *test_lm(const char *template, int64_t context);
