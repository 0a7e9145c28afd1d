/* Runs of operations that every layer makes. They are defined here by their steps, and a device
 * that pays for each step may do one at once (see the table). */
#pragma once

#include "compute/ops.h"

/* For each strip: low = x A^T, then y = base + bias + x W^T + low B^T. Base is optional, and only
 * for a single strip. */
void esp_fan(esp_device *dev, esp_mat x, const esp_strip *strips, int count, esp_mat base);

/* Readies q and k for attention: the norms, if there are any, then the rotation. Then stores k and
 * v. qkv holds the three side by side. */
void esp_ready_heads(esp_device *dev, esp_mat qkv, const esp_heads *heads, const int32_t *slots);
/* Turns the gradients of the ready q and k into those of the raw ones, in place. */
void esp_ready_heads_backward(esp_device *dev, esp_mat dqkv, const esp_heads *heads);
