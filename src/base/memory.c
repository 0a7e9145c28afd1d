#include "base/memory.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

void *esp_pages_map(size_t bytes, bool sparse) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | (sparse ? MAP_NORESERVE : 0);
    void *block = mmap(NULL, bytes ? bytes : 1, PROT_READ | PROT_WRITE, flags, -1, 0);
    if (block == MAP_FAILED) return NULL;
#ifdef MADV_HUGEPAGE
    madvise(block, bytes, sparse ? MADV_NOHUGEPAGE : MADV_HUGEPAGE);
#endif
    return block;
}

void esp_pages_unmap(void *block, size_t bytes) {
    if (block) munmap(block, bytes ? bytes : 1);
}

static uint64_t lower_to_file(uint64_t limit, const char *path) {
    char line[64];
    FILE *file = fopen(path, "re");
    if (!file) return limit;
    uint64_t value = fgets(line, sizeof line, file) ? strtoull(line, NULL, 10) : 0;
    fclose(file);
    return value && value < limit ? value : limit;
}

uint64_t esp_memory_limit(void) {
    uint64_t limit = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
    limit = lower_to_file(limit, "/sys/fs/cgroup/memory.max");
    return lower_to_file(limit, "/sys/fs/cgroup/memory/memory.limit_in_bytes");
}
