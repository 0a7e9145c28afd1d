/* From a step's batch to new weights. */
#pragma once

#include "train/trainer.h"

/* Makes all of the step's optimiser updates, and adds their figures to the batch's metrics. */
esp_status esp_update(esp_trainer *trainer, esp_batch *batch, esp_error *err);
