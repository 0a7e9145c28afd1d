#include "train/priority.h"

#include <math.h>

esp_status esp_priorities_new(esp_arena *arena, size_t slots, double alpha, esp_priorities *out,
                              esp_error *err) {
    *out = (esp_priorities){1, alpha, .largest = 1};
    while (out->leaves < slots) out->leaves *= 2;
    ESP_ALLOC(arena, out->sums, 2 * out->leaves);
    ESP_ALLOC(arena, out->least, 2 * out->leaves);
    return ESP_OK;
}

/* Each ancestor is made anew from its children, since adding differences drifts. */
void esp_priority_set(esp_priorities *p, size_t slot, double priority) {
    size_t at = p->leaves + slot;
    p->sums[at] = p->least[at] = priority;
    p->largest = fmax(p->largest, priority);
    while (at /= 2) {
        const double left = p->least[2 * at], right = p->least[2 * at + 1];
        p->sums[at] = p->sums[2 * at] + p->sums[2 * at + 1];
        p->least[at] = left > 0 && right > 0 ? fmin(left, right) : left + right;
    }
}

void esp_priority_update(esp_priorities *p, size_t slot, double error) {
    esp_priority_set(p, slot, pow(fabs(error) + 0.01, p->alpha));
}

size_t esp_priority_find(const esp_priorities *p, double point) {
    size_t at = 1;
    while (at < p->leaves) {
        const double left = p->sums[2 * at];
        const bool right = point >= left && p->sums[2 * at + 1] > 0;
        if (right) point -= left;
        at = 2 * at + right;
    }
    return at - p->leaves;
}

size_t esp_priority_draw(const esp_priorities *p, size_t index, size_t count, esp_rng *rng) {
    return esp_priority_find(p,
                             p->sums[1] * ((double)index + esp_rng_uniform(rng)) / (double)count);
}

double esp_priority_weight(const esp_priorities *p, size_t slot, double beta) {
    return pow(esp_priority(p, slot) / p->least[1], -beta);
}
