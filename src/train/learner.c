#include "train/learner.h"

#include <inttypes.h>

enum { LARGEST_TREE = 4096, SMALLEST_TREE = 16 };

static size_t pass_bytes(esp_policy policy, esp_pass_kind kind, int64_t rows, int64_t pages) {
    return esp_pass_bytes(policy, kind, &(esp_input){rows, .pages = pages, .output_count = rows});
}

int64_t esp_learner_plan(esp_policy policy, uint64_t memory) {
    int64_t tokens = LARGEST_TREE;
    /* Half the memory, since a tree of many short branches has many more pages than this. */
    while (tokens > SMALLEST_TREE &&
           pass_bytes(policy, ESP_PASS_LEARN, tokens, tokens / ESP_PAGE) > memory / 2)
        tokens /= 2;
    return tokens;
}

static esp_status check_fit(const esp_learner *learner, esp_policy policy, esp_pass_kind kind,
                            int64_t rows, int64_t pages, esp_error *err) {
    size_t bytes = pass_bytes(policy, kind, rows, pages);
    if (bytes <= learner->memory) return ESP_OK;
    return esp_fail(
        err, ESP_ERR_INPUT,
        "a pass over %" PRId64 " tokens needs %.3g GiB, but %.3g GiB of memory is left; "
        "raise --memory, or %s",
        rows, (double)bytes / 0x1p30, (double)learner->memory / 0x1p30,
        rows > learner->tree_tokens ? "shorten the sequences with --max-context or --window"
                                    : "lower --micro-batch-tokens");
}

esp_status esp_learner_check(const esp_learner *learner, esp_policy policy, const esp_batch *batch,
                             esp_error *err) {
    int64_t longest = 0;
    for (size_t i = 0; i < batch->items.len; i++)
        longest = ESP_MAX(longest, (int64_t)batch->items.items[i].branch->ids.len);
    return check_fit(learner, policy, ESP_PASS_LEARN, longest, esp_ceil_div(longest, ESP_PAGE),
                     err);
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
    return esp_branch_sequence(s->batch->items.items[item].branch);
}

/* Packs items from `begin` while they fit, and always the first. With `whole`, joined items go in
 * together or not at all, so that *next is `begin` if the first such run is too large. */
static esp_status fill(sweep *s, size_t begin, size_t end, bool whole, size_t *next,
                       esp_error *err) {
    esp_pack_clear(&s->pack);
    for (*next = begin; *next < end;) {
        size_t stop = whole ? esp_batch_unit_end(s->batch, *next) : *next + 1;
        int64_t nodes = s->pack.tree.nodes;
        for (size_t i = *next; i < stop; i++) {
            esp_sequence sequence = sequence_at(s, i);
            nodes += esp_pack_cost(&s->pack, &sequence);
        }
        if (nodes > s->learner->tree_tokens && stop > begin + 1) break;
        for (; *next < stop; ++*next) {
            esp_sequence sequence = sequence_at(s, *next);
            ESP_TRY(esp_pack_add(&s->pack, &sequence, err));
        }
    }
    return ESP_OK;
}

static esp_status forward(sweep *s, size_t begin, size_t end, bool learn, float *logp,
                          esp_error *err) {
    const esp_tree *tree = &s->pack.tree;
    ESP_TRY(esp_check_stop(s->learner->monitor, err));
    ESP_TRY(check_fit(s->learner, s->policy, learn ? ESP_PASS_LEARN : ESP_PASS_SCORE, tree->nodes,
                      tree->count, err));
    esp_arena_clear(s->scratch);
    ESP_TRY(esp_pass_forward(s->scratch, s->learner->space, s->policy, &s->pack,
                             s->batch->temperature, learn, &s->pass, err));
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
            ESP_TRY(forward(s, begin, end, true, b->logp, err));
            *out += loss(state, b, begin, end);
            ESP_TRY(backward(s, begin, end, err));
            continue;
        }
        /* Joined items that no one tree holds: score them all first, then go through again. */
        end = esp_batch_unit_end(b, begin);
        ESP_TRY(run_items(s, begin, end, false, b->logp, err));
        *out += loss(state, b, begin, end);
        ESP_TRY(run_items(s, begin, end, true, b->logp, err));
    }
    return ESP_OK;
}

esp_status esp_learner_learn(esp_learner *learner, esp_policy policy, esp_batch *batch,
                             esp_loss_fn *loss, const void *state, double *out, esp_error *err) {
    sweep s = {learner, policy, batch};
    return ESP_WITH_ARENA(learn, &s, batch, loss, state, out, err);
}
