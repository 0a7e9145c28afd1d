#include "model/transformer.h"

#include "compute/compound.h"
#include "model/activations.h"

#include <assert.h>
#include <math.h>

struct esp_workspace {
    esp_arena *arena;
    esp_device *dev;
    esp_block *block;
    char *lent;
    esp_ids output_places, zeros;
    /* The current pass. */
    esp_policy policy;
    const esp_config *config;
    esp_input in;
    char *cache;
    esp_buffers b;
    bool can_backward;
};

/* One layer's keys and values in one page. */
static size_t kv_page_bytes(const esp_model *model) {
    return model->params.dev->ops->kv_bytes(1, model->config.kv_heads, model->config.head_dim);
}

size_t esp_cache_bytes(const esp_model *model, int64_t pages) {
    /* An odd number of 4 KiB spreads a layer's pages over all of the processor's cache sets. */
    int64_t bytes = model->config.layers * (int64_t)kv_page_bytes(model);
    return (size_t)(pages * (bytes % 8192 ? bytes : bytes + 4096));
}

size_t esp_pass_bytes(esp_policy policy, esp_pass_kind kind, const esp_input *input) {
    return esp_buffers_carve(NULL, policy, kind, input, &(esp_buffers){0});
}

esp_status esp_workspace_new(esp_arena *arena, esp_device *dev, esp_workspace **out,
                             esp_error *err) {
    ESP_ALLOC(arena, *out, 1);
    **out = (esp_workspace){arena, dev};
    return esp_block_new(arena, dev, 0, false, &(*out)->block, err);
}

void esp_workspace_lend(esp_workspace *space, void *memory) { space->lent = memory; }

typedef struct {
    int64_t first, count;
} span;

/* Even spans that cover `rows`. Begin with all zeros. */
static bool next_span(const esp_workspace *s, span *r, int64_t rows) {
    r->first += r->count;
    int64_t left = rows - r->first;
    if (left) r->count = esp_ceil_div(left, esp_ceil_div(left, s->dev->span_rows));
    return left > 0;
}

static esp_mat part(esp_mat m, span r) { return m.data ? esp_mat_rows(m, r.first, r.count) : m; }
static esp_mat top(esp_mat m, int64_t rows) { return part(m, (span){0, rows}); }
static esp_mat value_of(const esp_param *p) { return p ? p->value : ESP_NO_MAT; }
static esp_mat grad_of(const esp_param *p) { return p ? p->grad : ESP_NO_MAT; }

static esp_norm norm_of(const esp_workspace *s, const esp_module *module) {
    return (esp_norm){module->weight->value, value_of(module->bias), s->config->gain_offset,
                      s->config->norm_epsilon, s->config->layer_norm};
}

static esp_mat normalise(const esp_workspace *s, esp_mat y, esp_mat x, const esp_module *module) {
    esp_norm norm = norm_of(s, module);
    y = top(y, x.rows);
    ESP_OP(s->dev, norm, y, x, &norm);
    return y;
}

static void normalise_backward(const esp_workspace *s, esp_mat dx, esp_mat dy, esp_mat x,
                               const esp_module *module, esp_mat base) {
    esp_norm norm = norm_of(s, module);
    ESP_OP(s->dev, norm_backward, dx, grad_of(module->weight), grad_of(module->bias), dy, x, &norm,
           base);
}

static esp_lora lora_of(const esp_workspace *s, int64_t layer, esp_projection p) {
    return s->policy.adapter ? s->policy.adapter->layers[layer][p] : (esp_lora){0};
}

/* Projections first to last of one layer, which all read x and write side by side. */
typedef struct {
    int64_t layer;
    esp_projection first, last;
    esp_mat x;
    esp_mat low; /* of their half of the layer */
} fan;

static esp_mat low_part(const esp_workspace *s, esp_mat low, int64_t rows, esp_projection p) {
    const int64_t first = (p < ESP_O ? p : p - ESP_O) * esp_low_width(s->policy);
    return esp_mat_cols(top(low, rows), first, s->policy.adapter->rank);
}

/* y = base + the projections. Without y, sets only `low`. Columns that `aside` has go there
 * instead. */
static void project(const esp_workspace *s, fan f, esp_mat y, esp_mat aside, esp_mat base) {
    esp_strip strips[ESP_MOST_STRIPS];
    int count = 0;
    int64_t col = 0;
    for (esp_projection p = f.first; p <= f.last; p++) {
        const esp_module *module = &s->policy.model->layers[f.layer].projections[p];
        if (!module->weight) continue;
        const esp_lora lora = lora_of(s, f.layer, p);
        esp_strip *strip = &strips[count++];
        *strip = (esp_strip){.bias = value_of(module->bias), &module->weight->weight};
        if (y.data) strip->y = esp_mat_cols(col < aside.cols ? aside : y, col, strip->w->rows);
        col += strip->w->rows;
        if (!lora.a) continue;
        strip->a = &lora.a->weight;
        strip->b = &lora.b->weight;
        strip->low = low_part(s, f.low, f.x.rows, p);
    }
    esp_fan(s->dev, f.x, strips, count, base);
}

static void add_module_grads(const esp_workspace *s, const esp_module *module, esp_mat dy,
                             esp_mat x) {
    if (module->weight->grad.data) ESP_OP(s->dev, outer, module->weight->grad, dy, x, 1);
    if (grad_of(module->bias).data) ESP_OP(s->dev, sum_rows, module->bias->grad, dy);
}

/* Sets dx, if it is present, to base + the gradient, and adds to the parameters' gradients. */
static void project_backward(const esp_workspace *s, fan f, esp_mat dx, esp_mat dy, esp_mat base) {
    esp_term terms[2 * ESP_MOST_STRIPS], small[ESP_MOST_STRIPS];
    int count = 0, small_count = 0;
    int64_t col = 0;
    for (esp_projection p = f.first; p <= f.last; p++) {
        const esp_module *module = &s->policy.model->layers[f.layer].projections[p];
        if (!module->weight) continue;
        esp_mat own = esp_mat_cols(dy, col, module->weight->rows);
        col += own.cols;
        terms[count++] = (esp_term){own, &module->weight->weight};
        add_module_grads(s, module, own, f.x);

        esp_lora lora = lora_of(s, f.layer, p);
        if (!lora.a) continue;
        esp_mat dlow = low_part(s, s->b.dlow, dy.rows, p);
        ESP_OP(s->dev, linear_backward, dlow, &(esp_term){own, &lora.b->weight}, 1, ESP_NO_MAT);
        small[small_count++] = (esp_term){dlow, &lora.a->weight};
        if (!lora.a->grad.data) continue;
        ESP_OP(s->dev, outer, lora.b->grad, own, low_part(s, f.low, dy.rows, p), 1);
        ESP_OP(s->dev, outer, lora.a->grad, dlow, f.x, lora.a->scale);
    }
    for (int i = 0; i < small_count; i++) terms[count++] = small[i];
    if (dx.data) ESP_OP(s->dev, linear_backward, dx, terms, count, base);
}

/* For the norm of x that starts a half of a layer, and the projections that read it. Turns dx from
 * the gradient of the half's result into x's. The residual leaves before the norm, or in an encoder
 * after it. */
static void enter_backward(const esp_workspace *s, fan f, esp_mat dx, esp_mat dy, esp_mat x,
                           const esp_module *norm) {
    const esp_mat dnormed = dx.data ? top(s->b.dnormed, x.rows) : ESP_NO_MAT;
    f.x = normalise(s, s->b.normed, x, norm);
    project_backward(s, f, dnormed, dy, s->config->encoder ? dx : ESP_NO_MAT);
    if (dx.data) normalise_backward(s, dx, dnormed, x, norm, s->config->encoder ? ESP_NO_MAT : dx);
}

static esp_mat gate_of(const esp_config *c, esp_mat m) { return esp_mat_cols(m, 0, c->mlp_dim); }
static esp_mat up_of(const esp_config *c, esp_mat m) {
    return m.cols > c->mlp_dim ? esp_mat_cols(m, c->mlp_dim, c->mlp_dim) : ESP_NO_MAT;
}

static esp_attention plan_of(const esp_workspace *s, int64_t layer) {
    return (esp_attention){s->in.segments,
                           s->in.segment_count,
                           s->in.slots,
                           s->config->windows[layer],
                           1 / sqrtf((float)s->config->head_dim),
                           s->config->encoder};
}

static esp_kv kv_of(const esp_workspace *s, int64_t layer) {
    const esp_model *model = s->policy.model;
    esp_kv kv = {s->b.kv, s->in.pages, s->config->kv_heads, s->config->head_dim,
                 kv_page_bytes(model)};
    if (!s->cache) return kv;
    kv.data = s->cache + (size_t)layer * kv.page_bytes;
    kv.page_bytes = esp_cache_bytes(model, 1);
    return kv;
}

static esp_stashed stashed(const esp_workspace *s, int64_t layer) {
    return esp_stash_layer(s->in.stash, s->policy, layer, !s->in.places);
}

/* A pass with a stash to itself works there. Any other works in its buffers, and copies. */
static bool works_in(const esp_workspace *s, esp_mat of_stash) {
    return of_stash.data && !s->in.places;
}

static esp_mat x_of(const esp_workspace *s, int64_t layer) {
    const esp_mat x = stashed(s, layer).x;
    return works_in(s, x) ? x : s->b.x;
}

static esp_attending attending_of(const esp_workspace *s, int64_t layer) {
    const esp_mat all = stashed(s, layer).attending;
    return works_in(s, all) ? esp_attending_in(all, s->policy) : s->b.attending;
}

static esp_mixing mixing_of(const esp_workspace *s, int64_t layer, span r) {
    const esp_mat all = stashed(s, layer).mixing;
    return esp_mixing_in(works_in(s, all) ? part(all, r) : top(s->b.mixing, r.count), s->policy);
}

static esp_heads heads_of(const esp_workspace *s, int64_t i, const esp_attending *a, span r) {
    const esp_layer *layer = &s->policy.model->layers[i];
    if (!s->config->qk_norm) return (esp_heads){kv_of(s, i), part(s->b.angles, r)};
    return (esp_heads){kv_of(s, i),
                       part(s->b.angles, r),
                       part(a->raw_qk, r),
                       {norm_of(s, &layer->q_norm), norm_of(s, &layer->k_norm)},
                       {layer->q_norm.weight->grad, layer->k_norm.weight->grad}};
}

/* The first half of a layer, from x. */
static void attend(const esp_workspace *s, int64_t i) {
    const esp_attending a = attending_of(s, i);
    for (span r = {0}; next_span(s, &r, s->in.rows);) {
        const esp_heads heads = heads_of(s, i, &a, r);
        const esp_mat normed = normalise(s, s->b.normed, part(x_of(s, i), r),
                                         &s->policy.model->layers[i].attention_norm);
        project(s, (fan){i, ESP_Q, ESP_V, normed, part(a.low, r)}, part(a.qkv, r), heads.raw,
                ESP_NO_MAT);
        esp_ready_heads(s->dev, part(a.qkv, r), &heads, s->in.slots + r.first);
    }
    esp_attention plan = plan_of(s, i);
    ESP_OP(s->dev, attention, a.attended, a.lse, esp_mat_cols(a.qkv, 0, esp_q_dim(s->config)),
           kv_of(s, i), &plan);
}

/* Adds to dx, given dattended. */
static void attend_backward(const esp_workspace *s, int64_t i) {
    const esp_buffers *b = &s->b;
    const esp_attending a = attending_of(s, i);
    const bool goes_on = i > 0 || s->policy.model->params.trainable;
    esp_attention plan = plan_of(s, i);
    ESP_OP(s->dev, attention_backward, b->dqkv, b->dattended, a.attended, a.lse, a.qkv, kv_of(s, i),
           &plan);
    for (span r = {0}; next_span(s, &r, s->in.rows);) {
        const esp_heads heads = heads_of(s, i, &a, r);
        esp_ready_heads_backward(s->dev, part(b->dqkv, r), &heads);
        enter_backward(s, (fan){i, ESP_Q, ESP_V, .low = part(a.low, r)},
                       goes_on ? part(b->dx, r) : ESP_NO_MAT, part(b->dqkv, r), part(x_of(s, i), r),
                       &s->policy.model->layers[i].attention_norm);
    }
}

static esp_mat activate(const esp_workspace *s, esp_mat gate_up) {
    esp_mat active = top(s->b.active, gate_up.rows);
    ESP_OP(s->dev, activate, active, gate_of(s->config, gate_up), up_of(s->config, gate_up),
           s->config->activation);
    return active;
}

/* The second half, for one span: y from x and what it attended to. y may be x, or absent if only
 * the activations are wanted. */
static void mix(const esp_workspace *s, int64_t i, span r, esp_mat y, esp_mat x, esp_mat attended) {
    const esp_mixing m = mixing_of(s, i, r);
    const esp_layer *layer = &s->policy.model->layers[i];
    if (s->config->encoder) x = normalise(s, s->b.normed, x, &layer->attention_norm);
    project(s, (fan){i, ESP_O, ESP_O, attended, m.low}, m.middle, ESP_NO_MAT, x);
    esp_mat normed = normalise(s, s->b.normed, m.middle, &layer->mlp_norm);
    project(s, (fan){i, ESP_GATE, ESP_UP, normed, m.low}, m.gate_up, ESP_NO_MAT, ESP_NO_MAT);
    project(s, (fan){i, ESP_DOWN, ESP_DOWN, activate(s, m.gate_up), m.low}, y, ESP_NO_MAT,
            s->config->encoder ? normed : m.middle);
}

/* Turns dx from y's gradient into x's, and sets dattended. */
static void mix_backward(const esp_workspace *s, int64_t i, span r, esp_mat dx, esp_mat dattended,
                         esp_mat attended) {
    const esp_module *norm = &s->policy.model->layers[i].mlp_norm;
    const esp_mixing m = mixing_of(s, i, r);
    esp_mat dactive = top(s->b.dactive, dx.rows);
    project_backward(s, (fan){i, ESP_DOWN, ESP_DOWN, activate(s, m.gate_up), m.low}, dactive, dx,
                     ESP_NO_MAT);
    ESP_OP(s->dev, activate_backward, gate_of(s->config, m.gate_up), up_of(s->config, m.gate_up),
           dactive, s->config->activation);
    enter_backward(s, (fan){i, ESP_GATE, ESP_UP, .low = m.low}, dx, m.gate_up, m.middle, norm);
    project_backward(s, (fan){i, ESP_O, ESP_O, attended, m.low}, dattended, dx, ESP_NO_MAT);
}

/* Copies a buffer's first rows to the stash, if it has columns for them, and back. */
static void keep(const esp_workspace *s, esp_mat columns, esp_mat buffer, const int32_t *places,
                 span r) {
    if (columns.data && s->in.places)
        ESP_OP(s->dev, scatter, columns, top(buffer, r.count), places + r.first);
}

static bool recall(const esp_workspace *s, esp_mat columns, esp_mat buffer, const int32_t *places,
                   span r) {
    if (columns.data && s->in.places)
        ESP_OP(s->dev, gather, top(buffer, r.count), columns, places + r.first);
    return columns.data != NULL;
}

static void restore_attending(const esp_workspace *s, int64_t i) {
    const span all = {0, s->in.rows};
    recall(s, stashed(s, i).x, s->b.x, s->in.places, all);
    if (!recall(s, stashed(s, i).attending, s->b.attending.all, s->in.places, all)) attend(s, i);
}

/* All but the last layer's second half. */
static void run_layers(const esp_workspace *s) {
    const esp_buffers *b = &s->b;
    const span all = {0, s->in.rows};
    for (int64_t i = 0; i < s->config->layers; i++) {
        attend(s, i);
        keep(s, stashed(s, i).x, b->x, s->in.places, all);
        keep(s, stashed(s, i).attending, b->attending.all, s->in.places, all);
        for (span r = {0}; i + 1 < s->config->layers && next_span(s, &r, s->in.rows);) {
            mix(s, i, r, part(x_of(s, i + 1), r), part(x_of(s, i), r),
                part(attending_of(s, i).attended, r));
            keep(s, stashed(s, i).mixing, b->mixing, s->in.places, r);
        }
    }
}

/* The rows of `all` that a span of the outputs names, at the top of `to`. */
static esp_mat pick(const esp_workspace *s, esp_mat to, esp_mat all, span outputs) {
    to = top(to, outputs.count);
    ESP_OP(s->dev, gather, to, all, s->in.outputs + outputs.first);
    return to;
}

static esp_mat activate_transformed(const esp_workspace *s, span r) {
    const esp_mat active = top(s->b.normed, r.count);
    ESP_OP(s->dev, activate, active, part(s->b.transformed, r), ESP_NO_MAT, s->config->activation);
    return active;
}

/* Takes a span of the hidden states through the mask head, in place. */
static void transform(const esp_workspace *s, span r) {
    const esp_model *model = s->policy.model;
    const esp_term term = {part(s->b.hidden, r), &model->transform.weight->weight};
    ESP_OP(s->dev, linear, part(s->b.transformed, r), &term, 1, ESP_NO_MAT,
           model->transform.bias->value);
    normalise(s, term.x, activate_transformed(s, r), &model->transform_norm);
}

static void transform_backward(const esp_workspace *s, span r) {
    const esp_model *model = s->policy.model;
    const esp_mat dhidden = part(s->b.dhidden, r);
    const esp_term term = {part(s->b.transformed, r), &model->transform.weight->weight};
    normalise_backward(s, dhidden, dhidden, activate_transformed(s, r), &model->transform_norm,
                       ESP_NO_MAT);
    ESP_OP(s->dev, activate_backward, term.x, ESP_NO_MAT, dhidden, s->config->activation);
    add_module_grads(s, &model->transform, term.x,
                     normalise(s, s->b.normed, part(s->b.last, r), &model->final_norm));
    ESP_OP(s->dev, linear_backward, dhidden, &term, 1, ESP_NO_MAT);
}

static void finish_outputs(const esp_workspace *s) {
    const esp_buffers *b = &s->b;
    const int64_t last = s->config->layers - 1;
    for (span r = {0}; next_span(s, &r, s->in.output_count);) {
        esp_mat x = pick(s, part(b->last, r), x_of(s, last), r);
        mix(s, last, r, x, x, pick(s, b->picked, attending_of(s, last).attended, r));
        if (s->can_backward) keep(s, stashed(s, last).mixing, b->mixing, s->output_places.items, r);
        normalise(s, part(b->hidden, r), x, &s->policy.model->final_norm);
        if (s->in.fills_masks) transform(s, r);
    }
}

static void embed(const esp_workspace *s) {
    const esp_model *model = s->policy.model;
    const esp_mat x = x_of(s, 0);
    ESP_OP(s->dev, embed, x, &model->tokens.weight->weight, s->in.tokens, s->config->embed_scale,
           false);
    if (model->positions.weight)
        ESP_OP(s->dev, embed, x, &model->positions.weight->weight, s->in.depths, 1, true);
    if (model->segments.weight)
        ESP_OP(s->dev, embed, x, &model->segments.weight->weight, s->in.token_types, 1, true);
}

static esp_status look_up_angles(const esp_workspace *s, esp_error *err) {
    int32_t deepest = 0;
    for (int64_t r = 0; r < s->in.rows; r++) deepest = ESP_MAX(deepest, s->in.depths[r]);
    assert(deepest < s->config->max_positions);
    if (!s->config->frequencies) return ESP_OK;
    esp_mat angles;
    ESP_TRY(esp_model_angles(s->policy.model, deepest + 1, &angles, err));
    ESP_OP(s->dev, gather, s->b.angles, angles, s->in.depths);
    return ESP_OK;
}

static esp_status take_memory(esp_workspace *s, esp_pass_kind kind, esp_error *err) {
    const bool own_stash = kind == ESP_PASS_LEARN && !s->in.stash.rows.data;
    const size_t stash_bytes =
        own_stash ? (size_t)s->in.rows * esp_stash_row_bytes(s->policy, s->config->layers) : 0;
    char *lent = s->lent;
    s->lent = NULL;
    ESP_TRY(esp_block_reserve(
        s->block, stash_bytes + (lent ? 0 : esp_pass_bytes(s->policy, kind, &s->in)), err));
    esp_buffers_carve(lent ? lent : s->block->data + stash_bytes, s->policy, kind, &s->in, &s->b);
    if (own_stash) {
        s->in.stash = esp_stash_at(s->block->data, s->policy, s->in.rows, s->config->layers);
        s->in.places = NULL;
    }
    if (s->config->segments && !s->in.token_types) {
        while ((int64_t)s->zeros.len < s->in.rows) ESP_PUSH(s->arena, s->zeros, 0);
        s->in.token_types = s->zeros.items;
    }
    s->output_places.len = 0;
    for (int64_t i = 0; kind >= ESP_PASS_LEARN && s->in.places && i < s->in.output_count; i++)
        ESP_PUSH(s->arena, s->output_places, s->in.places[s->in.outputs[i]]);
    return ESP_OK;
}

esp_status esp_forward(esp_workspace *s, esp_policy policy, esp_pass_kind kind,
                       const esp_input *input, void *cache, esp_mat *hidden, esp_error *err) {
    assert(input->rows > 0 && input->output_count <= input->rows);
    assert((kind == ESP_PASS_CACHED) == (cache != NULL));
    assert(kind != ESP_PASS_RECALL || input->places);
    assert(!input->fills_masks || policy.model->transform.weight);
    s->can_backward = false;
    s->policy = policy;
    s->config = &policy.model->config;
    s->in = *input;
    s->cache = cache;
    ESP_TRY(take_memory(s, kind, err));
    ESP_TRY(look_up_angles(s, err));
    s->can_backward = kind >= ESP_PASS_LEARN;
    if (kind == ESP_PASS_RECALL) {
        restore_attending(s, s->config->layers - 1);
    } else {
        embed(s);
        run_layers(s);
    }
    finish_outputs(s);
    *hidden = s->b.hidden;
    return esp_device_check(s->dev, err);
}

esp_mat esp_hidden_grad(const esp_workspace *space) { return space->b.dhidden; }
esp_mat esp_head_mean(const esp_workspace *space) { return space->b.mean; }

/* Sets dx and dattended. The buffers still hold the last layer's first half. */
static void outputs_backward(const esp_workspace *s) {
    const esp_buffers *b = &s->b;
    const int64_t last = s->config->layers - 1;
    ESP_OP(s->dev, zero, b->dx);
    ESP_OP(s->dev, zero, b->dattended);
    for (span r = {0}; next_span(s, &r, s->in.output_count);) {
        esp_mat attended = pick(s, b->picked, attending_of(s, last).attended, r);
        esp_mat dx = top(b->dlast, r.count), dattended = top(b->dpicked, r.count);
        if (!recall(s, stashed(s, last).mixing, b->mixing, s->output_places.items, r))
            mix(s, last, r, ESP_NO_MAT, pick(s, dx, x_of(s, last), r), attended);
        if (s->in.fills_masks) transform_backward(s, r);
        normalise_backward(s, dx, part(b->dhidden, r), part(b->last, r),
                           &s->policy.model->final_norm, ESP_NO_MAT);
        mix_backward(s, last, r, dx, dattended, attended);
        ESP_OP(s->dev, scatter, b->dx, dx, s->in.outputs + r.first);
        ESP_OP(s->dev, scatter, b->dattended, dattended, s->in.outputs + r.first);
    }
}

esp_status esp_backward(esp_workspace *s, esp_error *err) {
    assert(s->can_backward);
    s->can_backward = false;
    const esp_model *model = s->policy.model;
    const esp_buffers *b = &s->b;
    outputs_backward(s);
    attend_backward(s, s->config->layers - 1);
    for (int64_t i = s->config->layers - 1; i-- > 0;) {
        restore_attending(s, i);
        for (span r = {0}; next_span(s, &r, s->in.rows);) {
            esp_mat attended = part(attending_of(s, i).attended, r);
            if (!recall(s, stashed(s, i).mixing, b->mixing, s->in.places, r))
                mix(s, i, r, ESP_NO_MAT, part(x_of(s, i), r), attended);
            mix_backward(s, i, r, part(b->dx, r), part(b->dattended, r), attended);
        }
        attend_backward(s, i);
    }
    if (model->params.trainable) {
        ESP_OP(s->dev, scatter_add, model->tokens.weight->grad, b->dx, s->in.tokens,
               s->config->embed_scale);
        if (model->positions.weight)
            ESP_OP(s->dev, scatter_add, model->positions.weight->grad, b->dx, s->in.depths, 1);
        if (model->segments.weight)
            ESP_OP(s->dev, scatter_add, model->segments.weight->grad, b->dx, s->in.token_types, 1);
    }
    return esp_device_check(s->dev, err);
}
