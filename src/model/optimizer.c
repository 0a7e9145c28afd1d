#include "model/optimizer.h"

#include <math.h>

#define FIELD(f) ESP_FIELD(esp_optimizer_config, f)
static const esp_option options[] = {
    {FIELD(lr), .initial = "1e-4", .max = 1e6,
     .help = "The learning rate. Training all weights of a pretrained model needs about 1e-5."},
    {FIELD(schedule), .initial = "constant", .choices = "constant|linear|cosine",
     .help = "How the rate falls after the warm-up."},
    {FIELD(warmup), .initial = "0", .max = 1e9, .help = "Steps over which the rate rises from 0."},
    {FIELD(final_lr_share), .initial = "0", .max = 1,
     .help = "The share of the rate that a falling schedule ends at."},
    {FIELD(beta1), .initial = "0.9", .max = 0.9999, .help = "AdamW's decay of the mean gradient."},
    {FIELD(beta2), .initial = "0.999", .max = 0.99999,
     .help = "AdamW's decay of the mean squared gradient."},
    {FIELD(adam_epsilon), .initial = "1e-8", .min = 1e-30, .max = 1e30,
     .help = "Added to AdamW's divisor."},
    {FIELD(weight_decay), .initial = "0", .max = 100,
     .help = "Decoupled weight decay; norms and biases are exempt."},
    {FIELD(max_grad_norm), .initial = "1", .max = 1e30,
     .help = "Gradients with a larger norm are scaled down to it; 0 turns that off."},
};
const esp_option_group esp_optimizer_options =
    ESP_GROUP("Optimiser", NULL, esp_optimizer_config, options);

double esp_learning_rate(const esp_optimizer_config *config, int64_t step, int64_t steps) {
    if (step <= config->warmup) return config->lr * (double)step / (double)config->warmup;
    double done = (double)(step - 1 - config->warmup) / (double)(steps - config->warmup);
    double left = config->schedule == ESP_LINEAR   ? 1 - done
                  : config->schedule == ESP_COSINE ? (1 + cos(M_PI * done)) / 2
                                                   : 1;
    return config->lr * (left + (1 - left) * config->final_lr_share);
}

esp_status esp_optimizer_new(esp_arena *arena, esp_params *params,
                             const esp_optimizer_config *config, esp_optimizer *out,
                             esp_error *err) {
    const int64_t count = esp_shards_own(params->shards, params->values.cols).count;
    esp_block *block;
    ESP_TRY(esp_block_new(arena, params->dev, 2 * sizeof(float) * count, false, &block, err));
    esp_carver carver = {block->data};
    *out = (esp_optimizer){params, config};
    out->first = esp_carve(&carver, 1, count);
    out->second = esp_carve(&carver, 1, count);
    return ESP_OK;
}

void esp_optimizer_forget(esp_optimizer *o) {
    ESP_OP(o->params->dev, zero, o->first);
    ESP_OP(o->params->dev, zero, o->second);
    o->updates = 0;
}

static float decay_of(const esp_optimizer_config *c, const esp_param *p) {
    return p->rows ? (float)c->weight_decay : 0;
}

static void update(esp_optimizer *o, esp_part own, double rate, double norm) {
    const esp_optimizer_config *c = o->config;
    esp_params *params = o->params;
    o->updates++;
    esp_adamw_step step = {
        .rate = (float)rate,
        .beta1 = (float)c->beta1,
        .beta2 = (float)c->beta2,
        .epsilon = (float)c->adam_epsilon,
        .grad_scale = c->max_grad_norm > 0 ? (float)fmin(1, c->max_grad_norm / (norm + 1e-6)) : 1,
    };
    /* From the rounded betas, which are the ones that the moments see. */
    step.correction1 = (float)(1 - pow((double)step.beta1, (double)o->updates));
    step.correction2 = (float)(1 - pow((double)step.beta2, (double)o->updates));
    /* Neighbours with one decay go together. The padding between them is 0, and stays so. */
    for (size_t i = 0; i < params->list.len;) {
        esp_part run = esp_param_span(params, params->list.items[i]);
        step.decay = decay_of(c, params->list.items[i]);
        while (++i < params->list.len && decay_of(c, params->list.items[i]) == step.decay) {
            const esp_part next = esp_param_span(params, params->list.items[i]);
            run.count = next.first + next.count - run.first;
        }
        const esp_part part = esp_part_overlap(run, own);
        if (!part.count) continue;
        ESP_OP(params->dev, adamw, esp_mat_cols(params->values, part.first, part.count),
               esp_mat_cols(o->first, part.first - own.first, part.count),
               esp_mat_cols(o->second, part.first - own.first, part.count),
               esp_mat_cols(params->grads, part.first, part.count), &step);
    }
}

esp_status esp_optimizer_step(esp_optimizer *optimizer, double rate, double *norm, esp_error *err) {
    esp_params *params = optimizer->params;
    const esp_part own = esp_shards_own(params->shards, params->values.cols);
    const esp_mat grads = esp_mat_cols(params->grads, own.first, own.count);
    ESP_TRY(esp_shards_sum(params->shards, params->grads, err));
    double squares = own.count ? ESP_OP(params->dev, sum_squares, grads) : 0;
    ESP_TRY(esp_device_check(params->dev, err));
    ESP_TRY(esp_world_sum(esp_shards_world(params->shards), &squares, 1, err));
    *norm = sqrt(squares);
    if (isfinite(*norm)) {
        update(optimizer, own, rate, *norm);
        ESP_TRY(esp_shards_spread(params->shards, params->values, err));
        esp_params_refresh(params);
    }
    ESP_OP(params->dev, zero, params->grads);
    return ESP_OK;
}
