#include "agent/search/featurizer.h"

#include "env/env.h"
#include "role/score.h"

#define MOST_KEPT_BYTES ((size_t)512 << 20)

const char *esp_input_kind_name(esp_input_kind input_kind) {
    static const char *const names[] = {"features", "words", "model"};
    return names[input_kind];
}

esp_status esp_featurizer_new(esp_arena *arena, esp_input_kind input_kind, int64_t slots,
                              esp_role reader, esp_featurizer **out, esp_error *err) {
    const int64_t dim = input_kind == ESP_INPUT_KIND_MODEL ? reader.policy.model->config.dim : 0;
    ESP_ALLOC(arena, *out, 1);
    **out = (esp_featurizer){input_kind,
                             {dim, slots},
                             reader,
                             NULL,
                             PTHREAD_MUTEX_INITIALIZER,
                             PTHREAD_MUTEX_INITIALIZER};
    if (dim) ESP_TRY(esp_codec_require(&reader.lm->codec, false, err));
    if (dim && reader.policy.model->config.encoder)
        ESP_TRY(esp_encoder_of(reader.lm, NULL, &(*out)->encoder, err));
    return esp_memo_new(arena, MOST_KEPT_BYTES, &(*out)->vectors, err);
}

static bool in_word(char c) { return esp_is_alnum(c) || (unsigned char)c >= 0x80; }

static esp_status hash_words(esp_arena *arena, esp_str text, esp_percept *out, esp_error *err) {
    esp_ids ids = {0};
    uint64_t before = 0;
    for (size_t at = 0; at < text.len; at++) {
        uint64_t word = 0;
        for (; at < text.len && in_word(text.ptr[at]); at++)
            word = esp_mix(word, (uint8_t)esp_lower(text.ptr[at]));
        if (!word) continue;
        ESP_PUSH(arena, ids, esp_feature(word));
        ESP_PUSH(arena, ids, esp_feature(esp_mix(esp_mix(1, before), word)));
        before = word;
    }
    *out = (esp_percept){ids.items, ids.len};
    return ESP_OK;
}

/* Texts that have no vector yet. */
typedef struct {
    esp_featurizer *featurizer;
    esp_arena *arena;
    esp_set texts;
    esp_reply *replies;
} reading;

/* The end of a long text is what its last token knows best. */
static esp_status read_texts(void *context, size_t unused, esp_error *err) {
    reading *r = context;
    const esp_lm *lm = r->featurizer->reader.lm;
    esp_ids *prompts;
    (void)unused;
    ESP_ALLOC(r->arena, prompts, r->texts.keys.len);
    for (size_t i = 0; i < r->texts.keys.len; i++) {
        esp_ids *ids = &prompts[i];
        esp_buf text = {r->arena};
        esp_str quoted;
        esp_tokenizer_quote(lm->codec.tokenizer, r->texts.keys.items[i], &text);
        ESP_TRY(esp_buf_finish(&text, &quoted, err));
        ESP_TRY(esp_codec_encode(&lm->codec, r->arena, quoted, ESP_ENCODE_WRAP, ids, err));
        if (!ids->len) ESP_PUSH(r->arena, *ids, ESP_MAX(lm->codec.eos, 0));
        const size_t excess = ids->len - ESP_MIN(ids->len, (size_t)lm->context);
        *ids = (esp_ids){ids->items + excess, ids->len - excess};
    }
    return esp_role_states(&r->featurizer->reader, r->arena, prompts, r->texts.keys.len,
                           &r->replies, err);
}

static esp_status embed_texts(reading *r, esp_error *err) {
    esp_featurizer *s = r->featurizer;
    const size_t count = r->texts.keys.len, dim = (size_t)s->shape.dim;
    float *vectors;
    ESP_ALLOC(r->arena, vectors, count * dim);
    ESP_ALLOC(r->arena, r->replies, count);
    for (size_t i = 0; i < count; i++) r->replies[i].state = vectors + i * dim;
    pthread_mutex_lock(&s->encoding);
    const esp_status status =
        esp_encoder_embed(s->encoder, r->texts.keys.items, count, false, vectors, err);
    pthread_mutex_unlock(&s->encoding);
    return status;
}

/* These two are called with the lock held. */

static esp_status recall(reading *r, const esp_str *descriptors, size_t count, esp_percept *out,
                         esp_error *err) {
    for (size_t i = 0; i < count; i++) {
        esp_str known;
        ESP_TRY(esp_memo_get(r->featurizer->vectors, descriptors[i], r->arena, &known, err));
        out[i].vector = (const float *)known.ptr;
        if (!known.ptr)
            ESP_TRY(esp_set_add(&r->texts, r->arena, descriptors[i], &(int32_t){0}, err));
    }
    return ESP_OK;
}

static esp_status remember(const reading *r, esp_error *err) {
    const size_t bytes = (size_t)r->featurizer->shape.dim * sizeof(float);
    for (size_t i = 0; i < r->texts.keys.len; i++)
        ESP_TRY(esp_memo_put(r->featurizer->vectors, r->texts.keys.items[i],
                             (esp_str){(const char *)r->replies[i].state, bytes}, err));
    return ESP_OK;
}

static esp_status encode(esp_featurizer *s, esp_arena *arena, const esp_str *descriptors,
                         size_t count, bool in_job, esp_percept *out, esp_error *err) {
    reading r = {s, arena};
    pthread_mutex_lock(&s->lock);
    esp_status status = recall(&r, descriptors, count, out, err);
    pthread_mutex_unlock(&s->lock);
    if (status || !r.texts.keys.len) return status;
    ESP_TRY(s->encoder ? embed_texts(&r, err)
            : in_job   ? read_texts(&r, 0, err)
                       : esp_engine_run(s->reader.lm->engine, 1, 1, read_texts, &r, err));
    for (size_t i = 0; i < count; i++)
        if (!out[i].vector) out[i].vector = r.replies[esp_set_find(&r.texts, descriptors[i])].state;
    pthread_mutex_lock(&s->lock);
    status = remember(&r, err);
    pthread_mutex_unlock(&s->lock);
    return status;
}

esp_status esp_featurizer_perceive(esp_featurizer *s, esp_arena *arena, const esp_str *descriptors,
                                   size_t count, bool of_actions, bool in_job, esp_percept **out,
                                   esp_error *err) {
    const bool are_ids = of_actions ? s->shape.slots : s->input_kind == ESP_INPUT_KIND_FEATURES;
    ESP_ALLOC(arena, *out, count);
    if (!are_ids && s->shape.dim) return encode(s, arena, descriptors, count, in_job, *out, err);
    for (size_t i = 0; i < count; i++) {
        if (are_ids)
            (*out)[i] = (esp_percept){(const int32_t *)descriptors[i].ptr,
                                      descriptors[i].len / sizeof(int32_t)};
        else
            ESP_TRY(hash_words(arena, descriptors[i], &(*out)[i], err));
    }
    return ESP_OK;
}

esp_status esp_featurizer_sweep(esp_featurizer *s, esp_error *err) {
    return esp_memo_sweep(s->vectors, err);
}
