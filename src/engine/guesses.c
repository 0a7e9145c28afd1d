#include "engine/guesses.h"

#include "engine/steering.h"

enum { CHEAP_CPU_ROWS = 12, CHEAP_GPU_ROWS = 256 };

/* A guess in the cache. It has a hold on its page. */
typedef struct esp_sprout {
    esp_node node;
    size_t reader, parent; /* its entry among the readers, and that of the token above it */
    bool made;             /* for this guess, and no reply has yet taken it */
} sprout;

size_t esp_guesses_allowed(const esp_ticket *oldest, size_t replies) {
    const size_t cheap =
        oldest->request.policy.model->params.dev->memory ? CHEAP_GPU_ROWS : CHEAP_CPU_ROWS;
    return replies == 1 ? ESP_MOST_GUESSES : ESP_MAX(cheap / replies, 1) - 1;
}

/* The random number of the draw that comes `ahead` after the ticket's next. */
static double uniform_ahead(const esp_ticket *t, int32_t ahead) {
    esp_rng rng = t->request.rng;
    while (ahead--) esp_rng_uniform(&rng);
    return esp_rng_uniform(&rng);
}

/* A step computes no token twice. */
static esp_status row_for(esp_scheduler *s, esp_tree_rows *rows, esp_node node, int32_t *out,
                          esp_error *err) {
    for (*out = 0; (size_t)*out < rows->slots.len; ++*out)
        if (rows->slots.items[*out] == node) return ESP_OK;
    esp_cache_fill(&s->cache, node);
    return esp_tree_rows_add(rows, s->step_arena, &s->cache.tree, node, 1, err);
}

esp_status esp_guesses_plant(esp_guessing *g, esp_tree_rows *rows, size_t most_rows, esp_readers *l,
                             esp_error *err) {
    esp_scheduler *s = g->scheduler;
    const size_t root = l->tickets.len - 1, first = g->sprouts.len;
    esp_ticket *t = l->tickets.items[root];
    int32_t planted[ESP_MOST_GUESSES]; /* each guess's sprout among the ticket's, or -1 */
    for (size_t i = 0; i < ESP_MIN(t->guessed, g->each) && rows->slots.len < most_rows; i++) {
        const esp_guess guess = t->tree[i];
        const int32_t token = t->ranking.tokens[guess.depth][guess.rank];
        planted[i] = -1;
        if (token < 0 || (guess.parent >= 0 && planted[guess.parent] < 0) ||
            (int64_t)t->reply.len + guess.depth + 1 >= t->request.max_new_tokens)
            continue;
        const sprout above = guess.parent < 0 ? (sprout){t->tip, root}
                                              : g->sprouts.items[first + planted[guess.parent]];
        sprout fresh = {above.node, l->tickets.len, above.reader,
                        esp_tree_find(&s->cache.tree, above.node, token) == ESP_NO_NODE};
        int32_t row;
        if (!esp_cache_branch(&s->cache, &fresh.node, token)) break;
        planted[i] = (int32_t)(g->sprouts.len - first);
        ESP_PUSH(s->step_arena, g->sprouts, fresh);
        ESP_TRY(row_for(s, rows, fresh.node, &row, err));
        ESP_TRY(esp_readers_add(l, s->step_arena, t, row, uniform_ahead(t, guess.depth + 1), err));
    }
    return ESP_OK;
}

/* Moves the ticket to the guess below `reader` that holds the token. Gives its entry, or 0. */
static size_t follow(esp_guessing *g, esp_ticket *t, size_t reader, int32_t token) {
    esp_cache *cache = &g->scheduler->cache;
    sprout *s = g->sprouts.items, *end = s + g->sprouts.len;
    while (s < end && (s->parent != reader || esp_tree_token(&cache->tree, s->node) != token)) s++;
    if (s == end) return 0;
    esp_cache_advance(cache, &t->tip, token);
    for (sprout *same = g->sprouts.items; same < end; same++) same->made &= same->node != s->node;
    g->scheduler->tokens_guessed++;
    return s->reader;
}

static int32_t token_at(const esp_ticket *t, size_t at) {
    return at < t->request.prompt_len ? t->request.prompt[at]
                                      : t->reply.ids[at - t->request.prompt_len];
}

/* Agents copy much of what they write from their context, which a hidden state says little about.
 * So if the last tokens have occurred before, the guess is what followed the longest and latest
 * match. */
static bool guess_from_context(esp_ticket *t, size_t most) {
    enum { LONG_ENOUGH = 16 };
    static const esp_guess chain[ESP_DRAFT_DEPTHS] = {{-1, 0}, {0, 1}, {1, 2}, {2, 3},
                                                      {3, 4},  {4, 5}, {5, 6}, {6, 7}};
    const size_t len = t->request.prompt_len + t->reply.len, least = t->request.drafter->lookup;
    size_t longest = 0, next = 0;
    for (size_t end = len - 1; least && end && longest < LONG_ENOUGH; end--) {
        size_t same = 0;
        while (same < ESP_MIN(end, LONG_ENOUGH) &&
               token_at(t, end - 1 - same) == token_at(t, len - 1 - same))
            same++;
        if (same <= longest) continue;
        longest = same;
        next = end;
    }
    if (!longest || longest < least) return false;
    t->tree = chain;
    t->guessed = ESP_MIN(most, ESP_DRAFT_DEPTHS);
    for (size_t k = 0; k < t->guessed; k++)
        t->ranking.tokens[k][0] = token_at(t, next + k % (len - next));
    return true;
}

/* The replies that go on, with the row that chose each one's last token. */
typedef struct {
    const esp_drafter *drafter;
    ESP_VEC(esp_ticket *) tickets;
    esp_ids rows, chosen;
} survivors;

static esp_status guess_next(const esp_guessing *g, const survivors *next, esp_mat hidden,
                             esp_error *err) {
    esp_scheduler *s = g->scheduler;
    const size_t nodes = ESP_MIN(g->each, next->drafter->nodes);
    esp_ranking *rankings;
    int64_t depths = 0;
    for (size_t i = 0; i < nodes; i++) depths = ESP_MAX(depths, next->drafter->tree[i].depth + 1);
    if (!depths) return ESP_OK;
    ESP_ALLOC(s->step_arena, rankings, next->rows.len);
    esp_tape_begin(s->tape, false);
    const esp_var states =
        esp_tape_pick(s->tape, (esp_var){hidden}, next->rows.items, (int64_t)next->rows.len);
    ESP_TRY(esp_drafter_rank(next->drafter, s->tape, states, next->chosen.items, depths, rankings,
                             err));
    for (size_t i = 0; i < next->tickets.len; i++) {
        next->tickets.items[i]->ranking = rankings[i];
        next->tickets.items[i]->tree = next->drafter->tree;
        next->tickets.items[i]->guessed = nodes;
    }
    return ESP_OK;
}

esp_status esp_guesses_reap(esp_guessing *g, const esp_readers *l, esp_mat hidden, esp_error *err) {
    esp_scheduler *s = g->scheduler;
    survivors next = {0};
    int32_t *tokens;
    float *logp;
    ESP_TRY(esp_readers_draw(l, s->step_arena, hidden, &tokens, &logp, err));
    ESP_TRY(esp_steer(l, s->step_arena, hidden, s->tape, tokens, logp, err));
    for (size_t i = 0; i < l->tickets.len; i++) {
        esp_ticket *t = l->tickets.items[i];
        if (i && t == l->tickets.items[i - 1]) continue; /* one of its guesses */
        size_t at = i;
        t->guessed = 0;
        t->reply.passes++;
        for (;;) {
            esp_rng_uniform(&t->request.rng);
            ESP_TRY(esp_ticket_accept(t, tokens[at], logp[at], err));
            const size_t below = t->done ? 0 : follow(g, t, at, tokens[at]);
            if (!below) break;
            at = below;
        }
        const esp_drafter *drafter = t->request.drafter;
        if (t->done || !drafter || !g->each ||
            guess_from_context(t, ESP_MIN(g->each, drafter->nodes)))
            continue;
        if (!next.drafter) next.drafter = drafter;
        if (drafter != next.drafter) continue;
        ESP_PUSH(s->step_arena, next.tickets, t);
        ESP_PUSH(s->step_arena, next.rows, l->draws.items[at].row);
        ESP_PUSH(s->step_arena, next.chosen, tokens[at]);
    }
    while (g->sprouts.len) { /* the newest first, so that each is a leaf */
        const sprout last = g->sprouts.items[--g->sprouts.len];
        esp_cache_release(&s->cache, last.node);
        if (last.made) esp_cache_cut(&s->cache, last.node);
    }
    return next.drafter ? guess_next(g, &next, hidden, err) : ESP_OK;
}
