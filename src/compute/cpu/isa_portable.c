#include "compute/cpu/kernel_table.h"

const esp_kernels esp_kernels_portable = KERNEL_TABLE("cpu (portable)");
