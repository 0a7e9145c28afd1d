#pragma once

#include <espalier/espalier.h>

/* Take a lift to the right floor. */
extern const esp_own_env lift_env;
