/* A method made of one of ours, and a loss that the library's caller wrote. */
#pragma once

#include "train/trainer.h"

esp_status api_method_new(esp_arena *arena, const esp_own_loss *given, const esp_method **out,
                          esp_error *err);
