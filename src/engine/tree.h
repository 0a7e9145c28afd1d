/* The token tree: sequences merged so that a shared prefix exists once.
 *
 * It is stored as chunks of up to ESP_PAGE tokens. A chunk hangs from a token of another, and is
 * also the page that holds its tokens' keys and values, so a node's number is its slot. The same
 * structure is the sampler's cache and the learner's batch. */
#pragma once

#include "model/transformer.h"

/* chunk * ESP_PAGE + place. A negative one is a root, which holds no token; a tree may have many.
 */
typedef int32_t esp_node;
#define ESP_ROOT ((esp_node)-1)
#define ESP_NO_NODE INT32_MIN

typedef struct {
    int32_t tokens[ESP_PAGE];
    int32_t len;   /* 0 for a chunk that is free */
    int32_t depth; /* of its first token */
    esp_node parent;
    int32_t first_child, next_sibling; /* chunks, or -1 */
} esp_chunk;

typedef struct {
    esp_chunk *chunks;
    int32_t capacity;
    int32_t count;     /* above every chunk in use */
    int32_t first_top; /* the first chunk that hangs from a root */
    int32_t first_free;
    int64_t nodes;
} esp_tree;

esp_status esp_tree_new(esp_arena *arena, int32_t capacity, esp_tree *out, esp_error *err);
void esp_tree_clear(esp_tree *tree);

static inline int32_t esp_tree_token(const esp_tree *tree, esp_node node) {
    return tree->chunks[node / ESP_PAGE].tokens[node % ESP_PAGE];
}
static inline int32_t esp_tree_depth(const esp_tree *tree, esp_node node) {
    return node < 0 ? -1 : tree->chunks[node / ESP_PAGE].depth + node % ESP_PAGE;
}
static inline esp_node esp_tree_parent(const esp_tree *tree, esp_node node) {
    return node % ESP_PAGE ? node - 1 : tree->chunks[node / ESP_PAGE].parent;
}

/* The child of `node` that holds `token`, or ESP_NO_NODE. */
esp_node esp_tree_find(const esp_tree *tree, esp_node node, int32_t token);
/* The same, but adds the child if it is missing; ESP_NO_NODE means that the tree is full. */
esp_node esp_tree_add(esp_tree *tree, esp_node node, int32_t token);
/* Frees a chunk from which no other hangs. */
void esp_tree_remove(esp_tree *tree, int32_t chunk);

/* Rows of a tree, in the form that a forward pass takes. */
typedef struct {
    esp_ids tokens, depths, slots;
    ESP_VEC(esp_segment) segments;
} esp_tree_rows;

/* Appends `count` rows: the path that ends at `last`. */
esp_status esp_tree_rows_add(esp_tree_rows *rows, esp_arena *arena, const esp_tree *tree,
                             esp_node last, int32_t count, esp_error *err);
/* The rows as an input with no outputs yet. */
esp_input esp_tree_input(const esp_tree_rows *rows, int64_t pages);
