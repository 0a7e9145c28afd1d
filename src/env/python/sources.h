/* The files of python/espalier, which the build puts in the library. */
#pragma once

#include "base/embedded.h"

extern const esp_embedded esp_python_sources[];
