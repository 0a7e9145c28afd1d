#include "agent/search/decode.h"

#include "base/top.h"
#include "role/beam.h"

typedef struct {
    esp_role role; /* greedy */
    const esp_lm *critic;
    esp_ids prompt;
    esp_request request; /* for the whole reply */
    esp_search search;
    esp_reply best; /* of those that were finished */
} decoder;

typedef struct {
    esp_ticket so_far;
    esp_replies runs;
    esp_reply finished; /* greedily */
} draft;

static double likelihood(const esp_reply *reply) { return exp(esp_reply_mean(reply)); }

static esp_status append(esp_ticket *t, const esp_reply *more, esp_error *err) {
    for (size_t i = 0; i < more->len && !t->done; i++)
        ESP_TRY(esp_ticket_accept(t, more->ids[i], more->logp[i], err));
    return ESP_OK;
}

/* The role as it would go on after those tokens, by at most `most`. */
static esp_status resume(const decoder *d, const esp_reply *so_far, int64_t most, esp_role *role,
                         esp_ids *prompt, esp_error *err) {
    *role = d->role;
    role->sampling.max_new_tokens = ESP_MIN(most, d->request.max_new_tokens - (int64_t)so_far->len);
    return esp_ids_joined(d->search.arena, d->prompt, so_far->ids, so_far->len, prompt, err);
}

static esp_status finish(const decoder *d, const esp_reply *so_far, esp_reply *out,
                         esp_error *err) {
    esp_ticket t;
    ESP_TRY(esp_ticket_after(&d->request, so_far, so_far->len, d->search.arena, &t, err));
    if (!t.done) {
        esp_role role;
        esp_ids prompt;
        esp_reply rest;
        ESP_TRY(resume(d, so_far, INT64_MAX, &role, &prompt, err));
        ESP_TRY(esp_role_complete(&role, d->search.arena, prompt, (esp_rng){0}, &rest, err));
        ESP_TRY(append(&t, &rest, err));
    }
    *out = t.reply;
    return ESP_OK;
}

static esp_status appraise(decoder *d, draft *now, const draft *before, double *out,
                           esp_error *err) {
    const esp_reply *so_far = &now->so_far.reply;
    if (d->critic) {
        esp_ids ids;
        esp_reply value;
        /* A value belongs to the state before a token, so a finished reply's is that before its
         * last. */
        ESP_TRY(esp_ids_joined(d->search.arena, d->prompt, so_far->ids,
                               so_far->len - now->so_far.done, &ids, err));
        const esp_request r = {d->critic->policy, ids.items, ids.len, 1, .lane = d->critic->lane};
        ESP_TRY(esp_engine_generate(d->critic->engine, &r, d->search.arena, &value, err));
        *out = *value.logp;
        return ESP_OK;
    }
    if (before && before->finished.len >= so_far->len &&
        !memcmp(before->finished.ids, so_far->ids, so_far->len * sizeof *so_far->ids))
        now->finished = before->finished;
    else
        ESP_TRY(finish(d, so_far, &now->finished, err));
    *out = likelihood(&now->finished);
    if (!d->best.len || *out > likelihood(&d->best)) d->best = now->finished;
    return ESP_OK;
}

static esp_status evaluate(void *context, esp_search_node *node, esp_error *err) {
    decoder *d = context;
    const esp_search_config *c = d->search.config;
    const draft *before = node->parent ? node->parent->state : NULL;
    const esp_reply none = {0}, *start = before ? &before->so_far.reply : &none;
    esp_role role;
    esp_ids prompt;
    draft *now;
    ESP_ALLOC(d->search.arena, now, 1);
    node->state = now;
    ESP_TRY(esp_ticket_after(&d->request, start, start->len, d->search.arena, &now->so_far, err));
    if (before) ESP_TRY(append(&now->so_far, &before->runs.items[node->action], err));
    ESP_TRY(appraise(d, now, before, now->so_far.done ? &node->reward : &node->value, err));
    if (now->so_far.done) return ESP_OK;
    ESP_TRY(resume(d, &now->so_far.reply, c->extension, &role, &prompt, err));
    ESP_TRY(esp_role_beam(&role, d->search.arena, prompt, (size_t)c->beam, &now->runs, err));
    ESP_ALLOC(d->search.arena, node->priors, node->count = now->runs.len);
    for (size_t a = 0; a < node->count; a++)
        node->priors[a] = (float)esp_reply_logp(&now->runs.items[a]);
    esp_softmax(node->priors, node->count);
    return ESP_OK;
}

static esp_status decode(esp_arena *scratch, decoder *d, esp_arena *arena, esp_reply *out,
                         esp_error *err) {
    esp_search_node *last;
    esp_ticket kept;
    d->search.arena = scratch;
    ESP_TRY(esp_search_begin(&d->search, 0, err));
    ESP_TRY(esp_search_run(&d->search, &last, err));
    if (d->critic) ESP_TRY(finish(d, &((const draft *)last->state)->so_far.reply, &d->best, err));
    ESP_TRY(esp_ticket_after(&d->request, &d->best, d->best.len, arena, &kept, err));
    *out = kept.reply;
    return ESP_OK;
}

esp_status esp_decode_by_search(const esp_role *role, const esp_lm *critic,
                                const esp_search_config *config, esp_arena *arena, esp_ids prompt,
                                esp_reply *out, esp_error *err) {
    decoder d = {*role, critic, prompt};
    d.role.sampling.temperature = 0;
    d.search = (esp_search){NULL, config, evaluate, &d, .left = esp_search_allowance(config)};
    ESP_TRY(esp_role_request(&d.role, prompt, (esp_rng){0}, &d.request, err));
    return ESP_WITH_ARENA(decode, &d, arena, out, err);
}
