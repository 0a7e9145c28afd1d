#include "train/learner.h"

#include "base/memory.h"

#include <inttypes.h>

enum {
    LARGEST_TREE = 16384,
    /* A larger tree is no faster for each token, so one ends here, and saves memory, as soon as
     * the prefix that the next must repeat is a small share of it. A GPU's spans are longer. */
    ENOUGH_TOKENS = 1024,
    SMALL_SHARE = 32,
};

static esp_demand demand_of(esp_policy policy, bool learn, int64_t rows, int64_t pages,
                            int64_t outputs) {
    esp_input in = {rows, .pages = pages, .output_count = ESP_MIN(rows, outputs)};
    return (esp_demand){esp_pass_bytes(policy, learn ? ESP_PASS_LEARN : ESP_PASS_SCORE, &in),
                        learn ? rows : 0};
}

/* Forks leave pages part empty, so a tree has a limit on pages too. */
static int64_t most_pages(int64_t tree_tokens) {
    return 2 * esp_ceil_div(tree_tokens, ESP_PAGE) + 2;
}

int64_t esp_largest_tree(esp_policy policy, const esp_budget *budget) {
    const uint64_t memory = esp_budget_for_trees(budget);
    int64_t tokens = LARGEST_TREE;
    while (tokens > ESP_PAGE &&
           esp_room_bytes(policy, demand_of(policy, true, tokens, most_pages(tokens), tokens), 0) >=
               memory)
        tokens -= ESP_PAGE;
    return tokens;
}

esp_status esp_learner_new(esp_arena *arena, const esp_lm *lm, int64_t tree_tokens,
                           const esp_monitor *monitor, esp_learner *out, esp_error *err) {
    if (!tree_tokens) tree_tokens = esp_largest_tree(lm->policy, &lm->budget);
    *out = (esp_learner){NULL, tree_tokens, lm->budget.cache, monitor};
    return esp_workspace_new(arena, lm->dev, &out->space, err);
}

static esp_status check_fit(const esp_learner *learner, esp_policy policy, int64_t tokens,
                            esp_demand demand, esp_error *err) {
    if (!learner->cache || esp_room_kept(&learner->cache->room, policy, demand) >= 0) return ESP_OK;
    return esp_fail(
        err, ESP_ERR_INPUT,
        "a pass over %" PRId64 " tokens needs %s, but %s of memory is left; raise --memory, or %s",
        tokens, esp_size(esp_room_bytes(policy, demand, 0)).text,
        esp_size(learner->cache->room.limit).text,
        tokens > learner->tree_tokens ? "shorten the sequences"
                                      : "lower --micro-batch-tokens, which 0 fits to the memory");
}

esp_status esp_learner_check(const esp_learner *learner, esp_policy policy, const esp_batch *batch,
                             size_t first, esp_error *err) {
    for (size_t i = first; i < batch->items.len; i++) {
        const esp_branch *branch = batch->items.items[i].branch;
        const int64_t tokens = (int64_t)branch->ids.len;
        ESP_TRY(check_fit(learner, policy, tokens,
                          demand_of(policy, true, tokens, esp_ceil_div(tokens, ESP_PAGE),
                                    (int64_t)branch->written.len),
                          err));
    }
    return ESP_OK;
}

typedef struct {
    esp_learner *learner;
    esp_policy policy;
    const esp_batch *batch;
    esp_arena *scratch; /* of one pass */
    esp_pack pack;
    float *packed; /* dlogp in the pack's order */
    esp_pass pass;
} sweep;

static esp_status start(esp_arena *arena, sweep *s, esp_error *err) {
    const esp_batch *b = s->batch;
    size_t tokens = 0;
    for (size_t i = 0; i < b->items.len; i++) tokens += b->items.items[i].branch->ids.len;
    ESP_TRY(esp_pack_new(arena, b->items.len, tokens, &s->pack, err));
    ESP_ALLOC(arena, s->packed, b->tokens);
    return esp_arena_child(arena, &s->scratch, err);
}

static esp_sequence sequence_at(const sweep *s, size_t item) {
    esp_sequence sequence = esp_branch_sequence(s->batch->items.items[item].branch);
    sequence.labels = s->batch->items.items[item].labels;
    return sequence;
}

static int64_t enough_tokens(const sweep *s) {
    return ESP_MAX(ENOUGH_TOKENS, s->policy.model->params.dev->span_rows);
}

static bool is_cheap_cut(const sweep *s, size_t item) {
    esp_sequence sequence = sequence_at(s, item);
    int64_t shared = (int64_t)esp_sequence_needs(&sequence) - esp_pack_cost(&s->pack, &sequence);
    return shared * SMALL_SHARE <= s->pack.tree.nodes && s->pack.tree.nodes >= enough_tokens(s) / 2;
}

/* Packs items from `begin` while they fit, and always the first. With `whole`, joined items go in
 * together or not at all, so that *next is `begin` if the first such run is too large. */
static esp_status fill(sweep *s, size_t begin, size_t end, bool whole, size_t *next,
                       esp_error *err) {
    esp_pack_clear(&s->pack);
    for (*next = begin; *next < end;) {
        size_t stop = whole ? esp_batch_unit_end(s->batch, *next) : *next + 1;
        int64_t nodes = s->pack.tree.nodes, pages = s->pack.tree.count;
        for (size_t i = *next; i < stop; i++) {
            esp_sequence sequence = sequence_at(s, i);
            const int64_t cost = esp_pack_cost(&s->pack, &sequence);
            nodes += cost;
            pages += esp_ceil_div(cost, ESP_PAGE);
        }
        const int64_t most = s->learner->tree_tokens;
        if ((nodes > most || pages > most_pages(most)) && stop > begin + 1) break;
        if (*next > begin && nodes > enough_tokens(s) && is_cheap_cut(s, *next)) break;
        for (; *next < stop; ++*next) {
            esp_sequence sequence = sequence_at(s, *next);
            ESP_TRY(esp_pack_add(&s->pack, &sequence, err));
        }
    }
    return ESP_OK;
}

static esp_demand demand_of_pack(const sweep *s, bool learn) {
    return demand_of(s->policy, learn, s->pack.tree.nodes, s->pack.tree.count,
                     (int64_t)s->pack.readers.len);
}

/* Gives the pack's nodes their rows of the stash: those that the sampler filled, or new ones. */
static esp_status find_places(sweep *s, esp_demand demand, esp_error *err) {
    esp_cache *cache = s->learner->cache;
    const esp_tree *tree = &s->pack.tree;
    int32_t *places, count = 0;
    ESP_ALLOC(s->scratch, places, (size_t)tree->count * ESP_PAGE);
    const bool recalled = esp_cache_find_stashed(cache, s->policy, tree, places);
    cache->recalls = recalled;
    if (!recalled) ESP_TRY(esp_room_start_stash(&cache->room, s->policy, demand, err));
    for (int32_t c = 0; c < tree->count; c++)
        for (int32_t *at = places + (ptrdiff_t)c * ESP_PAGE, i = 0; i < tree->chunks[c].len; i++)
            at[i] = esp_room_place(&cache->room, recalled ? at[i] : count++);
    s->pack.stash = cache->room.stash;
    s->pack.places = places;
    s->pack.recalled = recalled;
    /* A CPU is faster in buffers that stay in its cache. A GPU is faster with no copies. */
    if (recalled || !s->policy.model->params.dev->memory) return ESP_OK;
    s->pack.stash.rows =
        esp_mat_rows(s->pack.stash.rows, esp_room_place(&cache->room, count - 1), count);
    s->pack.places = NULL;
    return ESP_OK;
}

static esp_status borrow_room(sweep *s, bool learn, esp_error *err) {
    esp_cache *cache = s->learner->cache;
    const esp_demand demand = demand_of_pack(s, learn);
    ESP_TRY(check_fit(s->learner, s->policy, s->pack.tree.nodes, demand, err));
    cache->keeping = false; /* the pass overwrites the keys */
    cache->recalls = cache->recalls && esp_room_fit(&cache->room, (esp_demand){demand.front});
    if (learn) ESP_TRY(find_places(s, demand, err));
    esp_workspace_lend(s->learner->space, cache->room.block->data);
    return ESP_OK;
}

static size_t first_probe_from(const esp_batch *b, size_t token) {
    size_t low = 0;
    for (size_t high = b->probes.len, middle; low < high;) {
        middle = (low + high) / 2;
        if (b->probes.items[middle] < token)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static esp_status keep_states(const sweep *s, size_t begin, size_t end, esp_error *err) {
    const esp_batch *b = s->batch;
    const int32_t *hidden_row = s->pass.hidden_row;
    for (const esp_item *item = b->items.items + begin; begin < end; begin++, item++) {
        const size_t first = first_probe_from(b, item->first);
        const size_t count = first_probe_from(b, esp_item_end(item)) - first;
        int32_t *rows;
        ESP_ALLOC(s->scratch, rows, count);
        for (size_t i = 0; i < count; i++)
            rows[i] = hidden_row[b->probes.items[first + i] - item->first];
        if (count)
            ESP_OP(s->policy.model->params.dev, gather,
                   esp_mat_rows(b->states, (int64_t)first, (int64_t)count), s->pass.hidden, rows);
        hidden_row += item->branch->written.len;
    }
    return ESP_OK;
}

static esp_status forward(sweep *s, size_t begin, size_t end, bool learn, float *logp,
                          esp_error *err) {
    ESP_TRY(esp_check_stop(s->learner->monitor, err));
    esp_arena_clear(s->scratch);
    if (s->learner->cache) ESP_TRY(borrow_room(s, learn, err));
    ESP_TRY(esp_pass_forward(s->scratch, s->learner->space, s->policy, &s->pack,
                             s->batch->temperature, learn, &s->pass, err));
    if (s->batch->states.data) ESP_TRY(keep_states(s, begin, end, err));
    const float *from = s->pass.logp;
    for (const esp_item *item = s->batch->items.items + begin; begin < end; begin++, item++)
        for (size_t t = item->first; t < esp_item_end(item); t++) logp[t] = *from++;
    return ESP_OK;
}

static esp_status backward(sweep *s, size_t begin, size_t end, esp_error *err) {
    float *to = s->packed;
    for (const esp_item *item = s->batch->items.items + begin; begin < end; begin++, item++)
        for (size_t t = item->first; t < esp_item_end(item); t++) *to++ = s->batch->dlogp[t];
    s->learner->tokens_computed += s->pack.tree.nodes;
    if (s->pack.recalled) s->learner->tokens_recalled += s->pack.tree.nodes;
    return esp_pass_backward(&s->pass, s->packed, ESP_NO_MAT, err);
}

/* Takes items through the model tree by tree; with `learn`, their dlogp must be known already. */
static esp_status run_items(sweep *s, size_t begin, size_t end, bool learn, float *logp,
                            esp_error *err) {
    for (size_t next; begin < end; begin = next) {
        ESP_TRY(fill(s, begin, end, false, &next, err));
        ESP_TRY(forward(s, begin, next, learn, logp, err));
        if (learn) ESP_TRY(backward(s, begin, next, err));
    }
    return ESP_OK;
}

static esp_status measure(esp_arena *arena, sweep *s, esp_demand *most, esp_error *err) {
    ESP_TRY(start(arena, s, err));
    for (size_t begin = 0, end; begin < s->batch->items.len; begin = end) {
        ESP_TRY(fill(s, begin, s->batch->items.len, true, &end, err));
        if (end == begin)
            ESP_TRY(fill(s, begin, esp_batch_unit_end(s->batch, begin), false, &end, err));
        const esp_demand demand = demand_of_pack(s, true);
        ESP_TRY(check_fit(s->learner, s->policy, s->pack.tree.nodes, demand, err));
        *most = esp_demand_both(*most, demand);
    }
    return ESP_OK;
}

esp_status esp_learner_demand(esp_learner *learner, esp_policy policy, const esp_batch *batch,
                              esp_demand *demand, esp_error *err) {
    sweep s = {learner, policy, batch};
    return ESP_WITH_ARENA(measure, &s, demand, err);
}

static esp_status score(esp_arena *arena, sweep *s, float *logp, esp_error *err) {
    ESP_TRY(start(arena, s, err));
    return run_items(s, 0, s->batch->items.len, false, logp, err);
}

esp_status esp_learner_score(esp_learner *learner, esp_policy policy, const esp_batch *batch,
                             float *logp, esp_error *err) {
    sweep s = {learner, policy, batch};
    return ESP_WITH_ARENA(score, &s, logp, err);
}

static esp_status learn(esp_arena *arena, sweep *s, esp_batch *b, esp_loss_fn *loss,
                        const void *state, double *out, esp_error *err) {
    ESP_TRY(start(arena, s, err));
    *out = loss(state, b, 0, 0); /* so that its figures are logged even for an empty batch */
    for (size_t begin = 0, end; begin < b->items.len; begin = end) {
        ESP_TRY(fill(s, begin, b->items.len, true, &end, err));
        if (end > begin) {
            ESP_TRY(forward(s, begin, end, !b->idle, b->logp, err));
            *out += loss(state, b, begin, end);
            if (!b->idle) ESP_TRY(backward(s, begin, end, err));
            continue;
        }
        /* Joined items that no one tree holds: score them all first, then go through again. */
        end = esp_batch_unit_end(b, begin);
        ESP_TRY(run_items(s, begin, end, false, b->logp, err));
        *out += loss(state, b, begin, end);
        if (!b->idle) ESP_TRY(run_items(s, begin, end, true, b->logp, err));
    }
    return ESP_OK;
}

esp_status esp_learner_learn(esp_learner *learner, esp_policy policy, esp_batch *batch,
                             esp_loss_fn *loss, const void *state, double *out, esp_error *err) {
    sweep s = {learner, policy, batch};
    return ESP_WITH_ARENA(learn, &s, batch, loss, state, out, err);
}
