/* Gradients of parameters, against finite differences. */
#pragma once

#include "model/params.h"

/* Gives the loss, and adds its gradients. */
typedef double test_loss_fn(void *context);

/* Checks each parameter whose name starts with `prefix`, along its own gradient and along a random
 * direction, on a device in the host's memory. Gives how many have a gradient. */
int test_check_slopes(esp_params *params, const char *prefix, test_loss_fn *loss, void *context);
