#include "train/values.h"

#include "train/losses.h"
#include "train/ranks.h"

#define FIELD(f) ESP_FIELD(esp_critic_config, f)
static const esp_option options[] = {
    {FIELD(model), .input = true, .value = "X", .incidental = true,
     .help =
         "What the critic starts from: a model with the actor's tokenizer, or a run with a critic. "
         "Left out, it is the actor's model."},
    {FIELD(head_lr), .initial = "0", .max = 1e6,
     .help = "The value head's learning rate; 0 is --critic.lr."},
    {FIELD(positions), .initial = "0", .max = ESP_MOST_VALUES, .resolved = true,
     .help = "A state's value is the mean of the outputs at this many of its last tokens; 0 is "
             "those that the chat template puts before a reply."},
    {FIELD(clip), .initial = "0.2", .max = 1e6,
     .help = "How far an output may move towards its target in one step; 0 is no limit."},
    {FIELD(bootstrap),
     .help =
         "An episode that was cut off is worth the value of its last state, and not 0. It is for "
         "tasks that go on past the cap, and not for those that are lost by reaching it."},
};
const esp_option_group esp_critic_options =
    ESP_GROUP("Critic", "critic", esp_critic_config, options);
const esp_option_group esp_critic_tuning_options = {"What is trained of the critic", "critic",
                                                    .like = &esp_tuning_options};
const esp_option_group esp_critic_optimizer_options = {"The critic's optimiser", "critic",
                                                       .like = &esp_optimizer_options};

static const esp_option solo_options[] = {
    {ESP_FIELD(esp_solo_config, solo_steps), .initial = "3", .max = 1e9,
     .help = "The first steps, in which only the critic learns."},
};
const esp_option_group esp_solo_options =
    ESP_GROUP("The critic's head start", "critic", esp_solo_config, solo_options);

static const esp_option discount_options[] = {
    {ESP_FIELD(esp_discount_config, gamma), .initial = "1", .max = 1,
     .help = "The discount for each turn, or with --ppo.gae token for each sampled token."},
};
const esp_option_group esp_discount_options =
    ESP_GROUP("Discount", NULL, esp_discount_config, discount_options);

/* Read as a model, a run or a checkpoint would be its actor. */
static esp_status find_critic(esp_arena *arena, const char **model, esp_error *err) {
    if (!*model || !esp_is_folder(*model)) return ESP_OK;
    const char *result = esp_path(arena, *model, "critic");
    const char *unfinished = esp_path(arena, *model, "critic.safetensors");
    ESP_NEED(result && unfinished);
    if (esp_exists(unfinished))
        return esp_fail(err, ESP_ERR_INPUT,
                        "%s is a checkpoint, whose critic only --resume reads; name its run",
                        *model);
    if (esp_is_folder(result)) *model = result;
    return ESP_OK;
}

static esp_status open_model(esp_trainer *t, const char *model, esp_lm **out, esp_error *err) {
    const esp_lm_config *actor = t->lm->config;
    esp_lm_config *config;
    ESP_ALLOC(t->arena, config, 1);
    ESP_TRY(find_critic(t->arena, &model, err));
    *config = (esp_lm_config){model ? model : actor->model, model ? NULL : actor->adapter,
                              actor->dtype, .random = model ? NULL : actor->random};
    esp_tuning_config *tuning = esp_options_get(t->options, &esp_critic_tuning_options);
    if (!tuning->lora_rank && t->lm->policy.adapter) config->dtype = ESP_PRECISION_AUTO;
    const esp_rng rng = esp_rng_named(esp_rng_seed((uint64_t)t->config->seed), "critic");
    return esp_lm_open_critic(t->lm, config, tuning, rng, t->agent.concurrency, t->monitor, out,
                              err);
}

esp_status esp_values_open(esp_trainer *t, esp_values *out, esp_error *err) {
    esp_critic_config *c = esp_options_get(t->options, &esp_critic_options);
    ESP_TRY(esp_trainer_refuse_plans(t, err));
    if (!c->positions) ESP_TRY(esp_critic_usual_positions(&t->lm->voice, &c->positions, err));
    *out = (esp_values){c, {.positions = c->positions}};
    ESP_TRY_AT(open_model(t, c->model, &out->critic.lm, err), err,
               "the critic, whose options begin with --critic");
    if (c->model && !out->critic.lm->policy.head->was_read)
        esp_note(t->monitor, "%s has no value head, so the critic gets a new one", c->model);
    t->groups.items[0].idle_steps =
        ((esp_solo_config *)esp_options_get(t->options, &esp_solo_options))->solo_steps;
    const esp_optimizer_config *optimizer =
        esp_options_get(t->options, &esp_critic_optimizer_options);
    out->head_optimizer = *optimizer;
    if (c->head_lr > 0) out->head_optimizer.lr = c->head_lr;
    out->group = t->groups.len;
    ESP_TRY(esp_trainer_add_model(t, "critic", out->critic.lm, optimizer, "--critic.lr", err));
    return esp_trainer_add_group(t, "critic_head", &out->critic.lm->policy.head->params,
                                 &out->head_optimizer,
                                 c->head_lr > 0 ? "--critic.head-lr" : "--critic.lr", err);
}

void esp_values_begin(esp_values *v, esp_batch *log) {
    v->batch = (esp_batch){log->arena};
    v->log = log;
}

esp_status esp_values_add(esp_values *v, const int32_t *ids, size_t len, const float *outputs,
                          int32_t sampler, esp_error *err) {
    esp_arena *arena = v->batch.arena;
    const size_t reach = esp_critic_reach(&v->critic, len);
    esp_branch state = {{(int32_t *)ids, len + 1}};
    for (size_t i = len - reach; i < len; i++) ESP_PUSH(arena, state.written, (int32_t)i + 1);
    if (outputs) ESP_EXTEND(arena, state.logp, outputs, reach);
    esp_trace *trace;
    ESP_ALLOC(arena, trace, 1);
    trace->sampler = sampler;
    ESP_PUSH(arena, trace->branches, state);
    return esp_batch_add(&v->batch, trace, ESP_APART, err);
}

esp_status esp_values_score(esp_trainer *t, esp_values *v, esp_error *err) {
    esp_batch own = v->batch;
    double *sums;
    ESP_ALLOC(own.arena, sums, own.tokens);
    ESP_TRY(esp_batch_keep_own(&own, t->world, err));
    ESP_TRY(esp_learner_score(&t->learner, v->critic.lm->policy, &own, own.value, err));
    for (size_t i = 0; i < own.tokens; i++) sums[i] = own.value[i];
    ESP_TRY(esp_world_sum(t->world, sums, own.tokens, err));
    for (size_t i = 0; i < own.tokens; i++) own.value_old[i] = (float)sums[i];
    return ESP_OK;
}

void esp_values_weigh(esp_values *v) {
    esp_batch *b = &v->batch;
    double total = 0;
    for (esp_sample *s = b->samples.items; s < b->samples.items + b->samples.len; s++) {
        s->mass = 0;
        for (size_t i = s->first; i < s->first + s->count; i++) s->mass += b->weight[i];
        total += s->mass;
    }
    size_t kept = 0;
    for (size_t i = 0; i < b->items.len; i++)
        if (b->samples.items[b->items.items[i].sample].mass > 0)
            b->items.items[kept++] = b->items.items[i];
    b->items.len = kept;
    v->weighed = 0;
    for (size_t i = 0; i < b->tokens; i++) {
        v->weighed += b->weight[i] > 0;
        b->weight[i] = (float)(b->weight[i] / total);
    }
}

static void report(const esp_values *v) {
    const esp_batch *b = &v->batch;
    double value = 0, target = 0, spread = 0, miss = 0;
    for (size_t i = 0; i < b->tokens; i++) {
        value += (double)b->weight[i] * b->value_old[i];
        target += (double)b->weight[i] * b->target[i];
    }
    for (size_t i = 0; i < b->tokens; i++) {
        spread += b->weight[i] * pow(b->target[i] - target, 2);
        miss += b->weight[i] * pow((b->target[i] - target) - (b->value_old[i] - value), 2);
    }
    *esp_batch_metric(v->log, "value") = value;
    *esp_batch_metric(v->log, "value_explained") = spread > 1e-12 ? 1 - miss / spread : 0;
}

esp_status esp_values_teach(esp_trainer *t, esp_values *v, esp_error *err) {
    esp_values_weigh(v);
    report(v);
    ESP_PUSH(
        t->arena, t->lessons,
        (esp_lesson){"value_loss", v->group, v->critic.lm->policy, &v->batch, esp_values_loss, v});
    return ESP_OK;
}

double esp_values_loss(const void *state, esp_batch *b, size_t begin, size_t end) {
    const esp_values *v = state;
    double total = 0, *clipped = esp_batch_metric(v->log, "value_clipped");
    for (const esp_item *item = b->items.items + begin; begin < end; begin++, item++) {
        for (size_t t = item->first; t < esp_item_end(item); t++) {
            const esp_loss loss =
                esp_loss_value(b->value[t], b->value_old[t], b->target[t], v->config->clip);
            total += b->weight[t] * loss.value;
            b->dvalue[t] = (float)(b->weight[t] * loss.slope);
            *clipped += loss.clipped / (double)v->weighed;
        }
    }
    return total;
}
