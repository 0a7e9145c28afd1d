#include "engine/cache.h"

#include <assert.h>

esp_status esp_cache_new(esp_arena *arena, const esp_model *model, int32_t pages, esp_cache *out,
                         esp_error *err) {
    *out = (esp_cache){arena, .oldest = -1, .newest = -1, .most_pages = pages};
    out->page_bytes = esp_cache_bytes(model, 1);
    ESP_TRY(esp_tree_new(arena, pages, &out->tree, err));
    ESP_ALLOC(arena, out->pages, pages);
    return esp_room_new(arena, model->params.dev, esp_cache_bytes(model, pages), &out->room, err);
}

void esp_cache_clear(esp_cache *cache) {
    esp_tree_clear(&cache->tree);
    cache->oldest = cache->newest = -1;
    cache->owners.len = 0;
    cache->keeping = cache->recalls = false;
}

esp_status esp_cache_resize(esp_cache *cache, size_t limit, size_t plenty, esp_error *err) {
    esp_cache_clear(cache);
    cache->tree.capacity = (int32_t)ESP_MIN((size_t)cache->most_pages, limit / cache->page_bytes);
    return esp_room_resize(&cache->room, limit, plenty, err);
}

static esp_cache_owner owner_of(esp_policy policy) {
    return (esp_cache_owner){policy, policy.model->params.version,
                             policy.adapter ? policy.adapter->params.version : 0};
}

/* One past the last owner if the weights are new. */
static size_t find_owner(const esp_cache *cache, esp_policy policy) {
    esp_cache_owner owner = owner_of(policy);
    size_t i = 0;
    while (i < cache->owners.len && memcmp(&cache->owners.items[i], &owner, sizeof owner) != 0) i++;
    return i;
}

esp_status esp_cache_root(esp_cache *cache, esp_policy policy, esp_node *out, esp_error *err) {
    size_t i = find_owner(cache, policy);
    if (i == cache->owners.len) ESP_PUSH(cache->arena, cache->owners, owner_of(policy));
    *out = ESP_ROOT - (esp_node)i;
    return ESP_OK;
}

static void hold(esp_cache *cache, esp_node node) {
    if (node < 0) return;
    esp_cache_page *page = &cache->pages[node / ESP_PAGE];
    if (page->holds++) return;
    *(page->older < 0 ? &cache->oldest : &cache->pages[page->older].newer) = page->newer;
    *(page->newer < 0 ? &cache->newest : &cache->pages[page->newer].older) = page->older;
}

void esp_cache_release(esp_cache *cache, esp_node node) {
    if (node < 0) return;
    int32_t chunk = node / ESP_PAGE;
    esp_cache_page *page = &cache->pages[chunk];
    if (--page->holds) return;
    page->older = cache->newest;
    page->newer = -1;
    *(cache->newest < 0 ? &cache->oldest : &cache->pages[cache->newest].newer) = chunk;
    cache->newest = chunk;
}

/* Frees a chunk with no holds, and gives its parent. */
static esp_node free_page(esp_cache *cache, int32_t chunk) {
    esp_node parent = cache->tree.chunks[chunk].parent;
    hold(cache, chunk * ESP_PAGE); /* takes it off the list */
    esp_tree_remove(&cache->tree, chunk);
    cache->pages[chunk].serial = 0;
    esp_cache_release(cache, parent);
    return parent;
}

static bool evict(esp_cache *cache) {
    if (cache->oldest < 0) return false;
    free_page(cache, cache->oldest);
    return true;
}

esp_claim esp_cache_claim(esp_cache *cache, esp_node node) {
    if (node < 0) return (esp_claim){0};
    esp_cache_page *page = &cache->pages[node / ESP_PAGE];
    page->claims++;
    return (esp_claim){page->serial, node / ESP_PAGE};
}

void esp_cache_forget(esp_cache *cache, esp_claim claim) {
    if (!claim.serial || claim.page >= cache->tree.count ||
        cache->pages[claim.page].serial != claim.serial)
        return;
    cache->pages[claim.page].claims--;
    for (esp_node node = claim.page * ESP_PAGE; node >= 0;) {
        const esp_cache_page *page = &cache->pages[node / ESP_PAGE];
        if (page->holds || page->claims) break;
        node = free_page(cache, node / ESP_PAGE);
    }
}

bool esp_cache_advance(esp_cache *cache, esp_node *node, int32_t token) {
    esp_node child = esp_tree_find(&cache->tree, *node, token);
    if (child == ESP_NO_NODE) {
        child = esp_tree_add(&cache->tree, *node, token);
        if (child == ESP_NO_NODE && evict(cache)) child = esp_tree_add(&cache->tree, *node, token);
        if (child == ESP_NO_NODE) return false;
        if (child % ESP_PAGE == 0) {
            /* A new chunk: the hold on its parent passes to it, and the request holds the chunk. */
            cache->pages[child / ESP_PAGE] =
                (esp_cache_page){.holds = 1, .serial = ++cache->serial};
            *node = child;
            return true;
        }
    }
    hold(cache, child);
    esp_cache_release(cache, *node);
    *node = child;
    return true;
}

bool esp_cache_branch(esp_cache *cache, esp_node *node, int32_t token) {
    hold(cache, *node);
    if (esp_cache_advance(cache, node, token)) return true;
    esp_cache_release(cache, *node);
    return false;
}

void esp_cache_cut(esp_cache *cache, esp_node node) {
    const int32_t chunk = node / ESP_PAGE, place = node % ESP_PAGE;
    assert(cache->tree.chunks[chunk].len == place + 1);
    if (!place) {
        free_page(cache, chunk);
        return;
    }
    cache->tree.chunks[chunk].len--;
    cache->tree.nodes--;
    cache->pages[chunk].computed = ESP_MIN(cache->pages[chunk].computed, place);
}

int32_t esp_cache_missing(const esp_cache *cache, esp_node node) {
    int32_t missing = 0;
    for (; node >= 0; node = cache->tree.chunks[node / ESP_PAGE].parent) {
        int32_t computed = cache->pages[node / ESP_PAGE].computed;
        missing += ESP_MAX(0, node % ESP_PAGE + 1 - computed);
        if (computed) break;
    }
    return missing;
}

void esp_cache_fill(esp_cache *cache, esp_node node) {
    for (; node >= 0; node = cache->tree.chunks[node / ESP_PAGE].parent) {
        int32_t *computed = &cache->pages[node / ESP_PAGE].computed;
        if (*computed > node % ESP_PAGE) break;
        *computed = node % ESP_PAGE + 1;
    }
}

esp_status esp_cache_keep(esp_cache *cache, esp_policy policy, esp_demand expected,
                          esp_error *err) {
    esp_cache_clear(cache);
    cache->keeping = cache->recalls = true;
    return esp_room_start_stash(&cache->room, policy, expected, err);
}

esp_demand esp_cache_demand(const esp_cache *cache) {
    const int64_t pages = cache->tree.count;
    return (esp_demand){(size_t)pages * cache->page_bytes, pages * ESP_PAGE};
}

/* Adapters of one rank on one base leave rows that are laid out alike. */
static bool is_stashed(const esp_cache *cache, esp_policy policy) {
    const esp_policy first = cache->room.policy;
    if (policy.adapter && first.adapter && policy.adapter->rank == first.adapter->rank)
        policy.adapter = first.adapter;
    return cache->recalls && esp_same_policy(policy, first);
}

esp_status esp_cache_prepare(esp_cache *cache, esp_arena *arena, esp_policy policy, esp_input *in,
                             esp_error *err) {
    cache->recalls = cache->recalls && esp_room_fit(&cache->room, esp_cache_demand(cache));
    if (!is_stashed(cache, policy)) return ESP_OK;
    int32_t *places;
    ESP_ALLOC(arena, places, in->rows);
    for (int64_t r = 0; r < in->rows; r++) places[r] = esp_room_place(&cache->room, in->slots[r]);
    in->stash = cache->room.stash;
    in->places = places;
    return ESP_OK;
}

bool esp_cache_find_stashed(const esp_cache *cache, esp_policy policy, const esp_tree *tree,
                            esp_node *nodes) {
    if (!is_stashed(cache, policy)) return false;
    const esp_node root = ESP_ROOT - (esp_node)find_owner(cache, policy);
    /* In a tree that has only grown, a chunk comes after its parent. */
    for (int32_t c = 0; c < tree->count; c++) {
        const esp_chunk *chunk = &tree->chunks[c];
        esp_node at = chunk->parent < 0 ? root : nodes[chunk->parent];
        for (int32_t i = 0; i < chunk->len; i++) {
            at = nodes[c * ESP_PAGE + i] = esp_tree_find(&cache->tree, at, chunk->tokens[i]);
            if (at == ESP_NO_NODE || cache->pages[at / ESP_PAGE].computed <= at % ESP_PAGE)
                return false;
        }
    }
    return true;
}
