/* Where the loop's batches come from. */
#pragma once

#include "train/trainer.h"

/* Opens the records or counts the tasks, checks every record, and settles the number of steps. */
esp_status esp_feed_open(esp_trainer *trainer, esp_digest *digest, esp_error *err);
/* The next training batch, ready for the loss. */
esp_status esp_feed_next(esp_trainer *trainer, esp_batch *batch, esp_error *err);
/* Adds the validation figures to the step's metrics. */
esp_status esp_feed_validate(esp_trainer *trainer, esp_batch *batch, esp_error *err);
