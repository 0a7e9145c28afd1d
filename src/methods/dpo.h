/* The options that DPO shares with its form for teams. */
#pragma once

#include "base/options.h"

typedef struct {
    double beta;
} esp_dpo_config;
extern const esp_option_group esp_dpo_options;
