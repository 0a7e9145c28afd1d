#include "model/drafter.h"

#include "base/top.h"

enum { ROWS_AT_ONCE = 8 * ESP_WEIGHT_ROWS };

static esp_status add_heads(esp_arena *arena, esp_drafter *d, esp_error *err) {
    const int64_t dim = d->model->config.dim;
    ESP_ALLOC(arena, d->params, 1);
    *d->params = (esp_params){arena, d->model->params.dev, .trainable = true};
    for (int k = 0; k < d->depths; k++) {
        ESP_TRY(esp_params_declare(d->params, esp_format(arena, "heads.%d.weight", k), dim, dim,
                                   &d->weights[k], err));
        ESP_TRY(esp_params_declare(d->params, esp_format(arena, "heads.%d.bias", k), 0, dim,
                                   &d->biases[k], err));
    }
    return esp_params_allocate(d->params, err);
}

static esp_var embeddings(const esp_param *table, esp_tape *tape, const int32_t *tokens,
                          size_t count) {
    int32_t *rows = esp_tape_alloc(tape, count, sizeof *rows);
    for (size_t i = 0; rows && i < count; i++) rows[i] = (int32_t)i;
    return rows ? esp_var_stop(
                      esp_tape_lookup(tape, table, tokens, rows, (int64_t)count, (int64_t)count))
                : (esp_var){0};
}

esp_view esp_drafter_embed(const esp_drafter *d, esp_tape *tape, const int32_t *tokens,
                           size_t count) {
    return esp_tape_view(tape, embeddings(d->model->tokens.weight, tape, tokens, count));
}

static esp_var as_actions(const esp_drafter *d, esp_tape *tape, const int32_t *tokens,
                          size_t count) {
    return esp_wm_encode_action_rows(d->world, tape,
                                     embeddings(d->model->tokens.weight, tape, tokens, count));
}

esp_status esp_drafter_refresh(esp_drafter *d, esp_tape *tape, esp_error *err) {
    esp_device *dev = d->params->dev;
    for (size_t first = 0; first < d->tokens.len; first += ROWS_AT_ONCE) {
        const int32_t *tokens = d->tokens.items + first;
        const size_t count = ESP_MIN(ROWS_AT_ONCE, d->tokens.len - first);
        const esp_weight part =
            esp_weight_rows(dev, &d->output.weight, (int64_t)first, (int64_t)count);
        esp_tape_begin(tape, false);
        const esp_var rows = d->world ? as_actions(d, tape, tokens, count)
                                      : embeddings(d->model->head.weight, tape, tokens, count);
        ESP_TRY(esp_tape_check(tape, err));
        ESP_OP(dev, pack, &part, rows.value, false, d->world ? ESP_WM_LOGIT_SCALE : 1);
    }
    return esp_device_check(dev, err);
}

static esp_status refresh(esp_arena *scratch, esp_drafter *d, esp_error *err) {
    esp_tape *tape;
    ESP_TRY(esp_tape_new(scratch, d->params->dev, &tape, err));
    return esp_drafter_refresh(d, tape, err);
}

esp_status esp_drafter_new(esp_arena *arena, const esp_model *model, int64_t depths, esp_ids tokens,
                           bool world, esp_rng rng, esp_drafter **out, esp_error *err) {
    esp_device *dev = model->params.dev;
    esp_drafter *d;
    esp_block *block;
    ESP_ALLOC(arena, d, 1);
    *d = (esp_drafter){model, depths, tokens};
    ESP_TRY(world ? esp_wm_new(arena, dev, (esp_wm_shape){model->config.dim}, rng, &d->world, err)
                  : add_heads(arena, d, err));
    if (world) d->params = &d->world->params;
    /* A guess needs no more precision than this, and reading the matrix is most of its cost. */
    const int64_t rows = (int64_t)tokens.len, cols = world ? ESP_WM_ACTION : model->config.dim;
    ESP_TRY(esp_block_new(arena, dev, dev->ops->weight_bytes(rows, cols, ESP_BF16), false, &block,
                          err));
    d->output = (esp_param){"output", rows, cols, .weight = {block->data, rows, cols, ESP_BF16}};
    *out = d;
    return ESP_WITH_ARENA(refresh, d, err);
}

size_t esp_drafter_bytes(const esp_drafter *d) {
    return esp_params_bytes(d->params) +
           d->params->dev->ops->weight_bytes(d->output.rows, d->output.cols, ESP_BF16);
}

static bool has_node(const esp_drafter *d, int32_t parent, int32_t rank) {
    for (const esp_guess *g = d->tree; g < d->tree + d->nodes; g++)
        if (g->parent == parent && g->rank == rank) return true;
    return false;
}

double esp_drafter_shape(esp_drafter *d, size_t nodes) {
    double expected = 1;
    for (d->nodes = 0; d->nodes < ESP_MIN(nodes, ESP_MOST_GUESSES); d->nodes++) {
        esp_guess best = {0};
        for (int32_t parent = -1; parent < (int32_t)d->nodes; parent++) {
            const esp_guess above =
                parent < 0 ? (esp_guess){.depth = -1, .chance = 1} : d->tree[parent];
            for (int32_t rank = 0; above.depth + 1 < d->depths && rank < ESP_DRAFT_RANKS; rank++) {
                const double chance = above.chance * d->accuracy[above.depth + 1][rank];
                if (chance > best.chance && !has_node(d, parent, rank))
                    best = (esp_guess){parent, above.depth + 1, rank, chance};
            }
        }
        if (best.chance == 0) break;
        d->tree[d->nodes] = best;
        expected += best.chance;
    }
    return expected;
}

esp_var esp_drafter_head(const esp_drafter *d, esp_tape *tape, int64_t depth, esp_var hidden) {
    const esp_var sums = esp_tape_linear(tape, hidden, d->weights[depth], d->biases[depth]);
    return esp_tape_add(tape, hidden, esp_tape_activate(tape, sums, ESP_SILU));
}

static void rank_row(const esp_drafter *d, const float *logits, int32_t *out) {
    const size_t found = esp_top(out, ESP_DRAFT_RANKS, logits, d->tokens.len);
    for (size_t i = 0; i < ESP_DRAFT_RANKS; i++) out[i] = i < found ? d->tokens.items[out[i]] : -1;
}

static esp_view policy_logits(const esp_drafter *d, esp_tape *tape, esp_var states) {
    return esp_tape_view(tape, esp_tape_linear(tape, esp_wm_predict(d->world, tape, states).policy,
                                               &d->output, NULL));
}

/* The dynamics follow the chosen token, and then each best guess. */
static void rank_by_world(const esp_drafter *d, esp_tape *tape, esp_var hidden,
                          const int32_t *chosen, int64_t depths, esp_ranking *out) {
    const size_t rows = (size_t)hidden.value.rows;
    int32_t *best = esp_tape_alloc(tape, rows, sizeof *best);
    esp_var states = esp_wm_represent_rows(d->world, tape, hidden);
    for (int64_t k = 0; best && k < depths; k++) {
        states =
            esp_wm_step(d->world, tape, states, as_actions(d, tape, k ? best : chosen, rows)).state;
        const esp_view logits = policy_logits(d, tape, states);
        for (int64_t r = 0; r < logits.rows; r++) {
            rank_row(d, logits.value + r * logits.cols, out[r].tokens[k]);
            best[r] = out[r].tokens[k][0];
        }
    }
}

static void rank_by_heads(const esp_drafter *d, esp_tape *tape, esp_var hidden, int64_t depths,
                          esp_ranking *out) {
    esp_var heads[ESP_DRAFT_DEPTHS] = {0};
    for (int64_t k = 0; k < depths; k++) heads[k] = esp_drafter_head(d, tape, k, hidden);
    const esp_view logits = esp_tape_view(
        tape, esp_tape_linear(tape, esp_tape_stack(tape, heads, (size_t)depths), &d->output, NULL));
    for (int64_t r = 0; r < logits.rows; r++)
        rank_row(d, logits.value + r * logits.cols,
                 out[r % hidden.value.rows].tokens[r / hidden.value.rows]);
}

esp_status esp_drafter_rank(const esp_drafter *d, esp_tape *tape, esp_var hidden,
                            const int32_t *chosen, int64_t depths, esp_ranking *out,
                            esp_error *err) {
    if (d->world)
        rank_by_world(d, tape, hidden, chosen, depths, out);
    else
        rank_by_heads(d, tape, hidden, depths, out);
    return esp_tape_check(tape, err);
}

esp_status esp_drafter_imagine(const esp_drafter *d, esp_tape *tape, const float *hidden,
                               esp_ids tokens, double *out, esp_error *err) {
    esp_tape_begin(tape, false);
    esp_var state = esp_wm_represent_rows(d->world, tape,
                                          esp_tape_input(tape, hidden, 1, d->model->config.dim));
    *out = 0;
    for (size_t i = 0; i < tokens.len; i++) {
        const esp_var action = as_actions(d, tape, tokens.items + i, 1);
        const esp_view all = policy_logits(d, tape, state);
        const esp_view own =
            esp_tape_view(tape, esp_tape_product(tape, esp_wm_predict(d->world, tape, state).policy,
                                                 action, ESP_WM_LOGIT_SCALE));
        ESP_TRY(esp_tape_check(tape, err));
        *out +=
            fmin(0, *own.value - esp_log_sum_exp(all.value, (size_t)all.cols)) / (double)tokens.len;
        state = esp_wm_step(d->world, tape, state, action).state;
    }
    return ESP_OK;
}
