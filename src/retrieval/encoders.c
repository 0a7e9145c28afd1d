#include "retrieval/encoders.h"

#define USUAL_EMBEDDER "sentence-transformers/all-MiniLM-L6-v2"
#define USUAL_CROSS_ENCODER "cross-encoder/ms-marco-MiniLM-L6-v2"
static const esp_lru_shelf shelf = {1, 1 << 20, 256 << 20};

#define FIELD(f) ESP_FIELD(esp_encoders_config, f)
static const esp_option options[] = {
    {FIELD(embedder), .initial = USUAL_EMBEDDER, .value = "X", .input = true,
     .help = "The encoder that makes vectors. With none, search is by BM25 alone."},
    {FIELD(cross_encoder), .initial = USUAL_CROSS_ENCODER, .value = "X", .input = true,
     .help = "The encoder that scores a question with a document; or none."},
    {FIELD(cache), .value = "FILE", .incidental = true,
     .help = "Keeps summaries, vectors and scores for later runs; none keeps them for this one. It "
             "is otherwise in the user's cache folder."},
};
const esp_option_group esp_encoders_options =
    ESP_GROUP("Encoders for search", NULL, esp_encoders_config, options);

static bool is_none(const char *name) { return !*name || !strcmp(name, ESP_NO_ENCODER); }

static esp_status open_one(esp_encoders *e, const char *name, esp_cached_encoder *out,
                           esp_error *err) {
    esp_encoder *model;
    esp_digest weights;
    ESP_TRY(
        esp_encoder_open(e->arena, &(esp_lm_config){name}, &e->machine, e->monitor, &model, err));
    ESP_TRY(esp_lm_fingerprint(model->lm, e->monitor, &weights, err));
    const int64_t pooling[] = {model->pooling.mode, model->pooling.max_length};
    const esp_str fields[] = {esp_cstr(weights.hex), {(const char *)pooling, sizeof pooling}};
    out->model = model;
    out->name = model->lm->source.adapter ? name : model->lm->source.name;
    return esp_lru_key(fields, ESP_COUNT(fields), &out->identity, err);
}

static esp_status open_or_do_without(esp_encoders *e, const char *name, const char *usual,
                                     const char *loss, esp_cached_encoder *out, esp_error *err) {
    out->name = ESP_NO_ENCODER;
    if (is_none(name)) return ESP_OK;
    const esp_status status = open_one(e, name, out, err);
    if (strcmp(name, usual) != 0 || (status != ESP_ERR_INPUT && status != ESP_ERR_IO))
        return status;
    esp_warn(e->monitor, "%s, since %s cannot be had: %s", loss, name, err->message);
    return ESP_OK;
}

esp_status esp_encoders_open(esp_arena *arena, const esp_options *given, const esp_monitor *monitor,
                             esp_encoders **out, esp_error *err) {
    const esp_machine_config *machine = esp_options_get(given, &esp_machine_options);
    ESP_ALLOC(arena, *out, 1);
    esp_encoders *e = *out;
    *e = (esp_encoders){arena, esp_options_get(given, &esp_encoders_options), .monitor = monitor};
    if (machine) e->machine = *machine;
    const char *path = e->config->cache;
    if (!path && esp_cache_path(arena, "research/cache.sqlite", &path, err)) path = NULL;
    ESP_TRY(esp_lru_open(arena, path && !is_none(path) ? path : NULL, monitor, &e->cache, err));
    ESP_TRY_AT(open_or_do_without(e, e->config->embedder, USUAL_EMBEDDER,
                                  "search falls back on BM25 alone", &e->embedder, err),
               err, "--embedder");
    if (e->embedder.model) e->dim = e->embedder.model->dim;
    return ESP_OK;
}

esp_status esp_encoders_open_cross(esp_encoders *e, esp_error *err) {
    if (e->cross.name) return ESP_OK;
    ESP_TRY_AT(open_or_do_without(e, e->config->cross_encoder, USUAL_CROSS_ENCODER,
                                  "nothing is cross-encoded", &e->cross, err),
               err, "--cross-encoder");
    if (!e->cross.model || e->cross.model->labels == 1) return ESP_OK;
    return esp_fail(err, ESP_ERR_INPUT,
                    "--cross-encoder: %s does not give one score for a pair; name one such as %s",
                    e->cross.name, USUAL_CROSS_ENCODER);
}

/* Vectors, or with a question scores, of which the model computes only what the cache lacks. */
static esp_status compute(esp_arena *scratch, esp_encoders *e, const esp_str *question,
                          const esp_str *texts, size_t count, float *out, esp_error *err) {
    const esp_cached_encoder *by = question ? &e->cross : &e->embedder;
    const size_t width = question ? 1 : e->dim, bytes = width * sizeof(float);
    esp_digest *keys;
    esp_str *values, *lacking, *questions;
    size_t *places, misses = 0;
    float *fresh;
    ESP_ALLOC(scratch, keys, count);
    ESP_ALLOC(scratch, values, count);
    ESP_ALLOC(scratch, lacking, count);
    ESP_ALLOC(scratch, questions, count);
    ESP_ALLOC(scratch, places, count);
    ESP_ALLOC(scratch, fresh, count * width);
    for (size_t i = 0; i < count; i++) {
        if (question) questions[i] = *question;
        const esp_str fields[] = {esp_cstr(by->identity.hex), texts[i], questions[i]};
        ESP_TRY(esp_lru_key(fields, question ? 3 : 2, &keys[i], err));
    }
    esp_lru_get(e->cache, shelf, keys, count, scratch, values);
    for (size_t i = 0; i < count; i++) {
        if (values[i].len == bytes) {
            memcpy(out + i * width, values[i].ptr, bytes);
            continue;
        }
        keys[misses] = keys[i];
        lacking[misses] = texts[i];
        places[misses++] = i;
    }
    ESP_TRY(question ? esp_encoder_score(by->model, questions, lacking, misses, fresh, err)
                     : esp_encoder_embed(by->model, lacking, misses, true, fresh, err));
    for (size_t i = 0; i < misses; i++) {
        values[i] = (esp_str){(const char *)(fresh + i * width), bytes};
        memcpy(out + places[i] * width, values[i].ptr, bytes);
    }
    esp_lru_put(e->cache, shelf, keys, misses, values);
    e->computed += (int64_t)misses;
    return ESP_OK;
}

esp_status esp_encoders_embed(esp_encoders *e, esp_arena *arena, const esp_str *texts, size_t count,
                              float **out, esp_error *err) {
    *out = NULL;
    if (!e->dim) return ESP_OK;
    ESP_ALLOC(arena, *out, count * e->dim);
    return ESP_WITH_ARENA(compute, e, NULL, texts, count, *out, err);
}

esp_status esp_encoders_compare(esp_encoders *e, esp_arena *arena, esp_str question,
                                const esp_str *texts, size_t count, float **out, esp_error *err) {
    ESP_ALLOC(arena, *out, count);
    return ESP_WITH_ARENA(compute, e, &question, texts, count, *out, err);
}
