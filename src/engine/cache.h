/* The sampler's keys and values: a token tree whose unused leaves make way, oldest first. */
#pragma once

#include "engine/room.h"
#include "engine/tree.h"

typedef struct {
    int32_t holds;        /* child chunks, and requests whose last token is here */
    int32_t computed;     /* how many of its tokens have keys and values */
    int32_t older, newer; /* among the chunks with no holds */
    int32_t claims;       /* finished requests that ended here, and were not forgotten */
    uint64_t serial;      /* tells it from the page's earlier uses */
} esp_cache_page;

/* A finished request's interest in its path. Eviction ignores it. All zeros is none. */
typedef struct {
    uint64_t serial;
    int32_t page;
} esp_claim;

/* Weights that keys and values were computed with. Each has a root of its own. */
typedef struct {
    esp_policy policy;
    uint64_t model_version, adapter_version;
} esp_cache_owner;

typedef struct {
    esp_arena *arena;
    esp_tree tree;
    esp_cache_page *pages;
    int32_t oldest, newest;
    ESP_VEC(esp_cache_owner) owners;
    int32_t most_pages;
    uint64_t serial; /* of the newest page */
    size_t page_bytes;
    esp_room room;
    bool keeping; /* forward passes fill the room's stash, and the keys outlast a run of jobs */
    bool recalls; /* the stash has a row for each node that its policy computed */
} esp_cache;

esp_status esp_cache_new(esp_arena *arena, const esp_model *model, int32_t pages, esp_cache *out,
                         esp_error *err);
/* Forgets everything. Nothing may be held. */
void esp_cache_clear(esp_cache *cache);
/* Also forgets everything. The cache shrinks to the pages that the room can hold. */
esp_status esp_cache_resize(esp_cache *cache, size_t limit, size_t plenty, esp_error *err);

/* The root for the policy's present weights. */
esp_status esp_cache_root(esp_cache *cache, esp_policy policy, esp_node *out, esp_error *err);
/* Moves a hold from *node to its child with `token`. False, with nothing changed, if every page is
 * in use. A root needs no hold. */
bool esp_cache_advance(esp_cache *cache, esp_node *node, int32_t token);
/* The same, but the node keeps any hold that it has. */
bool esp_cache_branch(esp_cache *cache, esp_node *node, int32_t token);
/* Takes out a node that has no child, and is no request's last. */
void esp_cache_cut(esp_cache *cache, esp_node node);
void esp_cache_release(esp_cache *cache, esp_node node);

esp_claim esp_cache_claim(esp_cache *cache, esp_node node);
/* Frees the pages of the claim's path that nothing else holds or claims. */
void esp_cache_forget(esp_cache *cache, esp_claim claim);

/* How many of the last tokens on the path to `node` have no keys and values yet. */
int32_t esp_cache_missing(const esp_cache *cache, esp_node node);
/* Records that the whole path to `node` has them. */
void esp_cache_fill(esp_cache *cache, esp_node node);

/* Forgets everything, and from now on stashes what the policy computes, for the learner. */
esp_status esp_cache_keep(esp_cache *cache, esp_policy policy, esp_demand expected, esp_error *err);
/* What the pages in use ask of the room. */
esp_demand esp_cache_demand(const esp_cache *cache);
/* Before a pass adds to the cache: gives it the stash, if it is to fill one. */
esp_status esp_cache_prepare(esp_cache *cache, esp_arena *arena, esp_policy policy, esp_input *in,
                             esp_error *err);
/* Finds each node of another tree in this one. False unless the stash has them all, from the
 * policy's present weights. */
bool esp_cache_find_stashed(const esp_cache *cache, esp_policy policy, const esp_tree *tree,
                            esp_node *nodes);
