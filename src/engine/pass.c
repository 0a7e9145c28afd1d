#include "engine/pass.h"

#include <assert.h>

esp_status esp_pack_new(esp_arena *arena, size_t sequences, size_t tokens, esp_pack *out,
                        esp_error *err) {
    *out = (esp_pack){arena};
    /* Each sequence adds one unbroken chain, so at most one partial chunk. */
    size_t chunks = sequences + tokens / ESP_PAGE + 1;
    if (chunks > INT32_MAX / ESP_PAGE)
        return esp_fail(err, ESP_ERR_INPUT,
                        "a batch has over 2 billion tokens; lower --batch-size");
    return esp_tree_new(arena, (int32_t)chunks, &out->tree, err);
}

int64_t esp_pack_cost(const esp_pack *pack, const esp_sequence *sequence) {
    size_t len = esp_sequence_needs(sequence), shared = 0;
    for (esp_node node = ESP_ROOT; !sequence->labels && shared < len; shared++) {
        node = esp_tree_find(&pack->tree, node, sequence->ids[shared]);
        if (node == ESP_NO_NODE) break;
    }
    return (int64_t)(len - shared);
}

esp_node esp_tree_add_text(esp_tree *tree, const int32_t *ids, size_t len) {
    const esp_node first = tree->count * ESP_PAGE;
    esp_node node = ESP_ROOT - tree->count; /* a root of its own */
    for (size_t i = 0; i < len; i++) node = esp_tree_add(tree, node, ids[i]);
    assert(node == first + (esp_node)len - 1);
    return first;
}

static esp_status add_masked(esp_pack *pack, const esp_sequence *sequence, esp_error *err) {
    const esp_node first = esp_tree_add_text(&pack->tree, sequence->ids, sequence->len);
    for (size_t i = 0; i < sequence->scored_count; i++) {
        ESP_PUSH(pack->arena, pack->readers, first + sequence->scored[i]);
        ESP_PUSH(pack->arena, pack->tokens, sequence->labels[i]);
    }
    return ESP_OK;
}

esp_status esp_pack_add(esp_pack *pack, const esp_sequence *sequence, esp_error *err) {
    if (sequence->labels) return add_masked(pack, sequence, err);
    esp_node node = ESP_ROOT;
    int32_t added = 0;
    for (size_t i = 0; i < sequence->scored_count; i++) {
        int32_t position = sequence->scored[i];
        assert(position > added && (size_t)position < sequence->len);
        for (; added < position; added++) {
            node = esp_tree_add(&pack->tree, node, sequence->ids[added]);
            assert(node != ESP_NO_NODE);
        }
        ESP_PUSH(pack->arena, pack->readers, node);
        ESP_PUSH(pack->arena, pack->tokens, sequence->ids[position]);
    }
    return ESP_OK;
}

void esp_pack_clear(esp_pack *pack) {
    esp_tree_clear(&pack->tree);
    pack->readers.len = pack->tokens.len = 0;
    pack->stash = (esp_stash){0};
    pack->recalled = false;
}

/* Chunks that continue each other share a segment. */
esp_status esp_tree_lay_out(esp_arena *arena, const esp_tree *tree, esp_input *out,
                            esp_error *err) {
    esp_tree_rows rows = {0};
    int32_t count = 0;
    for (int32_t c = 0; c < tree->count; c++) {
        esp_node last = c * ESP_PAGE + tree->chunks[c].len - 1;
        count += tree->chunks[c].len;
        if (c + 1 < tree->count && tree->chunks[c + 1].parent == last) continue;
        ESP_TRY(esp_tree_rows_add(&rows, arena, tree, last, count, err));
        count = 0;
    }
    *out = esp_tree_input(&rows, tree->count);
    return ESP_OK;
}

/* Makes an output of each row that predicts something, and groups the targets by output. */
static esp_status aim(esp_arena *arena, const esp_pack *pack, esp_input *in, esp_pass *pass,
                      esp_error *err) {
    int32_t *readers_at, *output_at, *outputs, *first, *tokens;
    ESP_ALLOC(arena, readers_at, in->pages * ESP_PAGE);
    ESP_ALLOC(arena, output_at, in->pages * ESP_PAGE);
    ESP_ALLOC(arena, outputs, pass->count);
    ESP_ALLOC(arena, first, pass->count + 1);
    ESP_ALLOC(arena, tokens, pass->count);
    for (size_t i = 0; i < pass->count; i++) readers_at[pack->readers.items[i]]++;
    for (int32_t row = 0; row < in->rows; row++) {
        esp_node node = in->slots[row];
        if (!readers_at[node]) continue;
        int32_t output = output_at[node] = (int32_t)in->output_count++;
        outputs[output] = row;
        first[output + 1] = first[output] + readers_at[node];
    }
    for (size_t i = 0; i < pass->count; i++) {
        esp_node node = pack->readers.items[i];
        pass->hidden_row[i] = output_at[node];
        pass->sorted[i] = first[output_at[node] + 1] - readers_at[node]--;
        tokens[pass->sorted[i]] = pack->tokens.items[i];
    }
    in->outputs = outputs;
    pass->targets.first = first;
    pass->targets.tokens = tokens;
    return ESP_OK;
}

static esp_status use_stash(esp_arena *arena, const esp_pack *pack, esp_input *in, esp_error *err) {
    in->stash = pack->stash;
    if (!pack->places) return ESP_OK;
    int32_t *places;
    ESP_ALLOC(arena, places, in->rows);
    for (int64_t r = 0; r < in->rows; r++) places[r] = pack->places[in->slots[r]];
    in->places = places;
    return ESP_OK;
}

static esp_status read_head(esp_pass *pass, esp_error *err) {
    ESP_TRY(esp_head_forward(pass->policy.head, pass->hidden, pass->by_target, err));
    for (size_t i = 0; i < pass->count; i++) pass->logp[i] = pass->by_target[pass->hidden_row[i]];
    return ESP_OK;
}

static esp_status teach_head(const esp_pass *pass, const float *dvalues, esp_error *err) {
    float *by_row = memset(pass->by_target, 0, pass->count * sizeof *by_row);
    for (size_t i = 0; i < pass->count; i++) by_row[pass->hidden_row[i]] += dvalues[i];
    ESP_TRY(esp_head_backward(pass->policy.head, pass->hidden, by_row, esp_hidden_grad(pass->space),
                              err));
    return esp_backward(pass->space, err);
}

esp_status esp_pass_forward(esp_arena *arena, esp_workspace *space, esp_policy policy,
                            const esp_pack *pack, double temperature, bool learn, esp_pass *out,
                            esp_error *err) {
    *out = (esp_pass){.space = space, .policy = policy, .count = pack->readers.len};
    out->targets.temperature = temperature > 0 ? (float)temperature : 1;
    ESP_ALLOC(arena, out->logp, out->count);
    ESP_ALLOC(arena, out->hidden_row, out->count);
    ESP_ALLOC(arena, out->sorted, out->count);
    ESP_ALLOC(arena, out->by_target, out->count);
    ESP_ALLOC(arena, out->lse, out->count);
    esp_input in;
    ESP_TRY(esp_tree_lay_out(arena, &pack->tree, &in, err));
    in.fills_masks = policy.model->config.encoder;
    ESP_TRY(aim(arena, pack, &in, out, err));

    if (learn && pack->stash.rows.data) ESP_TRY(use_stash(arena, pack, &in, err));
    esp_pass_kind kind = !learn           ? ESP_PASS_SCORE
                         : pack->recalled ? ESP_PASS_RECALL
                                          : ESP_PASS_LEARN;
    ESP_TRY(esp_forward(space, policy, kind, &in, NULL, &out->hidden, err));
    if (policy.head) return read_head(out, err);
    if (learn) out->targets.mean = esp_head_mean(space);
    const esp_param *bias = policy.model->head.bias;
    out->targets.bias = bias ? bias->value : ESP_NO_MAT;
    out->targets.dbias = bias ? bias->grad : ESP_NO_MAT;
    esp_device *dev = policy.model->params.dev;
    ESP_OP(dev, logprobs, out->by_target, out->lse, out->hidden, &policy.model->head.weight->weight,
           &out->targets);
    for (size_t i = 0; i < out->count; i++) out->logp[i] = out->by_target[out->sorted[i]];
    return esp_device_check(dev, err);
}

esp_status esp_pass_backward(const esp_pass *pass, const float *dlogp, esp_mat dhidden,
                             esp_error *err) {
    assert(!pass->policy.head || !dhidden.data);
    if (pass->policy.head) return teach_head(pass, dlogp, err);
    esp_device *dev = pass->policy.model->params.dev;
    const esp_param *head = pass->policy.model->head.weight;
    esp_mat total = esp_hidden_grad(pass->space);
    for (size_t i = 0; i < pass->count; i++) pass->by_target[pass->sorted[i]] = dlogp[i];
    if (dhidden.data)
        ESP_OP(dev, gather, total, dhidden, NULL);
    else
        ESP_OP(dev, zero, total);
    ESP_OP(dev, logprobs_backward, total, head->grad, pass->by_target, pass->lse, pass->hidden,
           &head->weight, &pass->targets);
    return esp_backward(pass->space, err);
}
