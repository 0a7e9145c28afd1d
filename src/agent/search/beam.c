/* MCTS with a beam: a few paths in one tree, each searched from its end and then extended. */
#include "agent/search/search.h"

#include <math.h>

double esp_search_entropy(const esp_search_node *node) {
    double entropy = 0;
    for (size_t a = 0; a < node->count; a++)
        if (node->priors[a] > 0) entropy -= node->priors[a] * log((double)node->priors[a]);
    return node->count > 1 ? entropy / log((double)node->count) : 0;
}

double esp_search_spread(const esp_search_node *node) {
    const double mean = esp_search_mean(node);
    return sqrt(fmax(0, node->squares / (double)node->visits - mean * mean));
}

double esp_search_path_score(const esp_search *s, const esp_search_node *last, bool in_beam) {
    const esp_search_config *c = s->config;
    double total = esp_search_mean(last), entropy = 0;
    for (const esp_search_node *node = last; node != s->root; node = node->parent) {
        total = node->reward + c->discount * total;
        entropy += esp_search_entropy(node->parent) / (double)(last->depth - s->root->depth);
    }
    return total - c->alpha * entropy + (in_beam ? c->beta * esp_search_spread(last) : 0);
}

typedef ESP_VEC(esp_search_node *) paths; /* by their last nodes */

/* Adds the path through the node's action, extended by the best children as far as it may go. */
static esp_status extend(esp_search *s, esp_arena *arena, esp_search_node *node, size_t action,
                         paths *out, esp_error *err) {
    esp_search_node *last = NULL, *child;
    for (int64_t gained = 0; gained < s->config->extension; gained++) {
        if (!node->children[action] && esp_search_is_over(s)) break;
        ESP_TRY(esp_search_child(s, node, action, &child, err));
        if (!child || child->futile) break;
        node = last = child;
        if (esp_search_is_leaf(s, node)) break;
        action = esp_search_select(s, node, NULL);
    }
    if (last) ESP_PUSH(arena, *out, last);
    return ESP_OK;
}

static size_t highest(const double *scores, size_t count) {
    size_t best = 0;
    for (size_t i = 1; i < count; i++)
        if (scores[i] > scores[best]) best = i;
    return best;
}

static esp_status branch(esp_search *s, esp_arena *arena, esp_search_node *entry, paths *out,
                         esp_error *err) {
    const size_t before = out->len, ways = ESP_MIN(entry->count, (size_t)s->config->beam);
    double *scores;
    ESP_ALLOC(arena, scores, entry->count);
    if (!esp_search_is_leaf(s, entry)) esp_search_select(s, entry, scores);
    for (size_t i = 0; !esp_search_is_leaf(s, entry) && i < ways; i++) {
        const size_t action = highest(scores, entry->count);
        if (isinf(scores[action])) break;
        scores[action] = -INFINITY;
        ESP_TRY(extend(s, arena, entry, action, out, err));
    }
    if (out->len == before && !entry->futile) ESP_PUSH(arena, *out, entry);
    return ESP_OK;
}

/* Of paths that end in the same state, only the better stays. */
static esp_status keep_best(const esp_search *s, esp_arena *arena, paths all, paths *beam,
                            esp_error *err) {
    double *scores;
    ESP_ALLOC(arena, scores, all.len);
    for (size_t i = 0; i < all.len; i++) scores[i] = esp_search_path_score(s, all.items[i], true);
    *beam = (paths){0};
    while (beam->len < (size_t)s->config->beam) {
        const size_t best = highest(scores, all.len);
        if (best >= all.len || isinf(scores[best])) break;
        const uint64_t key = all.items[best]->key;
        ESP_PUSH(arena, *beam, all.items[best]);
        for (size_t i = 0; i < all.len; i++)
            if (i == best || (key && all.items[i]->key == key)) scores[i] = -INFINITY;
    }
    return ESP_OK;
}

static esp_status run_pass(esp_arena *arena, esp_search *s, esp_search_node **best,
                           esp_error *err) {
    const esp_search_config *c = s->config;
    const int64_t simulations = c->simulations ? ESP_MAX(1, c->simulations / c->beam) : 0;
    paths beam = {0};
    ESP_PUSH(arena, beam, s->root);
    for (bool live = true; live;) {
        paths all = {0};
        ESP_TRY(esp_check_stop(s->monitor, err));
        for (size_t i = 0; i < beam.len; i++)
            for (int64_t n = 0;
                 n < simulations && !esp_search_is_leaf(s, beam.items[i]) && !esp_search_is_over(s);
                 n++)
                ESP_TRY(esp_search_simulate(s, beam.items[i], err));
        for (size_t i = 0; i < beam.len; i++) ESP_TRY(branch(s, arena, beam.items[i], &all, err));
        ESP_TRY(keep_best(s, arena, all, &beam, err));
        live = false;
        for (size_t i = 0; i < beam.len; i++)
            live |= !esp_search_is_leaf(s, beam.items[i]) && !esp_search_is_over(s);
    }
    for (size_t i = 0; i < beam.len; i++)
        if (*best == s->root ||
            esp_search_path_score(s, beam.items[i], false) > esp_search_path_score(s, *best, false))
            *best = beam.items[i];
    return ESP_OK;
}

esp_status esp_search_beam(esp_search *s, esp_search_node **best, esp_error *err) {
    *best = s->root;
    for (int64_t pass = 0; pass < s->config->passes && (!pass || !esp_search_is_over(s)); pass++)
        ESP_TRY(ESP_WITH_ARENA(run_pass, s, best, err));
    return ESP_OK;
}
