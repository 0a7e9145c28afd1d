/* Large blocks of memory, straight from the system. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Zeroed and page-aligned; NULL when there is none. Pages cost nothing until they are touched.
 * `sparse` says that most never will be; other blocks get huge pages where the system has them. */
void *esp_pages_map(size_t bytes, bool sparse);
void esp_pages_unmap(void *block, size_t bytes); /* accepts NULL */

/* What the machine has, or the process's cgroup allows if that is less. */
uint64_t esp_memory_limit(void);
