#include "api/loss.h"

#include "api/take.h"
#include "methods/methods.h"
#include "train/losses.h"

#include <math.h>

/* Those whose loss reads no more than an esp_own_tokens holds. Every hook of theirs that takes the
 * method's state must be passed on below. */
static const esp_method *const bases[] = {
    &esp_method_sft,       &esp_method_grpo,  &esp_method_dr_grpo,
    &esp_method_dapo,      &esp_method_gspo,  &esp_method_rloo,
    &esp_method_reinforce, &esp_method_gigpo, &esp_method_ppo};
static const char *const replaced_options[] = {"ratio", "clip_low",     "clip_high", "dual_clip",
                                               "kl",    "kl_estimator", "kl_cap"};

/* It is its own state. */
typedef struct {
    esp_method method;
    esp_own_loss own;
    const esp_method *base;
    void *state; /* the base's */
} own_method;

static esp_status start(esp_trainer *t, void **state, esp_error *err) {
    own_method *m;
    ESP_NEED(*state = m = esp_arena_copy(t->arena, t->method, 1, sizeof *m));
    for (size_t i = 0; i < ESP_COUNT(replaced_options); i++)
        ESP_TRY(esp_options_refuse(t->options, replaced_options[i], "a built-in loss", err));
    if (m->base->start) ESP_TRY(m->base->start(t, &m->state, err));
    t->wants_reference = m->own.wants_reference;
    return ESP_OK;
}

static esp_status gather(esp_trainer *t, void *state, esp_batch *batch, esp_error *err) {
    const own_method *m = state;
    return m->base->gather(t, m->state, batch, err);
}

/* The loss gets each sample whole. And it gets them all, though the base leaves out those with no
 * advantage, since it may have terms that need none. */
static esp_status weigh(void *state, esp_batch *batch, esp_error *err) {
    const own_method *m = state;
    esp_items all = {0};
    ESP_EXTEND(batch->arena, all, batch->items.items, batch->items.len);
    for (size_t i = 1; i < all.len; i++)
        all.items[i].joined = all.items[i].sample == all.items[i - 1].sample;
    ESP_TRY(m->base->weigh(m->state, batch, err));
    batch->items = all;
    return ESP_OK;
}

static double loss(const void *state, esp_batch *b, size_t begin, size_t end) {
    const own_method *m = state;
    const bool sampled = m->base->gather, referred = m->own.wants_reference;
    const float *anchor = referred ? b->logp_ref : sampled ? b->logp_old : NULL;
    double total = 0, *kl = anchor ? esp_batch_metric(b, "kl") : NULL;
    for (; begin < end; begin = esp_batch_unit_end(b, begin)) {
        const esp_sample *s = &b->samples.items[b->items.items[begin].sample];
        const esp_own_tokens tokens = {
            .size = sizeof tokens,
            .count = s->count,
            .logp = b->logp + s->first,
            .logp_old = sampled ? b->logp_old + s->first : NULL,
            .logp_ref = referred ? b->logp_ref + s->first : NULL,
            .advantage = sampled ? b->advantage + s->first : NULL,
            .weight = b->weight + s->first,
        };
        memset(b->dlogp + s->first, 0, s->count * sizeof *b->dlogp);
        total += m->own.compute(m->own.context, &tokens, b->dlogp + s->first);
        /* The trainer would only skip the update, with a warning that no one may be watching. */
        for (size_t t = s->first; t < s->first + s->count; t++)
            if (!isfinite(b->dlogp[t])) total = NAN;
        for (size_t t = s->first; kl && t < s->first + s->count; t++)
            *kl += esp_loss_kl(ESP_KL_K3, (double)b->logp[t] - anchor[t]).value / (double)b->tokens;
    }
    return total;
}

static void save(const void *state, esp_buf *out) {
    const own_method *m = state;
    if (m->base->save) m->base->save(m->state, out);
}

static esp_status load(void *state, const json_object *saved, esp_error *err) {
    const own_method *m = state;
    return m->base->load ? m->base->load(m->state, saved, err) : ESP_OK;
}

static esp_status find_base(const esp_own_loss *own, const esp_method **out, esp_error *err) {
    esp_error known = {""};
    for (size_t i = 0; i < ESP_COUNT(bases); i++) {
        if (esp_same_key(esp_cstr((*out = bases[i])->name), esp_cstr(own->base))) return ESP_OK;
        esp_error_set(&known, "%s%s%s", known.message, i ? ", " : "", bases[i]->name);
    }
    return esp_fail(err, ESP_ERR_INPUT, "%s cannot have the base \"%.100s\"; use one of %s",
                    own->name, own->base ? own->base : "", known.message);
}

esp_status api_method_new(esp_arena *arena, const esp_own_loss *given, const esp_method **out,
                          esp_error *err) {
    own_method *m;
    ESP_ALLOC(arena, m, 1);
    ESP_TRY(api_take(&m->own, sizeof m->own, API_SIZE_THROUGH(esp_own_loss, compute), given,
                     "esp_own_loss", err));
    ESP_TRY(api_own_name(arena, given->name, &m->own.name, err));
    if (!m->own.compute)
        return esp_fail(err, ESP_ERR_INPUT, "%s needs the function compute", m->own.name);
    ESP_TRY(find_base(&m->own, &m->base, err));
    m->method = (esp_method){
        .name = m->own.name,
        .options = m->base->options,
        .defaults = m->base->defaults,
        .start = start,
        .read = m->base->read,
        .gather = m->base->gather ? gather : NULL,
        .weigh = weigh,
        .loss = loss,
        .save = save,
        .load = load,
    };
    *out = &m->method;
    return ESP_OK;
}
