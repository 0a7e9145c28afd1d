#include "compute/reference/reference.h"

#include "compute/host.h"
#include "compute/quantise.h"

#include <math.h>
#include <stdlib.h>

#define FOR(i, count) for (int64_t i = 0; (i) < (count); (i)++)
#define AT(m, r, c) esp_row(m, r)[c]
#define UNUSED __attribute__((unused))

static double optional(esp_mat m, int64_t r, int64_t c) { return m.data ? AT(m, r, c) : 0; }

/* Quantised weights are stored as the values that they stand for. */
static esp_dtype storage(esp_dtype dtype) { return esp_is_quantised(dtype) ? ESP_F32 : dtype; }

static double weight_at(const esp_weight *w, int64_t r, int64_t c) {
    return esp_load(w->data, storage(w->dtype), r * w->cols + c);
}

static void *scratch(esp_device *dev, int64_t count, size_t size) {
    void *items = calloc((size_t)count + 1, size);
    if (!items) dev->out_of_memory = true;
    return items;
}

static size_t weight_bytes(int64_t rows, int64_t cols, esp_dtype dtype) {
    return (size_t)(rows * cols) * esp_dtype_size(storage(dtype));
}

static void pack(esp_device *dev UNUSED, const esp_weight *w, esp_mat x, bool transposed,
                 float scale) {
    esp_quantised q = {0};
    FOR (r, w->rows)
        FOR (c, w->cols) {
            float value =
                scale * esp_load(x.data, x.dtype, transposed ? c * x.stride + r : r * x.stride + c);
            if (esp_is_quantised(w->dtype)) {
                if (c % ESP_GROUP_SIZE == 0) q = esp_quantise(x, transposed, scale, r, c, w->dtype);
                value = esp_dequantise(q.scale, q.offset, q.codes[c % ESP_GROUP_SIZE]);
            }
            esp_store(w->data, storage(w->dtype), r * w->cols + c, value);
        }
}

static void zero(esp_device *dev UNUSED, esp_mat y) {
    FOR (r, y.rows)
        FOR (c, y.cols) AT(y, r, c) = 0;
}

static void gather(esp_device *dev UNUSED, esp_mat y, esp_mat x, const int32_t *rows) {
    FOR (r, y.rows)
        FOR (c, y.cols) AT(y, r, c) = AT(x, rows ? rows[r] : r, c);
}

static void scatter(esp_device *dev UNUSED, esp_mat y, esp_mat x, const int32_t *rows) {
    FOR (r, x.rows)
        FOR (c, x.cols) AT(y, rows[r], c) = AT(x, r, c);
}

static void scatter_add(esp_device *dev UNUSED, esp_mat y, esp_mat x, const int32_t *rows,
                        float scale) {
    FOR (r, x.rows)
        FOR (c, x.cols) AT(y, rows[r], c) += scale * AT(x, r, c);
}

static void embed(esp_device *dev UNUSED, esp_mat y, const esp_weight *w, const int32_t *ids,
                  float scale, bool add) {
    FOR (r, y.rows)
        FOR (c, y.cols) {
            AT(y, r, c) = (float)((add ? AT(y, r, c) : 0) + scale * weight_at(w, ids[r], c));
        }
}

/* Products */

static double project(const float *x, const esp_weight *w, int64_t output) {
    double sum = 0;
    FOR (k, w->cols) sum += x[k] * weight_at(w, output, k);
    return sum;
}

static void linear(esp_device *dev UNUSED, esp_mat y, const esp_term *terms, int count,
                   esp_mat base, esp_mat bias) {
    FOR (r, y.rows)
        FOR (c, y.cols) {
            double sum = optional(base, r, c) + optional(bias, 0, c);
            FOR (t, count) sum += project(esp_row(terms[t].x, r), terms[t].w, c);
            AT(y, r, c) = (float)sum;
        }
}

static void linear_backward(esp_device *dev UNUSED, esp_mat dx, const esp_term *terms, int count,
                            esp_mat base) {
    FOR (r, dx.rows)
        FOR (c, dx.cols) {
            double sum = optional(base, r, c);
            FOR (t, count)
                FOR (k, terms[t].w->rows) {
                    sum += AT(terms[t].x, r, k) * weight_at(terms[t].w, k, c);
                }
            AT(dx, r, c) = (float)sum;
        }
}

static void outer(esp_device *dev UNUSED, esp_mat dw, esp_mat dy, esp_mat x, float scale) {
    FOR (i, dw.rows)
        FOR (j, dw.cols) {
            double sum = 0;
            FOR (r, x.rows) sum += (double)AT(dy, r, i) * AT(x, r, j);
            AT(dw, i, j) += (float)(scale * sum);
        }
}

static void sum_rows(esp_device *dev UNUSED, esp_mat dbias, esp_mat dy) {
    FOR (r, dy.rows)
        FOR (c, dy.cols) AT(dbias, 0, c) += AT(dy, r, c);
}

/* Row by row */

typedef struct {
    double mean, scale;
} moments;

static moments measure(const float *x, const esp_norm *norm) {
    int64_t n = norm->gain.cols;
    double mean = 0, square = 0;
    if (norm->centered)
        FOR (i, n) mean += x[i] / (double)n;
    FOR (i, n) square += (x[i] - mean) * (x[i] - mean) / (double)n;
    return (moments){mean, 1 / sqrt(square + norm->epsilon)};
}

static double gain_at(const esp_norm *norm, int64_t i) {
    return (double)AT(norm->gain, 0, i) + norm->gain_offset;
}

static void normalise(esp_device *dev UNUSED, esp_mat y, esp_mat x, const esp_norm *norm) {
    int64_t n = norm->gain.cols;
    FOR (r, x.rows)
        for (int64_t c = 0; c < x.cols; c += n) {
            moments m = measure(&AT(x, r, c), norm);
            FOR (i, n) {
                double unit = (AT(x, r, c + i) - m.mean) * m.scale;
                AT(y, r, c + i) = (float)(unit * gain_at(norm, i) + optional(norm->bias, 0, i));
            }
        }
}

static void norm_backward(esp_device *dev UNUSED, esp_mat dx, esp_mat dgain, esp_mat dbias,
                          esp_mat dy, esp_mat x, const esp_norm *norm, esp_mat base) {
    int64_t n = norm->gain.cols;
    FOR (r, x.rows)
        for (int64_t c = 0; c < x.cols; c += n) {
            moments m = measure(&AT(x, r, c), norm);
            double mean = 0, along = 0;
            FOR (i, n) {
                double unit = (AT(x, r, c + i) - m.mean) * m.scale, g = AT(dy, r, c + i);
                if (norm->centered) mean += g * gain_at(norm, i) / (double)n;
                along += g * gain_at(norm, i) * unit / (double)n;
                if (dgain.data) AT(dgain, 0, i) += (float)(g * unit);
                if (dbias.data) AT(dbias, 0, i) += (float)g;
            }
            FOR (i, n) {
                double unit = (AT(x, r, c + i) - m.mean) * m.scale;
                double g = AT(dy, r, c + i) * gain_at(norm, i) - mean - unit * along;
                AT(dx, r, c + i) = (float)(optional(base, r, c + i) + g * m.scale);
            }
        }
}

static void rotate(esp_device *dev UNUSED, esp_mat x, esp_mat angles, bool backward) {
    int64_t half = angles.cols / 2;
    FOR (r, x.rows)
        for (int64_t c = 0; c < x.cols; c += angles.cols)
            FOR (i, half) {
                double cosine = AT(angles, r, i),
                       sine = (backward ? -1.0 : 1.0) * AT(angles, r, half + i);
                double a = AT(x, r, c + i), b = AT(x, r, c + half + i);
                AT(x, r, c + i) = (float)(a * cosine - b * sine);
                AT(x, r, c + half + i) = (float)(b * cosine + a * sine);
            }
}

static double activation(esp_activation f, double x, double *slope) {
    if (f == ESP_RELU) return x * (*slope = x > 0);
    if (f == ESP_SIGMOID || f == ESP_TANH) {
        double y = f == ESP_TANH ? tanh(x) : 1 / (1 + exp(-x));
        *slope = f == ESP_TANH ? 1 - y * y : y * (1 - y);
        return y;
    }
    if (f == ESP_SILU) {
        double s = 1 / (1 + exp(-x));
        *slope = s + x * s * (1 - s);
        return x * s;
    }
    if (f == ESP_GELU) {
        double below = 0.5 * erfc(-x / sqrt(2));
        *slope = below + x * exp(-x * x / 2) / sqrt(2 * M_PI);
        return x * below;
    }
    double k = sqrt(2 / M_PI), t = tanh(k * (x + 0.044715 * x * x * x));
    *slope = 0.5 * (1 + t) + 0.5 * x * (1 - t * t) * k * (1 + 3 * 0.044715 * x * x);
    return 0.5 * x * (1 + t);
}

static void activate(esp_device *dev UNUSED, esp_mat y, esp_mat x, esp_mat up, esp_activation f) {
    FOR (r, y.rows)
        FOR (c, y.cols) {
            double slope, value = activation(f, AT(x, r, c), &slope);
            AT(y, r, c) = (float)(up.data ? value * AT(up, r, c) : value);
        }
}

static void activate_backward(esp_device *dev UNUSED, esp_mat x, esp_mat up, esp_mat dy,
                              esp_activation f) {
    FOR (r, x.rows)
        FOR (c, x.cols) {
            double slope, value = activation(f, AT(x, r, c), &slope);
            AT(x, r, c) = (float)(AT(dy, r, c) * slope * (up.data ? AT(up, r, c) : 1));
            if (up.data) AT(up, r, c) = (float)(AT(dy, r, c) * value);
        }
}

/* Attention. A slot holds its keys for all heads, then its values. */

static size_t kv_bytes(int64_t pages, int64_t heads, int64_t head_dim) {
    return (size_t)(pages * ESP_PAGE * 2 * heads * head_dim) * sizeof(float);
}

static size_t attention_backward_bytes(int64_t pages, int64_t query_heads UNUSED,
                                       int64_t heads UNUSED, int64_t head_dim UNUSED) {
    return (size_t)(pages * ESP_PAGE) * sizeof(int64_t);
}

static float *slot_in(esp_kv kv, int64_t slot) {
    float *page = (float *)((char *)kv.data + (size_t)(slot / ESP_PAGE) * kv.page_bytes);
    return page + slot % ESP_PAGE * 2 * kv.heads * kv.head_dim;
}

static void store_kv(esp_device *dev UNUSED, esp_kv kv, esp_mat k, esp_mat v,
                     const int32_t *slots) {
    FOR (r, k.rows)
        FOR (c, k.cols) {
            slot_in(kv, slots[r])[c] = AT(k, r, c);
            slot_in(kv, slots[r])[k.cols + c] = AT(v, r, c);
        }
}

static int64_t slot_at(const esp_segment *segment, int64_t depth) {
    const esp_run *run = segment->runs;
    for (; depth >= run->count; run++) depth -= run->count;
    return (int64_t)run->page * ESP_PAGE + depth;
}

static int64_t first_seen(const esp_attention *plan, int64_t depth) {
    return plan->window ? ESP_MAX(0, depth + 1 - plan->window) : 0;
}

static int64_t last_seen(const esp_attention *plan, const esp_segment *segment, int64_t depth) {
    return plan->both_ways ? segment->depth + segment->rows - 1 : depth;
}

static double dot(const float *a, const float *b, int64_t count) {
    double sum = 0;
    FOR (i, count) sum += (double)a[i] * b[i];
    return sum;
}

static double log_add(double a, double b) { return fmax(a, b) + log1p(exp(-fabs(a - b))); }

static void attention(esp_device *dev, esp_mat y, esp_mat lse, esp_mat q, esp_kv kv,
                      const esp_attention *plan) {
    int64_t n = kv.head_dim, heads = q.cols / n;
    ESP_OP(dev, zero, y);
    FOR (s, plan->segment_count)
        FOR (i, plan->segments[s].rows)
            FOR (h, heads) {
                const esp_segment *segment = &plan->segments[s];
                int64_t r = segment->row + i, depth = segment->depth + i;
                int64_t key = h / (heads / kv.heads) * n, value = kv.heads * n + key;
                const float *query = &AT(q, r, h * n);
                double total = -INFINITY;
                for (int64_t d = first_seen(plan, depth); d <= last_seen(plan, segment, depth);
                     d++) {
                    const float *slot = slot_in(kv, slot_at(segment, d));
                    total = log_add(total, plan->scale * dot(query, slot + key, n));
                }
                for (int64_t d = first_seen(plan, depth); d <= last_seen(plan, segment, depth);
                     d++) {
                    const float *slot = slot_in(kv, slot_at(segment, d));
                    double p = exp(plan->scale * dot(query, slot + key, n) - total);
                    FOR (c, n) AT(y, r, h * n + c) += (float)(p * slot[value + c]);
                }
                if (lse.data) AT(lse, r, h) = (float)total;
            }
}

static void attention_backward(esp_device *dev, esp_mat dqkv, esp_mat dy, esp_mat y, esp_mat lse,
                               esp_mat qkv, esp_kv shape, const esp_attention *plan) {
    int64_t n = shape.head_dim, heads = y.cols / n;
    int64_t *row_of = shape.data;
    FOR (r, y.rows) row_of[plan->slots[r]] = r;
    ESP_OP(dev, zero, dqkv);
    FOR (s, plan->segment_count)
        FOR (i, plan->segments[s].rows)
            FOR (h, heads) {
                const esp_segment *segment = &plan->segments[s];
                int64_t r = segment->row + i, depth = segment->depth + i, query = h * n;
                int64_t key = y.cols + h / (heads / shape.heads) * n, value = key + shape.heads * n;
                const float *g = &AT(dy, r, query);
                for (int64_t d = first_seen(plan, depth); d <= last_seen(plan, segment, depth);
                     d++) {
                    int64_t seen = row_of[slot_at(segment, d)];
                    double score = plan->scale * dot(&AT(qkv, r, query), &AT(qkv, seen, key), n);
                    double p = exp(score - AT(lse, r, h));
                    double dscore =
                        p * (dot(g, &AT(qkv, seen, value), n) - dot(g, &AT(y, r, query), n));
                    FOR (c, n) {
                        AT(dqkv, r, query + c) +=
                            (float)(plan->scale * dscore * AT(qkv, seen, key + c));
                        AT(dqkv, seen, key + c) +=
                            (float)(plan->scale * dscore * AT(qkv, r, query + c));
                        AT(dqkv, seen, value + c) += (float)(p * g[c]);
                    }
                }
            }
}

/* The vocabulary */

static double logit(const float *h, const esp_weight *w, const esp_targets *targets, int64_t t) {
    return (project(h, w, t) + (targets->bias.data ? AT(targets->bias, 0, t) : 0)) /
           targets->temperature;
}

static double log_divisor(const float *h, const esp_weight *w, const esp_targets *targets) {
    double total = -INFINITY;
    FOR (t, w->rows) total = log_add(total, logit(h, w, targets, t));
    return total;
}

static void logprobs(esp_device *dev UNUSED, float *logp, double *lse, esp_mat h,
                     const esp_weight *w, const esp_targets *targets) {
    FOR (r, h.rows) {
        lse[r] = log_divisor(esp_row(h, r), w, targets);
        for (int32_t i = targets->first[r]; i < targets->first[r + 1]; i++)
            logp[i] = (float)(logit(esp_row(h, r), w, targets, targets->tokens[i]) - lse[r]);
        if (!targets->mean.data) continue;
        FOR (c, h.cols) AT(targets->mean, r, c) = 0;
        FOR (t, w->rows) {
            double p = exp(logit(esp_row(h, r), w, targets, t) - lse[r]);
            FOR (c, h.cols) AT(targets->mean, r, c) += (float)(p * weight_at(w, t, c));
        }
    }
}

static void logprobs_backward(esp_device *dev UNUSED, esp_mat dh, esp_mat dw, const float *dlogp,
                              const double *lse, esp_mat h, const esp_weight *w,
                              const esp_targets *targets) {
    FOR (r, h.rows)
        FOR (t, w->rows) {
            double p = exp(logit(esp_row(h, r), w, targets, t) - lse[r]), dlogit = 0;
            for (int32_t i = targets->first[r]; i < targets->first[r + 1]; i++)
                dlogit += dlogp[i] * ((targets->tokens[i] == t) - p) / targets->temperature;
            if (dw.data && targets->dbias.data) AT(targets->dbias, 0, t) += (float)dlogit;
            FOR (c, h.cols) {
                AT(dh, r, c) += (float)(dlogit * weight_at(w, t, c));
                if (dw.data) AT(dw, t, c) += (float)(dlogit * AT(h, r, c));
            }
        }
}

static int likelier_first(const void *left, const void *right) {
    const esp_contender *a = left, *b = right;
    return a->logp != b->logp ? (a->logp < b->logp) - (a->logp > b->logp) : a->token - b->token;
}

static double mass(const esp_contender *list, int64_t count) {
    double sum = 0;
    FOR (i, count) sum += exp(list[i].logp);
    return sum;
}

/* The shortest start of the list whose probability passes `share` of the whole list's. */
static int64_t reach(const esp_contender *list, int64_t count, double share) {
    double left = share * mass(list, count);
    FOR (i, count)
        if ((left -= exp(list[i].logp)) < 0) return i + 1;
    return count;
}

esp_contender esp_choose_plainly(esp_contender *list, int64_t count, esp_draw draw) {
    if (draw.temperature == 0) draw.top_k = 1;
    int64_t kept = draw.top_k ? ESP_MIN(draw.top_k, count) : count;
    if (draw.top_k || draw.top_p < 1) qsort(list, (size_t)count, sizeof *list, likelier_first);
    if (draw.top_p < 1) kept = reach(list, kept, draw.top_p);
    return list[reach(list, kept, draw.uniform) - 1];
}

static void sample(esp_device *dev, int32_t *tokens, float *logp, esp_mat h, const esp_weight *w,
                   const esp_draw *draws, int64_t count) {
    esp_contender *list = scratch(dev, w->rows, sizeof *list);
    if (!list) return;
    FOR (r, count) {
        const esp_draw draw = draws[r];
        const float *state = esp_row(h, draw.row);
        double temperature = draw.temperature > 0 ? draw.temperature : 1;
        double lse = log_divisor(state, w, &(esp_targets){.temperature = (float)temperature});
        tokens[r] = -1;
        if (!isfinite(lse)) continue;
        FOR (t, w->rows) {
            list[t] = (esp_contender){project(state, w, t) / temperature - lse, (int32_t)t};
        }
        const esp_contender chosen = esp_choose_plainly(list, w->rows, draw);
        tokens[r] = chosen.token;
        logp[r] = (float)chosen.logp;
    }
    free(list);
}

/* The optimiser */

static double sum_squares(esp_device *dev UNUSED, esp_mat x) { return dot(x.data, x.data, x.cols); }

static void adamw(esp_device *dev UNUSED, esp_mat p, esp_mat m, esp_mat v, esp_mat g,
                  const esp_adamw_step *s) {
    FOR (i, p.cols) {
        double grad = (double)AT(g, 0, i) * s->grad_scale;
        double first = (double)s->beta1 * AT(m, 0, i) + (1.0 - s->beta1) * grad;
        double second = (double)s->beta2 * AT(v, 0, i) + (1.0 - s->beta2) * grad * grad;
        double move = first / s->correction1 / (sqrt(second / s->correction2) + s->epsilon);
        AT(m, 0, i) = (float)first;
        AT(v, 0, i) = (float)second;
        AT(p, 0, i) = (float)(AT(p, 0, i) * (1 - (double)s->rate * s->decay) - s->rate * move);
    }
}

const esp_ops esp_reference_ops = {
    ESP_HOST_OPS,
    .weight_bytes = weight_bytes,
    .kv_bytes = kv_bytes,
    .attention_backward_bytes = attention_backward_bytes,
    .pack = pack,
    .zero = zero,
    .gather = gather,
    .scatter = scatter,
    .scatter_add = scatter_add,
    .embed = embed,
    .linear = linear,
    .linear_backward = linear_backward,
    .outer = outer,
    .sum_rows = sum_rows,
    .norm = normalise,
    .norm_backward = norm_backward,
    .rotate = rotate,
    .activate = activate,
    .activate_backward = activate_backward,
    .store_kv = store_kv,
    .attention = attention,
    .attention_backward = attention_backward,
    .logprobs = logprobs,
    .logprobs_backward = logprobs_backward,
    .sample = sample,
    .sum_squares = sum_squares,
    .adamw = adamw,
};
