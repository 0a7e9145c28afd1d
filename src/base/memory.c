#include "base/memory.h"

#include "base/cgroup.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

void *esp_pages_map(size_t bytes, bool sparse) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | (sparse ? MAP_NORESERVE : 0);
    void *block = mmap(NULL, bytes ? bytes : 1, PROT_READ | PROT_WRITE, flags, -1, 0);
    if (block == MAP_FAILED) return NULL;
#ifdef MADV_HUGEPAGE
    madvise(block, bytes, MADV_HUGEPAGE);
#endif
    return block;
}

void esp_pages_unmap(void *block, size_t bytes) {
    if (block) munmap(block, bytes ? bytes : 1);
}

static uint64_t read_limit(const char *folder, bool is_version_1) {
    return esp_cgroup_number(folder, is_version_1 ? "memory.limit_in_bytes" : "memory.max", 0);
}

uint64_t esp_cgroup_memory(const char *list, const char *mount) {
    return esp_cgroup_lowest(list, mount, "memory", read_limit);
}

uint64_t esp_memory_under_ulimit(uint64_t limit, uint64_t ulimit, int processes) {
    /* ulimit counts addresses too: those of libraries, mapped files and threads' stacks. */
    const uint64_t each = ulimit / 2;
    return each < limit / (uint64_t)processes ? each * (uint64_t)processes : limit;
}

uint64_t esp_memory_limit(int processes) {
    const uint64_t machine = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
    const uint64_t allowed = esp_cgroup_memory(ESP_CGROUP_LIST, ESP_CGROUP_MOUNT);
    uint64_t limit = allowed < machine ? allowed : machine;
    static const int resources[] = {RLIMIT_AS, RLIMIT_DATA};
    for (size_t i = 0; i < sizeof resources / sizeof *resources; i++) {
        struct rlimit cap;
        if (!getrlimit(resources[i], &cap))
            limit = esp_memory_under_ulimit(limit, cap.rlim_cur, processes);
    }
    return limit;
}

uint64_t esp_memory_available(void) {
    static const char key[] = "MemAvailable:";
    char line[256];
    uint64_t bytes = UINT64_MAX;
    FILE *file = fopen("/proc/meminfo", "re");
    if (!file) return bytes;
    while (fgets(line, sizeof line, file))
        if (!strncmp(line, key, sizeof key - 1))
            bytes = strtoull(line + sizeof key - 1, NULL, 10) * 1024;
    fclose(file);
    return bytes;
}

esp_size_text esp_size(uint64_t bytes) {
    static const char *const units[] = {"KiB", "MiB", "GiB", "TiB"};
    double size = (double)bytes / 1024;
    int unit = 0;
    for (; size >= 999.5 && unit < 3; unit++) size /= 1024;
    esp_size_text out;
    snprintf(out.text, sizeof out.text, "%.3g %s", size, units[unit]);
    return out;
}
