#include "support/slopes.h"

#include "support/check.h"

static double slope(esp_params *params, const esp_param *p, const float *direction,
                    test_loss_fn *loss, void *context) {
    const size_t count = (size_t)esp_param_span(params, p).count;
    const double step = 4e-3;
    float *values = p->value.data,
          *kept = memcpy(test_alloc(count, sizeof *kept), values, count * sizeof *kept);
    double ends[2];
    for (int end = 0; end < 2; end++) {
        for (size_t i = 0; i < count; i++)
            values[i] = kept[i] + (float)((end ? step : -step) * direction[i]);
        esp_params_refresh(params);
        ends[end] = loss(context);
    }
    memcpy(values, kept, count * sizeof *kept);
    esp_params_refresh(params);
    return (ends[1] - ends[0]) / (2 * step);
}

static double dot(const float *a, const float *b, size_t count) {
    double sum = 0;
    for (size_t i = 0; i < count; i++) sum += (double)a[i] * b[i];
    return sum;
}

int test_check_slopes(esp_params *params, const char *prefix, test_loss_fn *loss, void *context) {
    esp_mat grads = params->grads;
    esp_rng rng = esp_rng_seed(5);
    int moved = 0;
    ESP_OP(params->dev, zero, params->grads);
    const double noise = 1e-4 * (fabs(loss(context)) + 0.01); /* of fp32, over that step */
    grads.data = test_alloc((size_t)grads.cols, sizeof(float));
    ESP_OP(params->dev, download, grads.data, params->grads);
    for (size_t k = 0; k < params->list.len; k++) {
        const esp_param *p = params->list.items[k];
        const size_t count = (size_t)esp_param_span(params, p).count;
        const float *grad = esp_param_part(params, p, grads).data;
        const double norm = sqrt(dot(grad, grad, count));
        if (!esp_str_starts(esp_cstr(p->name), esp_cstr(prefix))) continue;
        moved += norm > 10 * noise;
        for (int random = norm == 0; random < 2; random++) {
            float *direction = test_alloc(count, sizeof *direction);
            for (size_t i = 0; i < count; i++)
                direction[i] =
                    (float)(random ? esp_rng_normal(&rng) / sqrt((double)ESP_MIN(count, 64))
                                   : grad[i] / norm);
            const double want = dot(grad, direction, count),
                         got = slope(params, p, direction, loss, context);
            if (!(fabs(got - want) <= 0.01 * fmax(fabs(want), norm / 4) + noise))
                FAIL("%s: the gradient says %g, and the difference %g", p->name, want, got);
        }
    }
    return moved;
}
