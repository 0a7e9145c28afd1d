#include "compute/compound.h"

#define DOES_AT_ONCE(dev, op, ...) ((dev)->ops->op && ESP_OP(dev, op, __VA_ARGS__))

void esp_fan(esp_device *dev, esp_mat x, const esp_strip *strips, int count, esp_mat base) {
    if (DOES_AT_ONCE(dev, fan, x, strips, count, base)) return;
    for (const esp_strip *s = strips; s < strips + count; s++) {
        const esp_term terms[] = {{x, s->w}, {s->low, s->b}};
        if (s->a) ESP_OP(dev, linear, s->low, &(esp_term){x, s->a}, 1, ESP_NO_MAT, ESP_NO_MAT);
        if (s->y.data) ESP_OP(dev, linear, s->y, terms, s->a ? 2 : 1, base, s->bias);
    }
}

typedef struct {
    int64_t first[3], cols[3]; /* of q, k and v */
} thirds;

static thirds thirds_of(esp_mat qkv, esp_kv kv) {
    const int64_t k = kv.heads * kv.head_dim, q = qkv.cols - 2 * k;
    return (thirds){{0, q, q + k}, {q, k, k}};
}

static esp_mat third(esp_mat m, const thirds *t, int i) {
    return esp_mat_cols(m, t->first[i], t->cols[i]);
}

void esp_ready_heads(esp_device *dev, esp_mat qkv, const esp_heads *h, const int32_t *slots) {
    if (DOES_AT_ONCE(dev, ready_heads, qkv, h, slots)) return;
    const thirds t = thirds_of(qkv, h->kv);
    for (int i = 0; i < 2 && h->raw.data; i++)
        ESP_OP(dev, norm, third(qkv, &t, i), third(h->raw, &t, i), &h->norms[i]);
    if (h->angles.data) ESP_OP(dev, rotate, esp_mat_cols(qkv, 0, t.first[2]), h->angles, false);
    ESP_OP(dev, store_kv, h->kv, third(qkv, &t, 1), third(qkv, &t, 2), slots);
}

void esp_ready_heads_backward(esp_device *dev, esp_mat dqkv, const esp_heads *h) {
    if (DOES_AT_ONCE(dev, ready_heads_backward, dqkv, h)) return;
    const thirds t = thirds_of(dqkv, h->kv);
    if (h->angles.data) ESP_OP(dev, rotate, esp_mat_cols(dqkv, 0, t.first[2]), h->angles, true);
    for (int i = 0; i < 2 && h->raw.data; i++) {
        const esp_mat own = third(dqkv, &t, i);
        ESP_OP(dev, norm_backward, own, h->dgains[i], ESP_NO_MAT, own, third(h->raw, &t, i),
               &h->norms[i], ESP_NO_MAT);
    }
}
