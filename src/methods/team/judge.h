/* A model that scores a team's work, in place of the task's reward. */
#pragma once

#include "role/judge.h"
#include "train/trainer.h"

/* Leaves `out` alone unless --judge.model is given. Its verdict is NaN where it gave no score. */
esp_status esp_judge_open(esp_trainer *trainer, esp_oracle *out, esp_error *err);
