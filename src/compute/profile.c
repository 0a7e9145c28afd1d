#include "compute/profile.h"

#include "base/monitor.h"

#include <assert.h>

enum { LOW_RANK = 64 };

static const esp_ops *begin(esp_profile *p) {
    if (!p->depth++) {
        p->flop = 0;
        p->began = esp_now();
    }
    return p->inner;
}

static void end(esp_device *dev, const char *name, double multiply_adds) {
    esp_profile *p = dev->profile;
    p->flop += 2 * multiply_adds;
    if (--p->depth) return;
    if (p->waits && p->inner->wait) p->inner->wait(dev);
    esp_op_tally *t = p->tallies;
    while (t < p->tallies + p->count && strcmp(t->name, name) != 0) t++;
    if (t == p->tallies + p->count) {
        assert(p->count < ESP_COUNT(p->tallies));
        p->tallies[p->count++] = (esp_op_tally){name};
    }
    *t = (esp_op_tally){name, t->calls + 1, t->seconds + esp_now() - p->began, t->flop + p->flop};
}

static double product(esp_mat y, const esp_term *terms, int count) {
    double sum = 0;
    for (int i = 0; i < count; i++) sum += (double)(y.rows * y.cols * terms[i].x.cols);
    return sum;
}

/* One multiply-add for each value of each query and each key that it sees. */
static double pairs(esp_mat y, const esp_attention *plan) {
    double sum = 0;
    for (const esp_segment *s = plan->segments; s < plan->segments + plan->segment_count; s++)
        for (int64_t keys = s->depth + 1; keys <= s->depth + s->rows; keys++)
            sum += (double)(plan->window ? ESP_MIN(keys, plan->window) : keys);
    return sum * (double)y.cols;
}

static double fanned(esp_mat x, const esp_strip *strips, int count) {
    int64_t sum = 0;
    for (const esp_strip *s = strips; s < strips + count; s++) {
        const int64_t rank = s->a ? s->a->rows : 0;
        sum += x.cols * rank + (s->y.data ? s->y.cols * (x.cols + rank) : 0);
    }
    return (double)x.rows * (double)sum;
}

#define SPREAD(...) __VA_ARGS__
#define NAMED(op, name, work, parameters, arguments)                                               \
    static void timed_##op(esp_device *dev, SPREAD parameters) {                                   \
        begin(dev->profile)->op(dev, SPREAD arguments);                                            \
        end(dev, name, work);                                                                      \
    }
#define TIMED(op, work, parameters, arguments) NAMED(op, #op, work, parameters, arguments)
#define COMPOUND(op, work, parameters, arguments)                                                  \
    static bool timed_##op(esp_device *dev, SPREAD parameters) {                                   \
        const bool done = begin(dev->profile)->op(dev, SPREAD arguments);                          \
        end(dev, #op, done ? (work) : 0);                                                          \
        return done;                                                                               \
    }
/* An adapter's products run at another speed than the base's, so they have rows of their own. */
#define RANKED(op, rank, work, parameters, arguments)                                              \
    NAMED(op, (rank) <= LOW_RANK ? #op " (low rank)" : #op, work, parameters, arguments)

/* clang-format off */
TIMED(pack, 0, (const esp_weight *w, esp_mat x, bool transposed, float scale),
      (w, x, transposed, scale))
TIMED(zero, 0, (esp_mat y), (y))
TIMED(gather, 0, (esp_mat y, esp_mat x, const int32_t *rows), (y, x, rows))
TIMED(scatter, 0, (esp_mat y, esp_mat x, const int32_t *rows), (y, x, rows))
TIMED(scatter_add, 0, (esp_mat y, esp_mat x, const int32_t *rows, float scale), (y, x, rows, scale))
TIMED(embed, 0, (esp_mat y, const esp_weight *w, const int32_t *ids, float scale, bool add),
      (y, w, ids, scale, add))
RANKED(linear, y.cols, product(y, terms, count),
       (esp_mat y, const esp_term *terms, int count, esp_mat base, esp_mat bias),
       (y, terms, count, base, bias))
RANKED(linear_backward, dx.cols, product(dx, terms, count),
       (esp_mat dx, const esp_term *terms, int count, esp_mat base), (dx, terms, count, base))
RANKED(outer, ESP_MIN(dw.rows, dw.cols), (double)(dw.rows * dw.cols * x.rows),
       (esp_mat dw, esp_mat dy, esp_mat x, float scale), (dw, dy, x, scale))
TIMED(sum_rows, 0, (esp_mat dbias, esp_mat dy), (dbias, dy))
TIMED(norm, 0, (esp_mat y, esp_mat x, const esp_norm *norm), (y, x, norm))
TIMED(norm_backward, 0,
      (esp_mat dx, esp_mat dgain, esp_mat dbias, esp_mat dy, esp_mat x, const esp_norm *norm,
       esp_mat base),
      (dx, dgain, dbias, dy, x, norm, base))
TIMED(rotate, 0, (esp_mat x, esp_mat angles, bool backward), (x, angles, backward))
TIMED(activate, 0, (esp_mat y, esp_mat x, esp_mat up, esp_activation f), (y, x, up, f))
TIMED(activate_backward, 0, (esp_mat x, esp_mat up, esp_mat dy, esp_activation f), (x, up, dy, f))
TIMED(store_kv, 0, (esp_kv kv, esp_mat k, esp_mat v, const int32_t *slots), (kv, k, v, slots))
TIMED(attention, 2 * pairs(y, plan),
      (esp_mat y, esp_mat lse, esp_mat q, esp_kv kv, const esp_attention *plan),
      (y, lse, q, kv, plan))
TIMED(attention_backward, 5 * pairs(y, plan),
      (esp_mat dqkv, esp_mat dy, esp_mat y, esp_mat lse, esp_mat qkv, esp_kv shape,
       const esp_attention *plan),
      (dqkv, dy, y, lse, qkv, shape, plan))
TIMED(logprobs, 0,
      (float *logp, double *lse, esp_mat h, const esp_weight *w, const esp_targets *targets),
      (logp, lse, h, w, targets))
TIMED(logprobs_backward, 0,
      (esp_mat dh, esp_mat dw, const float *dlogp, const double *lse, esp_mat h,
       const esp_weight *w, const esp_targets *targets),
      (dh, dw, dlogp, lse, h, w, targets))
TIMED(sample, 0,
      (int32_t *tokens, float *logp, esp_mat h, const esp_weight *w, const esp_draw *draws,
       int64_t count),
      (tokens, logp, h, w, draws, count))
TIMED(adamw, 0, (esp_mat p, esp_mat m, esp_mat v, esp_mat g, const esp_adamw_step *step),
      (p, m, v, g, step))
COMPOUND(fan, fanned(x, strips, count),
         (esp_mat x, const esp_strip *strips, int count, esp_mat base), (x, strips, count, base))
COMPOUND(ready_heads, 0, (esp_mat qkv, const esp_heads *heads, const int32_t *slots),
         (qkv, heads, slots))
COMPOUND(ready_heads_backward, 0, (esp_mat dqkv, const esp_heads *heads), (dqkv, heads))
/* clang-format on */

static double timed_sum_squares(esp_device *dev, esp_mat x) {
    double sum = begin(dev->profile)->sum_squares(dev, x);
    end(dev, "sum_squares", 0);
    return sum;
}

void esp_profile_attach(esp_profile *p, esp_device *dev, bool waits) {
    *p = (esp_profile){.waits = waits, .inner = dev->ops, .outer = *dev->ops};
#define WRAP(op) p->outer.op = p->inner->op ? timed_##op : NULL
    WRAP(pack), WRAP(zero), WRAP(gather), WRAP(scatter), WRAP(scatter_add), WRAP(embed);
    WRAP(linear), WRAP(linear_backward), WRAP(outer), WRAP(sum_rows);
    WRAP(norm), WRAP(norm_backward), WRAP(rotate), WRAP(activate), WRAP(activate_backward);
    WRAP(store_kv), WRAP(attention), WRAP(attention_backward);
    WRAP(logprobs), WRAP(logprobs_backward), WRAP(sample), WRAP(sum_squares), WRAP(adamw);
    WRAP(fan), WRAP(ready_heads), WRAP(ready_heads_backward);
    dev->profile = p;
    dev->ops = &p->outer;
}
