#include "model/transformer.h"

#include <assert.h>
#include <math.h>

/* What a layer leaves for the backward pass. Norms and the activation are cheap to redo, so their
 * results are not kept. Past its attention, the last layer computes only the output rows. */
typedef struct {
    esp_mat x;      /* the layer's input */
    esp_mat qkv;    /* after the head norms and the rotation */
    esp_mat raw_qk; /* before them; only with head norms */
    esp_mat attended, lse;
    esp_mat middle; /* the residual stream after attention */
    esp_mat gate_up;
    esp_mat low; /* each projection's scale A x, side by side */
} activations;

typedef struct {
    activations *layers; /* without a backward pass, all are the same */
    esp_mat angles, normed, active;
    esp_mat last_attended, last, hidden; /* output rows */
    void *kv;                            /* one layer's, when there is no cache */
    esp_mat dhidden, dlast, dx, dnormed, dattended, dlast_attended, dqkv, dactive, dlow;
} buffers;

struct esp_workspace {
    esp_arena *arena;
    esp_device *dev;
    esp_block *block;
    ESP_VEC(activations) layers;
    /* The current pass. */
    esp_policy policy;
    const esp_config *config;
    esp_input in;
    char *cache;
    buffers b;
    bool can_backward;
};

static size_t layer_kv_bytes(const esp_model *model, int64_t pages) {
    return model->params.dev->ops->kv_bytes(pages, model->config.kv_heads, model->config.head_dim);
}

size_t esp_cache_bytes(const esp_model *model, int64_t pages) {
    return (size_t)model->config.layers * layer_kv_bytes(model, pages);
}

static void carve_gradients(esp_carver *m, const esp_config *c, const esp_input *in, int64_t rank,
                            buffers *b) {
    b->dhidden = esp_carve(m, in->output_count, c->dim);
    b->dlast = esp_carve(m, in->output_count, c->dim);
    b->dlast_attended = esp_carve(m, in->output_count, esp_q_dim(c));
    b->dx = esp_carve(m, in->rows, c->dim);
    b->dnormed = esp_carve(m, in->rows, c->dim);
    b->dattended = esp_carve(m, in->rows, esp_q_dim(c));
    b->dqkv = esp_carve(m, in->rows, esp_q_dim(c) + 2 * esp_kv_dim(c));
    b->dactive = esp_carve(m, in->rows, c->mlp_dim);
    b->dlow = esp_carve(m, in->rows, ESP_PROJECTIONS * rank);
}

/* Lays the buffers out in `memory`. With no memory and no b->layers, only measures. */
static size_t carve(char *memory, esp_policy policy, esp_pass_kind kind, const esp_input *in,
                    buffers *b) {
    const esp_config *c = &policy.model->config;
    const int64_t rows = in->rows, q = esp_q_dim(c), kv = esp_kv_dim(c);
    const int64_t rank = policy.adapter ? policy.adapter->rank : 0;
    const bool learn = kind == ESP_PASS_LEARN;
    esp_carver m = {memory};
    activations a = {0};
    for (int64_t i = 0; i < c->layers; i++) {
        if (i == 0 || learn) {
            a.x = esp_carve(&m, rows, c->dim);
            a.qkv = esp_carve(&m, rows, q + 2 * kv);
            a.raw_qk = esp_carve(&m, rows, c->qk_norm ? q + kv : 0);
            a.attended = esp_carve(&m, rows, q);
            a.lse = esp_carve(&m, rows, learn ? c->heads : 0);
            a.middle = esp_carve(&m, rows, c->dim);
            a.gate_up = esp_carve(&m, rows, (c->naming->projections[ESP_UP] ? 2 : 1) * c->mlp_dim);
            a.low = esp_carve(&m, rows, ESP_PROJECTIONS * rank);
        }
        if (b->layers) b->layers[i] = a;
    }
    b->angles = esp_carve(&m, rows, c->frequencies ? c->head_dim : 0);
    b->normed = esp_carve(&m, rows, c->dim);
    b->active = esp_carve(&m, rows, c->mlp_dim);
    b->last_attended = esp_carve(&m, in->output_count, q);
    b->last = esp_carve(&m, in->output_count, c->dim);
    b->hidden = esp_carve(&m, in->output_count, c->dim);
    if (kind != ESP_PASS_CACHED)
        b->kv = esp_carve_bytes(&m, layer_kv_bytes(policy.model, in->pages));
    if (learn) carve_gradients(&m, c, in, rank, b);
    return m.used;
}

size_t esp_pass_bytes(esp_policy policy, esp_pass_kind kind, const esp_input *input) {
    return carve(NULL, policy, kind, input, &(buffers){0});
}

esp_status esp_workspace_new(esp_arena *arena, esp_device *dev, esp_workspace **out,
                             esp_error *err) {
    ESP_ALLOC(arena, *out, 1);
    **out = (esp_workspace){arena, dev};
    return esp_block_new(arena, dev, 0, false, &(*out)->block, err);
}

static esp_mat top(esp_mat m, int64_t rows) { return esp_mat_rows(m, 0, rows); }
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

/* One projection's part of `low` or `dlow`. */
static esp_mat low_part(const esp_workspace *s, esp_mat low, int64_t rows, esp_projection p) {
    return esp_mat_cols(top(low, rows), p * s->policy.adapter->rank, s->policy.adapter->rank);
}

/* y = base + the projections first to last of x, side by side. */
static void project(const esp_workspace *s, int64_t layer, esp_projection first,
                    esp_projection last, esp_mat y, esp_mat x, esp_mat base) {
    int64_t col = 0;
    for (esp_projection p = first; p <= last; p++) {
        const esp_module *module = &s->policy.model->layers[layer].projections[p];
        if (!module->weight) continue;
        esp_term terms[2] = {{x, &module->weight->weight}};
        esp_lora lora = lora_of(s, layer, p);
        if (lora.a) {
            terms[1] = (esp_term){low_part(s, s->b.layers[layer].low, x.rows, p), &lora.b->weight};
            ESP_OP(s->dev, linear, terms[1].x, &(esp_term){x, &lora.a->weight}, 1, ESP_NO_MAT,
                   ESP_NO_MAT);
        }
        ESP_OP(s->dev, linear, esp_mat_cols(y, col, module->weight->rows), terms, lora.a ? 2 : 1,
               base, value_of(module->bias));
        col += module->weight->rows;
    }
}

/* Sets dx, if it is present, and adds to the parameters' gradients. */
static void project_backward(const esp_workspace *s, int64_t layer, esp_projection first,
                             esp_projection last, esp_mat dx, esp_mat dy, esp_mat x) {
    esp_term terms[2 * ESP_PROJECTIONS];
    int count = 0;
    int64_t col = 0;
    for (esp_projection p = first; p <= last; p++) {
        const esp_module *module = &s->policy.model->layers[layer].projections[p];
        if (!module->weight) continue;
        esp_mat part = esp_mat_cols(dy, col, module->weight->rows);
        col += part.cols;
        terms[count++] = (esp_term){part, &module->weight->weight};
        if (module->weight->grad.data) ESP_OP(s->dev, outer, module->weight->grad, part, x, 1);
        if (grad_of(module->bias).data) ESP_OP(s->dev, sum_rows, module->bias->grad, part);

        esp_lora lora = lora_of(s, layer, p);
        if (!lora.a) continue;
        esp_mat dlow = low_part(s, s->b.dlow, x.rows, p);
        ESP_OP(s->dev, linear_backward, dlow, &(esp_term){part, &lora.b->weight}, 1, ESP_NO_MAT);
        terms[count++] = (esp_term){dlow, &lora.a->weight};
        if (!lora.a->grad.data) continue;
        ESP_OP(s->dev, outer, lora.b->grad, part, low_part(s, s->b.layers[layer].low, x.rows, p),
               1);
        ESP_OP(s->dev, outer, lora.a->grad, dlow, x, lora.a->scale);
    }
    if (dx.data) ESP_OP(s->dev, linear_backward, dx, terms, count, ESP_NO_MAT);
}

/* The columns of a matrix that holds q, k and v side by side. */
static esp_mat q_of(const esp_config *c, esp_mat m) { return esp_mat_cols(m, 0, esp_q_dim(c)); }
static esp_mat k_of(const esp_config *c, esp_mat m) {
    return esp_mat_cols(m, esp_q_dim(c), esp_kv_dim(c));
}
static esp_mat v_of(const esp_config *c, esp_mat m) {
    return esp_mat_cols(m, esp_q_dim(c) + esp_kv_dim(c), esp_kv_dim(c));
}
static esp_mat qk_of(const esp_config *c, esp_mat m) {
    return esp_mat_cols(m, 0, esp_q_dim(c) + esp_kv_dim(c));
}

static esp_mat gate_of(const esp_config *c, esp_mat m) { return esp_mat_cols(m, 0, c->mlp_dim); }
static esp_mat up_of(const esp_config *c, esp_mat m) {
    return m.cols > c->mlp_dim ? esp_mat_cols(m, c->mlp_dim, c->mlp_dim) : ESP_NO_MAT;
}

static esp_attention plan_of(const esp_workspace *s, int64_t layer) {
    return (esp_attention){s->in.segments, s->in.segment_count, s->in.slots,
                           s->config->windows[layer], 1 / sqrtf((float)s->config->head_dim)};
}

static esp_kv kv_of(const esp_workspace *s, int64_t layer) {
    void *data =
        s->cache ? s->cache + layer * layer_kv_bytes(s->policy.model, s->in.pages) : s->b.kv;
    return (esp_kv){data, s->in.pages, s->config->kv_heads, s->config->head_dim};
}

static void attend(const esp_workspace *s, int64_t i) {
    const esp_config *c = s->config;
    const esp_layer *layer = &s->policy.model->layers[i];
    const activations *a = &s->b.layers[i];
    esp_mat normed = normalise(s, s->b.normed, a->x, &layer->attention_norm);
    if (c->qk_norm) {
        project(s, i, ESP_Q, ESP_K, a->raw_qk, normed, ESP_NO_MAT);
        project(s, i, ESP_V, ESP_V, v_of(c, a->qkv), normed, ESP_NO_MAT);
        normalise(s, q_of(c, a->qkv), q_of(c, a->raw_qk), &layer->q_norm);
        normalise(s, k_of(c, a->qkv), k_of(c, a->raw_qk), &layer->k_norm);
    } else {
        project(s, i, ESP_Q, ESP_V, a->qkv, normed, ESP_NO_MAT);
    }
    if (c->frequencies) ESP_OP(s->dev, rotate, qk_of(c, a->qkv), s->b.angles, false);
    esp_attention plan = plan_of(s, i);
    ESP_OP(s->dev, store_kv, kv_of(s, i), k_of(c, a->qkv), v_of(c, a->qkv), s->in.slots);
    ESP_OP(s->dev, attention, a->attended, a->lse, q_of(c, a->qkv), kv_of(s, i), &plan);
}

/* Adds to dx, given dattended. */
static void attend_backward(const esp_workspace *s, int64_t i) {
    const esp_config *c = s->config;
    const esp_layer *layer = &s->policy.model->layers[i];
    const activations *a = &s->b.layers[i];
    const buffers *b = &s->b;
    esp_attention plan = plan_of(s, i);
    ESP_OP(s->dev, attention_backward, b->dqkv, b->dattended, a->attended, a->lse, a->qkv,
           kv_of(s, i), &plan);
    if (c->frequencies) ESP_OP(s->dev, rotate, qk_of(c, b->dqkv), b->angles, true);
    if (c->qk_norm) {
        esp_mat dq = q_of(c, b->dqkv), dk = k_of(c, b->dqkv);
        normalise_backward(s, dq, dq, q_of(c, a->raw_qk), &layer->q_norm, ESP_NO_MAT);
        normalise_backward(s, dk, dk, k_of(c, a->raw_qk), &layer->k_norm, ESP_NO_MAT);
    }
    bool goes_on = i > 0 || s->policy.model->params.trainable;
    esp_mat normed = normalise(s, b->normed, a->x, &layer->attention_norm);
    project_backward(s, i, ESP_Q, ESP_V, goes_on ? b->dnormed : ESP_NO_MAT, b->dqkv, normed);
    if (goes_on) normalise_backward(s, b->dx, b->dnormed, a->x, &layer->attention_norm, b->dx);
}

static esp_mat activate(const esp_workspace *s, esp_mat gate_up) {
    esp_mat active = top(s->b.active, gate_up.rows);
    ESP_OP(s->dev, activate, active, gate_of(s->config, gate_up), up_of(s->config, gate_up),
           s->config->activation);
    return active;
}

/* The rest of a layer, which treats each row alone: y from x and what it attended to. */
static void mix(const esp_workspace *s, int64_t i, esp_mat y, esp_mat x, esp_mat attended) {
    const activations *a = &s->b.layers[i];
    esp_mat middle = top(a->middle, x.rows), gate_up = top(a->gate_up, x.rows);
    project(s, i, ESP_O, ESP_O, middle, attended, x);
    esp_mat normed = normalise(s, s->b.normed, middle, &s->policy.model->layers[i].mlp_norm);
    project(s, i, ESP_GATE, ESP_UP, gate_up, normed, ESP_NO_MAT);
    project(s, i, ESP_DOWN, ESP_DOWN, y, activate(s, gate_up), middle);
}

/* Turns dx from y's gradient into x's, and sets dattended. */
static void mix_backward(const esp_workspace *s, int64_t i, esp_mat dx, esp_mat dattended,
                         esp_mat attended) {
    const esp_module *norm = &s->policy.model->layers[i].mlp_norm;
    const activations *a = &s->b.layers[i];
    esp_mat middle = top(a->middle, dx.rows), gate_up = top(a->gate_up, dx.rows);
    esp_mat dactive = top(s->b.dactive, dx.rows), dnormed = top(s->b.dnormed, dx.rows);
    project_backward(s, i, ESP_DOWN, ESP_DOWN, dactive, dx, activate(s, gate_up));
    ESP_OP(s->dev, activate_backward, gate_of(s->config, gate_up), up_of(s->config, gate_up),
           dactive, s->config->activation);
    project_backward(s, i, ESP_GATE, ESP_UP, dnormed, gate_up,
                     normalise(s, s->b.normed, middle, norm));
    normalise_backward(s, dx, dnormed, middle, norm, dx);
    project_backward(s, i, ESP_O, ESP_O, dattended, dx, attended);
}

static esp_status embed(const esp_workspace *s, esp_error *err) {
    esp_model *model = s->policy.model;
    esp_mat x = s->b.layers[0].x, angles;
    ESP_OP(s->dev, embed, x, &model->tokens.weight->weight, s->in.tokens, s->config->embed_scale,
           false);
    int32_t deepest = 0;
    for (int64_t r = 0; r < s->in.rows; r++) deepest = ESP_MAX(deepest, s->in.depths[r]);
    assert(deepest < s->config->max_positions);
    if (model->positions.weight) {
        ESP_OP(s->dev, embed, x, &model->positions.weight->weight, s->in.depths, 1, true);
        return ESP_OK;
    }
    ESP_TRY(esp_model_angles(model, deepest + 1, &angles, err));
    ESP_OP(s->dev, gather, s->b.angles, angles, s->in.depths);
    return ESP_OK;
}

esp_status esp_forward(esp_workspace *s, esp_policy policy, esp_pass_kind kind,
                       const esp_input *input, void *cache, esp_mat *hidden, esp_error *err) {
    assert(input->rows > 0 && input->output_count <= input->rows);
    assert((kind == ESP_PASS_CACHED) == (cache != NULL));
    const int64_t last = policy.model->config.layers - 1;
    s->can_backward = false;
    ESP_RESERVE(s->arena, s->layers, (size_t)last + 1);
    ESP_TRY(esp_block_reserve(s->block, esp_pass_bytes(policy, kind, input), err));
    s->policy = policy;
    s->config = &policy.model->config;
    s->in = *input;
    s->cache = cache;
    s->b = (buffers){s->layers.items};
    const buffers *b = &s->b;
    carve(s->block->data, policy, kind, input, &s->b);

    ESP_TRY(embed(s, err));
    for (int64_t i = 0; i < last; i++) {
        attend(s, i);
        mix(s, i, b->layers[i + 1].x, b->layers[i].x, b->layers[i].attended);
    }
    attend(s, last);
    ESP_OP(s->dev, gather, b->last, b->layers[last].x, input->outputs);
    ESP_OP(s->dev, gather, b->last_attended, b->layers[last].attended, input->outputs);
    mix(s, last, b->last, b->last, b->last_attended);
    *hidden = normalise(s, b->hidden, b->last, &policy.model->final_norm);
    s->can_backward = kind == ESP_PASS_LEARN;
    return esp_device_check(s->dev, err);
}

esp_mat esp_hidden_grad(const esp_workspace *space) { return space->b.dhidden; }

static void spread(const esp_workspace *s, esp_mat all, esp_mat outputs) {
    ESP_OP(s->dev, zero, all);
    ESP_OP(s->dev, scatter_add, all, outputs, s->in.outputs, 1);
}

esp_status esp_backward(esp_workspace *s, esp_error *err) {
    assert(s->can_backward);
    s->can_backward = false;
    const esp_model *model = s->policy.model;
    const buffers *b = &s->b;
    const int64_t last = s->config->layers - 1;
    normalise_backward(s, b->dlast, b->dhidden, b->last, &model->final_norm, ESP_NO_MAT);
    mix_backward(s, last, b->dlast, b->dlast_attended, b->last_attended);
    spread(s, b->dx, b->dlast);
    spread(s, b->dattended, b->dlast_attended);
    attend_backward(s, last);
    for (int64_t i = last; i-- > 0;) {
        mix_backward(s, i, b->dx, b->dattended, b->layers[i].attended);
        attend_backward(s, i);
    }
    if (model->params.trainable) {
        ESP_OP(s->dev, scatter_add, model->tokens.weight->grad, b->dx, s->in.tokens,
               s->config->embed_scale);
        if (model->positions.weight)
            ESP_OP(s->dev, scatter_add, model->positions.weight->grad, b->dx, s->in.depths, 1);
    }
    return esp_device_check(s->dev, err);
}
