#include "base/arena.h"

#include <stdalign.h>
#include <stdlib.h>
#include <string.h>

enum { ALIGN = 16, FIRST_BLOCK = 4096, LARGEST_BLOCK = 256 * 1024 };

/* Under AddressSanitizer each allocation gets its own block, so that overruns are seen. */
#if defined(__SANITIZE_ADDRESS__)
#define SHARE_BLOCKS false
#elif defined(__has_feature)
#define SHARE_BLOCKS (!__has_feature(address_sanitizer))
#else
#define SHARE_BLOCKS true
#endif

typedef struct block {
    struct block *next;
    size_t size;
    alignas(ALIGN) char bytes[];
} block;

typedef struct deferred {
    struct deferred *next;
    void (*release)(void *);
    void *object;
} deferred;

struct esp_arena {
    block *blocks;
    block *current; /* where small allocations go; its unused part is zero */
    size_t used;
    deferred *deferred;
};

esp_arena *esp_arena_new(void) { return calloc(1, sizeof(esp_arena)); }

static block *add_block(esp_arena *arena, size_t size) {
    block *b = calloc(1, sizeof(block) + size);
    if (!b) return NULL;
    b->next = arena->blocks;
    b->size = size;
    return arena->blocks = b;
}

void *esp_arena_alloc(esp_arena *arena, size_t count, size_t size) {
    size_t bytes;
    if (__builtin_mul_overflow(count, size, &bytes) || bytes > PTRDIFF_MAX / 2) return NULL;
    if (!SHARE_BLOCKS || bytes > LARGEST_BLOCK / 4) {
        block *own = add_block(arena, bytes);
        return own ? own->bytes : NULL;
    }
    bytes = (bytes + ALIGN - 1) / ALIGN * ALIGN;
    if (!arena->current || arena->used + bytes > arena->current->size) {
        size_t next = arena->current ? 2 * arena->current->size : FIRST_BLOCK;
        block *b = add_block(arena, ESP_MAX(bytes, ESP_MIN(next, LARGEST_BLOCK)));
        if (!b) return NULL;
        arena->current = b;
        arena->used = 0;
    }
    arena->used += bytes;
    return arena->current->bytes + arena->used - bytes;
}

void *esp_arena_copy(esp_arena *arena, const void *items, size_t count, size_t size) {
    void *copy = esp_arena_alloc(arena, count, size);
    if (copy && count) memcpy(copy, items, count * size);
    return copy;
}

esp_status esp_arena_defer(esp_arena *arena, void (*release)(void *), void *object,
                           esp_error *err) {
    deferred *d = esp_arena_alloc(arena, 1, sizeof *d);
    if (!d) {
        release(object);
        return esp_no_memory(err);
    }
    *d = (deferred){arena->deferred, release, object};
    arena->deferred = d;
    return ESP_OK;
}

void esp_arena_clear(esp_arena *arena) {
    for (deferred *d = arena->deferred; d; d = d->next) d->release(d->object);
    arena->deferred = NULL;
    for (block *b = arena->blocks, *next; b; b = next) {
        next = b->next;
        if (b != arena->current) free(b);
    }
    arena->blocks = arena->current;
    if (arena->current) {
        arena->current->next = NULL;
        memset(arena->current->bytes, 0, arena->used);
    }
    arena->used = 0;
}

void esp_arena_free(esp_arena *arena) {
    if (!arena) return;
    esp_arena_clear(arena);
    free(arena->current);
    free(arena);
}

static void release_arena(void *arena) { esp_arena_free(arena); }

size_t esp_arena_bytes(const esp_arena *arena) {
    size_t bytes = 0;
    for (const block *b = arena->blocks; b; b = b->next) bytes += b->size;
    for (const deferred *d = arena->deferred; d; d = d->next)
        if (d->release == release_arena) bytes += esp_arena_bytes(d->object);
    return bytes;
}

esp_status esp_arena_child(esp_arena *parent, esp_arena **out, esp_error *err) {
    esp_arena *child = esp_arena_new();
    ESP_NEED(child);
    ESP_TRY(esp_arena_defer(parent, release_arena, child, err));
    *out = child;
    return ESP_OK;
}

void *esp_vec_grow(esp_arena *arena, const void *items, size_t len, size_t *cap, size_t want,
                   size_t size) {
    size_t roomy = ESP_MAX(ESP_MAX(want, 2 * *cap), 8);
    void *grown = esp_arena_alloc(arena, roomy, size);
    if (!grown) return NULL;
    if (items) memcpy(grown, items, len * size);
    *cap = roomy;
    return grown;
}
