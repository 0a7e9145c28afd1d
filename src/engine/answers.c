#include "engine/answers.h"

#include "base/top.h"

esp_status esp_readers_add(esp_readers *l, esp_arena *arena, esp_ticket *t, int32_t row,
                           double uniform, esp_error *err) {
    const esp_request *r = &t->request;
    if (!l->output_after[row]) {
        ESP_PUSH(arena, l->outputs, row);
        l->output_after[row] = (int32_t)l->outputs.len;
    }
    ESP_PUSH(arena, l->tickets, t);
    ESP_PUSH(arena, l->draws,
             (esp_draw){l->output_after[row] - 1, (float)r->temperature, (float)r->top_p,
                        (int32_t)r->top_k, uniform});
    return ESP_OK;
}

static const esp_model *model_of(const esp_readers *l) {
    return l->tickets.items[0]->request.policy.model;
}

esp_status esp_readers_draw(const esp_readers *l, esp_arena *arena, esp_mat hidden,
                            int32_t **tokens, float **logp, esp_error *err) {
    const esp_model *model = model_of(l);
    ESP_ALLOC(arena, *tokens, l->tickets.len);
    ESP_ALLOC(arena, *logp, l->tickets.len);
    ESP_OP(model->params.dev, sample, *tokens, *logp, hidden, &model->head.weight->weight,
           l->draws.items, (int64_t)l->draws.len);
    return esp_device_check(model->params.dev, err);
}

static esp_status appraise(const esp_readers *l, esp_arena *arena, const esp_head *head,
                           esp_mat hidden, esp_error *err) {
    float *values;
    ESP_ALLOC(arena, values, l->outputs.len);
    ESP_TRY(esp_head_forward(head, hidden, values, err));
    for (size_t i = 0; i < l->tickets.len; i++) {
        esp_reply *reply = &l->tickets.items[i]->reply;
        const float value = reply->logp[reply->len++] = values[l->draws.items[i].row];
        if (!isfinite(value))
            return esp_fail(err, ESP_ERR_NUMERIC,
                            "the critic's values are not finite; its weights are damaged or have "
                            "diverged, so use an earlier checkpoint or a lower --critic.lr");
    }
    return ESP_OK;
}

/* The operation takes its targets sorted by row. */
static esp_status score(const esp_readers *l, esp_arena *arena, esp_mat hidden, esp_error *err) {
    const esp_model *model = model_of(l);
    int32_t *first, *tokens, *places;
    float *logp;
    double *lse;
    ESP_ALLOC(arena, first, l->outputs.len + 2);
    ESP_ALLOC(arena, tokens, l->tickets.len);
    ESP_ALLOC(arena, places, l->tickets.len);
    ESP_ALLOC(arena, logp, l->tickets.len);
    ESP_ALLOC(arena, lse, l->outputs.len);
    for (size_t i = 0; i < l->tickets.len; i++) first[l->draws.items[i].row + 2]++;
    for (size_t row = 2; row <= l->outputs.len; row++) first[row] += first[row - 1];
    for (size_t i = 0, nth = 0; i < l->tickets.len; i++) {
        nth = i && l->tickets.items[i] == l->tickets.items[i - 1] ? nth + 1 : 0;
        places[i] = first[l->draws.items[i].row + 1]++;
        tokens[places[i]] = l->tickets.items[i]->request.given[nth];
    }
    ESP_OP(model->params.dev, logprobs, logp, lse, hidden, &model->head.weight->weight,
           &(esp_targets){first, tokens, 1});
    ESP_TRY(esp_device_check(model->params.dev, err));
    for (size_t i = 0; i < l->tickets.len; i++) {
        esp_reply *reply = &l->tickets.items[i]->reply;
        if (isnan(reply->logp[reply->len++] = logp[places[i]])) return esp_bad_logits(err);
    }
    return ESP_OK;
}

static esp_status rank(const esp_readers *l, esp_mat hidden, esp_tape *tape, esp_error *err) {
    for (size_t begin = 0; begin < l->outputs.len; begin += ESP_RANKED_ROWS) {
        const int64_t count = (int64_t)ESP_MIN(l->outputs.len - begin, ESP_RANKED_ROWS);
        esp_tape_begin(tape, false);
        const esp_var rows = {esp_mat_rows(hidden, (int64_t)begin, count)};
        const esp_view all =
            esp_tape_view(tape, esp_tape_linear(tape, rows, model_of(l)->head.weight, NULL));
        ESP_TRY(esp_tape_check(tape, err));
        for (size_t i = 0; i < l->tickets.len; i++) {
            esp_ticket *t = l->tickets.items[i];
            const int64_t row = l->draws.items[i].row - (int64_t)begin;
            if (row < 0 || row >= count) continue;
            const float *logits = all.value + row * all.cols;
            const double lse = esp_log_sum_exp(logits, (size_t)all.cols);
            if (!isfinite(lse)) return esp_bad_logits(err);
            t->reply.len =
                esp_top(t->reply.ids, (size_t)t->request.max_new_tokens, logits, (size_t)all.cols);
            for (size_t k = 0; k < t->reply.len; k++)
                t->reply.logp[k] = (float)(logits[t->reply.ids[k]] - lse);
        }
    }
    return ESP_OK;
}

static esp_status copy_states(const esp_readers *l, esp_mat hidden, esp_error *err) {
    esp_device *dev = model_of(l)->params.dev;
    for (size_t i = 0; i < l->tickets.len; i++)
        ESP_OP(dev, download, l->tickets.items[i]->reply.state,
               esp_mat_rows(hidden, l->draws.items[i].row, 1));
    return esp_device_check(dev, err);
}

esp_status esp_readers_answer(const esp_readers *l, esp_arena *arena, esp_mat hidden,
                              esp_tape *tape, esp_error *err) {
    const esp_request *r = &l->tickets.items[0]->request;
    for (size_t i = 0; i < l->tickets.len; i++) l->tickets.items[i]->done = true;
    if (r->policy.head) return appraise(l, arena, r->policy.head, hidden, err);
    if (r->ask == ESP_ASK_SCORES) return score(l, arena, hidden, err);
    return r->ask == ESP_ASK_BEST ? rank(l, hidden, tape, err) : copy_states(l, hidden, err);
}
