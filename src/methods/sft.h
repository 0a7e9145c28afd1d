/* The mean of -log p over a batch's trained tokens. */
#pragma once

#include "train/learner.h"

esp_status esp_sft_weigh(void *state, esp_batch *batch, esp_error *err);
esp_loss_fn esp_sft_loss;
