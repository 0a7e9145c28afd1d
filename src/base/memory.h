/* Large blocks of memory, straight from the system. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Zeroed and page-aligned; NULL when there is none. Pages cost nothing until they are touched.
 * `sparse` says that most never will be. Use a block in long stretches, since it gets huge pages
 * where the system has them. */
void *esp_pages_map(size_t bytes, bool sparse);
void esp_pages_unmap(void *block, size_t bytes); /* accepts NULL */

/* For that many processes together: the least of what the machine, the cgroup and ulimit allow. */
uint64_t esp_memory_limit(int processes);
/* The lower of `limit`, which the processes share, and half of a `ulimit` for each of them. */
uint64_t esp_memory_under_ulimit(uint64_t limit, uint64_t ulimit, int processes);
/* The lowest limit on the groups that the file `list` names and on those above them, in the cgroup
 * file system at `mount`; UINT64_MAX if there is none. */
uint64_t esp_cgroup_memory(const char *list, const char *mount);
/* What other programs leave free now; UINT64_MAX if the system does not say. */
uint64_t esp_memory_available(void);

/* For messages: "1.25 GiB", "310 MiB". */
typedef struct {
    char text[24];
} esp_size_text;
esp_size_text esp_size(uint64_t bytes);
