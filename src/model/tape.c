#include "model/tape.h"

#include <assert.h>

enum { LEAST_BLOCK = 1 << 18 };

typedef struct entry entry;
typedef void backward_fn(esp_tape *t, const entry *e);

/* An operation's result and what its backward pass needs. */
struct entry {
    backward_fn *backward;
    esp_var out, x, y;
    const esp_param *weight, *bias;
    const int32_t *ids, *owners;
    float *host;
    float scale;
    esp_activation f;
    esp_norm norm;
    const entry *before;
};

struct esp_tape {
    esp_arena *arena, *scratch;
    esp_device *dev;
    ESP_VEC(esp_block *) blocks;
    size_t block, used; /* where the next matrix goes */
    esp_ids identity;   /* 0, 1, 2 and so on */
    const entry *last;
    bool learns, failed;
};

static const esp_var nothing;

esp_status esp_tape_new(esp_arena *arena, esp_device *dev, esp_tape **out, esp_error *err) {
    ESP_ALLOC(arena, *out, 1);
    (*out)->dev = dev;
    ESP_TRY(esp_arena_child(arena, &(*out)->arena, err));
    return esp_arena_child(arena, &(*out)->scratch, err);
}

void esp_tape_begin(esp_tape *t, bool learns) {
    esp_arena_clear(t->scratch);
    t->block = t->used = 0;
    t->last = NULL;
    t->learns = learns;
    t->failed = false;
}

void esp_tape_learn(esp_tape *t, bool learns) { t->learns = learns; }

esp_status esp_tape_check(esp_tape *t, esp_error *err) {
    ESP_TRY(esp_device_check(t->dev, err));
    return t->failed ? esp_no_memory(err) : ESP_OK;
}

/* The device is told too, for callers that can only check that. */
static void *give_up(esp_tape *t) {
    t->failed = t->dev->out_of_memory = true;
    return NULL;
}

void *esp_tape_alloc(esp_tape *t, size_t count, size_t size) {
    void *memory = t->failed ? NULL : esp_arena_alloc(t->scratch, count, size);
    return memory ? memory : give_up(t);
}

static const int32_t *keep_ids(esp_tape *t, const int32_t *ids, int64_t count) {
    int32_t *copy = esp_tape_alloc(t, (size_t)count, sizeof *copy);
    return copy && count ? memcpy(copy, ids, (size_t)count * sizeof *copy) : copy;
}

/* Blocks double in size, so there are few, and never move. */
static esp_status find_room(esp_tape *t, size_t bytes, int64_t rows, esp_error *err) {
    while ((int64_t)t->identity.len < rows)
        ESP_PUSH(t->arena, t->identity, (int32_t)t->identity.len);
    for (; t->block < t->blocks.len; t->block++, t->used = 0)
        if (t->used + bytes <= t->blocks.items[t->block]->bytes) return ESP_OK;
    const size_t usual = t->block ? 2 * t->blocks.items[t->block - 1]->bytes : LEAST_BLOCK;
    esp_block *block;
    ESP_TRY(esp_block_new(t->arena, t->dev, ESP_MAX(bytes, usual), true, &block, err));
    ESP_PUSH(t->arena, t->blocks, block);
    return ESP_OK;
}

static void *take(esp_tape *t, size_t bytes, int64_t rows) {
    esp_error unused;
    if (t->failed || find_room(t, bytes, rows, &unused)) return give_up(t);
    esp_carver carver = {t->blocks.items[t->block]->data, t->used};
    void *memory = esp_carve_bytes(&carver, bytes);
    t->used = carver.used;
    return memory;
}

static esp_mat new_matrix(esp_tape *t, int64_t rows, int64_t cols) {
    return esp_matrix(take(t, (size_t)(rows * cols) * sizeof(float), rows), rows, cols);
}

/* Gives the entry its result, and notes it if a gradient is `wanted`. False if memory ran out. */
static bool note(esp_tape *t, entry *e, int64_t rows, int64_t cols, bool wanted) {
    e->out.value = new_matrix(t, rows, cols);
    if (!wanted || !t->learns) return !t->failed;
    e->out.grad = new_matrix(t, rows, cols);
    entry *kept = esp_tape_alloc(t, 1, sizeof *kept);
    if (!kept) return false;
    ESP_OP(t->dev, zero, e->out.grad);
    *kept = *e;
    kept->before = t->last;
    t->last = kept;
    return true;
}

/* y += scale x, if there is a y */
static void accumulate(esp_tape *t, esp_mat y, esp_mat x, float scale) {
    if (y.data) ESP_OP(t->dev, scatter_add, y, x, t->identity.items, scale);
}

static esp_weight as_weight(esp_tape *t, esp_mat x, float scale) {
    const esp_weight w = {take(t, t->dev->ops->weight_bytes(x.rows, x.cols, ESP_F32), 0), x.rows,
                          x.cols, ESP_F32};
    if (w.data) ESP_OP(t->dev, pack, &w, x, false, scale);
    return w;
}

esp_var esp_var_rows(esp_var x, int64_t first, int64_t count) {
    if (x.value.data) x.value = esp_mat_rows(x.value, first, count);
    if (x.grad.data) x.grad = esp_mat_rows(x.grad, first, count);
    return x;
}

esp_var esp_var_cols(esp_var x, int64_t first, int64_t count) {
    if (x.value.data) x.value = esp_mat_cols(x.value, first, count);
    if (x.grad.data) x.grad = esp_mat_cols(x.grad, first, count);
    return x;
}

esp_var esp_tape_input(esp_tape *t, const float *values, int64_t rows, int64_t cols) {
    entry e = {0};
    if (!note(t, &e, rows, cols, false)) return nothing;
    ESP_OP(t->dev, upload, e.out.value, esp_matrix((float *)values, rows, cols), false);
    return e.out;
}

static void lookup_backward(esp_tape *t, const entry *e) {
    ESP_OP(t->dev, gather, e->x.value, e->out.grad, e->owners);
    ESP_OP(t->dev, scatter_add, e->weight->grad, e->x.value, e->ids, 1);
}

esp_var esp_tape_lookup(esp_tape *t, const esp_param *table, const int32_t *ids,
                        const int32_t *owners, int64_t count, int64_t rows) {
    entry e = {lookup_backward, .x = {new_matrix(t, count, table->cols)}, .weight = table,
               .ids = keep_ids(t, ids, count), .owners = keep_ids(t, owners, count)};
    if (!note(t, &e, rows, table->cols, table->grad.data && count)) return nothing;
    ESP_OP(t->dev, zero, e.out.value);
    if (!count) return e.out;
    if (table->value.data) /* whose rows lie together, unlike the packed weight's */
        ESP_OP(t->dev, gather, e.x.value, table->value, ids);
    else
        ESP_OP(t->dev, embed, e.x.value, &table->weight, ids, 1, false);
    ESP_OP(t->dev, scatter_add, e.out.value, e.x.value, owners, 1);
    return e.out;
}

static void linear_backward(esp_tape *t, const entry *e) {
    const esp_term term = {e->out.grad, &e->weight->weight};
    if (e->weight->grad.data) ESP_OP(t->dev, outer, e->weight->grad, e->out.grad, e->x.value, 1);
    if (e->bias && e->bias->grad.data) ESP_OP(t->dev, sum_rows, e->bias->grad, e->out.grad);
    if (e->x.grad.data) ESP_OP(t->dev, linear_backward, e->x.grad, &term, 1, e->x.grad);
}

esp_var esp_tape_linear(esp_tape *t, esp_var x, const esp_param *weight, const esp_param *bias) {
    entry e = {linear_backward, .x = x, .weight = weight, .bias = bias};
    if (!note(t, &e, x.value.rows, weight->rows, x.grad.data || weight->grad.data)) return nothing;
    assert(x.value.cols == weight->cols);
    const esp_term term = {x.value, &weight->weight};
    ESP_OP(t->dev, linear, e.out.value, &term, 1, ESP_NO_MAT, bias ? bias->value : ESP_NO_MAT);
    return e.out;
}

/* Nothing reads the result any more, so it makes way for a copy of x to overwrite. */
static void activate_backward(esp_tape *t, const entry *e) {
    const esp_mat up =
        e->y.value.data ? new_matrix(t, e->y.value.rows, e->y.value.cols) : ESP_NO_MAT;
    if (t->failed) return;
    if (up.data) ESP_OP(t->dev, gather, up, e->y.value, NULL);
    ESP_OP(t->dev, gather, e->out.value, e->x.value, NULL);
    ESP_OP(t->dev, activate_backward, e->out.value, up, e->out.grad, e->f);
    accumulate(t, e->x.grad, e->out.value, 1);
    accumulate(t, e->y.grad, up, 1);
}

esp_var esp_tape_gate(esp_tape *t, esp_var x, esp_activation f, esp_var y) {
    entry e = {activate_backward, .x = x, .y = y, .f = f};
    if (!note(t, &e, x.value.rows, x.value.cols, x.grad.data || y.grad.data)) return nothing;
    ESP_OP(t->dev, activate, e.out.value, x.value, y.value, f);
    return e.out;
}

esp_var esp_tape_activate(esp_tape *t, esp_var x, esp_activation f) {
    return esp_tape_gate(t, x, f, nothing);
}

static void normalise_backward(esp_tape *t, const entry *e) {
    ESP_OP(t->dev, norm_backward, e->x.grad, ESP_NO_MAT, ESP_NO_MAT, e->out.grad, e->x.value,
           &e->norm, e->x.grad);
}

esp_var esp_tape_normalise(esp_tape *t, esp_var x, bool centered, float epsilon) {
    entry e = {normalise_backward, .x = x,
               .norm = {new_matrix(t, 1, x.value.cols), .gain_offset = 1, .epsilon = epsilon,
                        .centered = centered}};
    if (!note(t, &e, x.value.rows, x.value.cols, x.grad.data)) return nothing;
    ESP_OP(t->dev, zero, e.norm.gain);
    ESP_OP(t->dev, norm, e.out.value, x.value, &e.norm);
    return e.out;
}

static void add_backward(esp_tape *t, const entry *e) {
    accumulate(t, e->x.grad, e->out.grad, e->scale);
    accumulate(t, e->y.grad, e->out.grad, e->scale);
}

esp_var esp_tape_add(esp_tape *t, esp_var x, esp_var y) {
    entry e = {add_backward, .x = x, .y = y, .scale = 1};
    if (!note(t, &e, x.value.rows, x.value.cols, x.grad.data || y.grad.data)) return nothing;
    assert(x.value.rows == y.value.rows && x.value.cols == y.value.cols);
    ESP_OP(t->dev, gather, e.out.value, x.value, NULL);
    accumulate(t, e.out.value, y.value, 1);
    return e.out;
}

esp_var esp_tape_throttle(esp_tape *t, esp_var x, float share) {
    entry e = {add_backward, .x = x, .scale = share};
    if (!note(t, &e, x.value.rows, x.value.cols, x.grad.data)) return nothing;
    ESP_OP(t->dev, gather, e.out.value, x.value, NULL);
    return e.out;
}

static void product_backward(esp_tape *t, const entry *e) {
    if (e->y.grad.data) ESP_OP(t->dev, outer, e->y.grad, e->out.grad, e->x.value, e->scale);
    if (!e->x.grad.data) return;
    const esp_weight y = as_weight(t, e->y.value, e->scale);
    if (y.data)
        ESP_OP(t->dev, linear_backward, e->x.grad, &(esp_term){e->out.grad, &y}, 1, e->x.grad);
}

esp_var esp_tape_product(esp_tape *t, esp_var x, esp_var y, float scale) {
    entry e = {product_backward, .x = x, .y = y, .scale = scale};
    const esp_weight w = as_weight(t, y.value, scale);
    if (!note(t, &e, x.value.rows, y.value.rows, x.grad.data || y.grad.data)) return nothing;
    assert(x.value.cols == y.value.cols);
    ESP_OP(t->dev, linear, e.out.value, &(esp_term){x.value, &w}, 1, ESP_NO_MAT, ESP_NO_MAT);
    return e.out;
}

/* dx += scale x (dG^T + dG) */
static void gram_backward(esp_tape *t, const entry *e) {
    const esp_weight w = as_weight(t, e->out.grad, e->scale);
    const esp_term term = {e->x.value, &w};
    if (!w.data) return;
    ESP_OP(t->dev, linear, e->x.grad, &term, 1, e->x.grad, ESP_NO_MAT);
    ESP_OP(t->dev, linear_backward, e->x.grad, &term, 1, e->x.grad);
}

esp_var esp_tape_gram(esp_tape *t, esp_var x, float scale) {
    entry e = {gram_backward, .x = x, .scale = scale};
    if (!note(t, &e, x.value.cols, x.value.cols, x.grad.data)) return nothing;
    ESP_OP(t->dev, zero, e.out.value);
    ESP_OP(t->dev, outer, e.out.value, x.value, x.value, scale);
    return e.out;
}

/* Copies `part` to `place`, a view of a newer matrix. */
static void put(esp_tape *t, esp_var place, esp_var part) {
    ESP_OP(t->dev, gather, place.value, part.value, NULL);
    entry *e = part.grad.data ? esp_tape_alloc(t, 1, sizeof *e) : NULL;
    if (!e) return;
    *e = (entry){add_backward, place, part, .scale = 1, .before = t->last};
    t->last = e;
}

esp_var esp_tape_join(esp_tape *t, esp_var left, esp_var right) {
    const int64_t split = left.value.cols;
    entry e = {0};
    if (!note(t, &e, left.value.rows, split + right.value.cols, left.grad.data || right.grad.data))
        return nothing;
    assert(left.value.rows == right.value.rows);
    put(t, esp_var_cols(e.out, 0, split), left);
    put(t, esp_var_cols(e.out, split, right.value.cols), right);
    return e.out;
}

esp_var esp_tape_stack(esp_tape *t, const esp_var *parts, size_t count) {
    int64_t rows = 0;
    bool wanted = false;
    for (size_t i = 0; i < count; i++) {
        rows += parts[i].value.rows;
        wanted |= parts[i].grad.data != NULL;
    }
    entry e = {0};
    if (!note(t, &e, rows, parts->value.cols, wanted)) return nothing;
    rows = 0;
    for (size_t i = 0; i < count; rows += parts[i++].value.rows)
        put(t, esp_var_rows(e.out, rows, parts[i].value.rows), parts[i]);
    return e.out;
}

static void pick_backward(esp_tape *t, const entry *e) {
    ESP_OP(t->dev, scatter_add, e->x.grad, e->out.grad, e->ids, 1);
}

esp_var esp_tape_pick(esp_tape *t, esp_var x, const int32_t *rows, int64_t count) {
    entry e = {pick_backward, .x = x, .ids = keep_ids(t, rows, count)};
    if (!note(t, &e, count, x.value.cols, x.grad.data)) return nothing;
    ESP_OP(t->dev, gather, e.out.value, x.value, rows);
    return e.out;
}

static void view_backward(esp_tape *t, const entry *e) {
    const esp_mat grad = new_matrix(t, e->x.grad.rows, e->x.grad.cols);
    if (!grad.data) return;
    ESP_OP(t->dev, upload, grad, esp_matrix(e->host, grad.rows, grad.cols), false);
    accumulate(t, e->x.grad, grad, 1);
}

esp_view esp_tape_view(esp_tape *t, esp_var x) {
    const size_t count = (size_t)(x.value.rows * x.value.cols);
    const esp_view view = {esp_tape_alloc(t, count, sizeof(float)),
                           t->learns ? esp_tape_alloc(t, count, sizeof(float)) : NULL, x.value.rows,
                           x.value.cols};
    entry *e = x.grad.data ? esp_tape_alloc(t, 1, sizeof *e) : NULL;
    if (t->failed) return (esp_view){0};
    ESP_OP(t->dev, download, view.value, x.value);
    if (!e) return view;
    *e = (entry){view_backward, .x = x, .host = view.grad, .before = t->last};
    t->last = e;
    return view;
}

void esp_tape_backward(esp_tape *t) {
    for (const entry *e = t->last; e && !t->failed; e = e->before)
        if (e->backward) e->backward(t, e);
    t->last = NULL;
}
