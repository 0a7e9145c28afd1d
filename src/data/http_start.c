/* OpenSSL 3.0 leaks or crashes if an allocation fails while it starts. So for that long it is given
 * an allocator that falls back on a reserve, whose pages are otherwise never touched. */
#include "data/http_start.h"

#include "base/status.h"

#include <curl/curl.h>
#include <malloc.h>
#include <openssl/crypto.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>

typedef union {
    size_t size; /* of the block that follows */
    max_align_t alignment;
} unit;

static unit reserve[(1 << 20) / sizeof(unit)];
static atomic_size_t drawn;
static CURLcode outcome;

static bool is_reserved(const void *block) {
    return (uintptr_t)block - (uintptr_t)reserve < sizeof reserve;
}

static void *draw(size_t size) {
    const size_t units = 2 + size / sizeof(unit), first = atomic_fetch_add(&drawn, units);
    if (first + units > ESP_COUNT(reserve)) return NULL;
    reserve[first].size = size;
    return &reserve[first + 1];
}

static void *allocate(size_t size, const char *file, int line) {
    (void)file, (void)line;
    void *block = size ? malloc(size) : NULL;
    return block || !size ? block : draw(size);
}

static void release(void *block, const char *file, int line) {
    (void)file, (void)line;
    if (!is_reserved(block)) free(block);
}

static void *reallocate(void *block, size_t size, const char *file, int line) {
    void *moved = allocate(size, file, line);
    if (size && !moved) return NULL;
    if (block && moved) {
        const size_t held =
            is_reserved(block) ? ((unit *)block)[-1].size : malloc_usable_size(block);
        memcpy(moved, block, ESP_MIN(held, size));
    }
    release(block, file, line);
    return moved;
}

static void start(void) {
    __typeof__(CRYPTO_malloc) *usual_malloc;
    __typeof__(CRYPTO_realloc) *usual_realloc;
    __typeof__(CRYPTO_free) *usual_free;
    CRYPTO_get_mem_functions(&usual_malloc, &usual_realloc, &usual_free);
    /* A program that has used OpenSSL already, or has given it an allocator, keeps its own. */
    const bool is_lent =
        usual_malloc == CRYPTO_malloc && CRYPTO_set_mem_functions(allocate, reallocate, release);
    outcome = curl_global_init(CURL_GLOBAL_DEFAULT);
    if (is_lent && !drawn) CRYPTO_set_mem_functions(usual_malloc, usual_realloc, usual_free);
}

bool esp_http_start(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start);
    return outcome == CURLE_OK;
}
