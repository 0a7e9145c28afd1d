/* llama.cpp fixes much of an architecture by its name, and ignores what it has no key for. So what
 * differs from that must be refused here, or it would load and compute something else. */
#include "export/llama_cpp.h"

#include "export/encode.h"

#include <float.h>
#include <inttypes.h>

typedef struct {
    const char *type; /* config.json's model_type */
    const char *name; /* llama.cpp's architecture */
    esp_activation activation;
    bool interleaves; /* it rotates a head's neighbouring values, and not its two halves */
    bool slows_waves; /* it can scale each rotary frequency by itself */
    bool biases;      /* it adds one after attention */
    bool always_tied;
    bool heads_fill_width;
} family;

static const family families[] = {
    {"llama", "llama", ESP_SILU, .interleaves = true, .slows_waves = true, .biases = true},
    {"mistral", "llama", ESP_SILU, .interleaves = true, .slows_waves = true},
    {"qwen2", "qwen2", ESP_SILU, .heads_fill_width = true},
    {"qwen3", "qwen3", ESP_SILU},
    {"gemma", "gemma", ESP_GELU_TANH, .always_tied = true},
    {"gpt2", "gpt2", ESP_GELU_TANH, .biases = true},
};

typedef struct {
    esp_subject *s;
    const esp_config *c;
    const family *family;
    esp_gguf g;
} plan;

/* How many times slower than the base's own a rotary frequency is. */
static float slowdown(const esp_config *c, int64_t i) {
    return 1 / powf(c->rope_base, (float)(2 * i) / (float)c->head_dim) / c->frequencies[i];
}

static bool has_uneven_slowdown(const esp_config *c) {
    for (int64_t i = 1; c->frequencies && i < c->head_dim / 2; i++)
        if (fabsf(slowdown(c, i) / slowdown(c, 0) - 1) > 1e-5F) return true;
    return false;
}

static const char *find_obstacle(const esp_config *c, const family *f) {
    if (c->activation != f->activation) return "this activation function";
    if (c->biased[ESP_O] && !f->biases) return "\"attention_bias\"";
    if (!c->tied && f->always_tied) return "a head that is not the embedding";
    if (esp_q_dim(c) != c->dim && f->heads_fill_width) return "this \"head_dim\"";
    if (has_uneven_slowdown(c) && !f->slows_waves) return "this rotary scaling";
    return NULL;
}

static esp_status find_family(plan *p, esp_error *err) {
    for (size_t i = 0; i < ESP_COUNT(families); i++)
        if (!strcmp(families[i].type, p->c->type)) p->family = &families[i];
    if (!p->family)
        return esp_fail(err, ESP_ERR_UNSUPPORTED,
                        "GGUF is written only for causal models, and this is a %s; " ESP_USE_MERGED,
                        p->c->type);
    if (p->s->value_head)
        return esp_fail(err, ESP_ERR_UNSUPPORTED,
                        "this is a critic, whose value head llama.cpp cannot use; " ESP_USE_MERGED);
    const char *obstacle = find_obstacle(p->c, p->family);
    if (!obstacle) return ESP_OK;
    return esp_fail(err, ESP_ERR_UNSUPPORTED,
                    "%s/config.json: llama.cpp cannot run a %s with %s; " ESP_USE_MERGED,
                    p->s->source.folder, p->c->type, obstacle);
}

/* llama.cpp has no sliding window for these families. Up to its length, a window does nothing. */
static int64_t usable_context(const plan *p) {
    int64_t context = p->c->max_positions;
    for (int64_t i = 0; i < p->c->layers; i++)
        if (p->c->windows[i]) context = ESP_MIN(context, p->c->windows[i]);
    if (context < p->c->max_positions)
        esp_warn(p->s->monitor,
                 "llama.cpp has no sliding window for a %s, so the file's context is the window's "
                 "%" PRId64 " tokens",
                 p->c->type, context);
    return context;
}

static esp_status add_slowdowns(plan *p, esp_error *err) {
    const int64_t count = p->c->head_dim / 2;
    float *factors;
    ESP_ALLOC(p->s->arena, factors, count);
    for (int64_t i = 0; i < count; i++) factors[i] = slowdown(p->c, i);
    ESP_PUSH(p->s->arena, p->g.tensors,
             (esp_outgoing){"rope_freqs.weight", 0, count, esp_matrix(factors, 1, count)});
    return ESP_OK;
}

static esp_status add_shape(plan *p, esp_error *err) {
    const esp_config *c = p->c;
    esp_gguf *g = &p->g;
    g->section = p->family->name;
    esp_gguf_count(g, "vocab_size", c->vocab);
    esp_gguf_count(g, "context_length", usable_context(p));
    esp_gguf_count(g, "embedding_length", c->dim);
    esp_gguf_count(g, "block_count", c->layers);
    esp_gguf_count(g, "feed_forward_length", c->mlp_dim);
    esp_gguf_count(g, "attention.head_count", c->heads);
    esp_gguf_count(g, "attention.head_count_kv", c->kv_heads);
    esp_gguf_count(g, "attention.key_length", c->head_dim);
    esp_gguf_count(g, "attention.value_length", c->head_dim);
    esp_gguf_real(
        g, c->layer_norm ? "attention.layer_norm_epsilon" : "attention.layer_norm_rms_epsilon",
        c->norm_epsilon);
    if (!c->frequencies) return ESP_OK;
    esp_gguf_count(g, "rope.dimension_count", c->head_dim);
    esp_gguf_real(g, "rope.freq_base", c->rope_base);
    if (has_uneven_slowdown(c)) return add_slowdowns(p, err);
    if (slowdown(c, 0) == 1) return ESP_OK;
    esp_gguf_text(g, "rope.scaling.type", ESP_STR("linear"));
    esp_gguf_real(g, "rope.scaling.factor", slowdown(c, 0));
    return ESP_OK;
}

static esp_status add_sampling(plan *p, esp_error *err) {
    static const char *const reals[][2] = {
        {"temperature", "temp"}, {"top_p", "top_p"}, {"min_p", "min_p"}};
    json_object *settings, *value;
    ESP_TRY(esp_subject_settings(p->s, "generation_config.json", &settings, err));
    p->g.section = "general.sampling";
    for (size_t i = 0; i < ESP_COUNT(reals); i++)
        if (esp_json_is_number(value = esp_json_get(settings, reals[i][0])))
            esp_gguf_real(&p->g, reals[i][1], (float)json_object_get_double(value));
    if (esp_json_is_number(value = esp_json_get(settings, "top_k")))
        esp_gguf_signed(&p->g, "top_k", json_object_get_int(value));
    return ESP_OK;
}

/* A part of a layer, or of the model. */
typedef struct {
    const char *name;
    const esp_module *module;
    int64_t interleave;
    esp_lora lora;
} part;

static esp_status add_tensor(plan *p, const char *lead, part from, const char *ending,
                             const esp_param *param, esp_error *err) {
    esp_outgoing t;
    if (!param) return ESP_OK;
    ESP_TRY(esp_outgoing_of(p->s, param, &t, err));
    ESP_NEED(t.name = esp_format(p->s->arena, "%s%s.%s", lead, from.name, ending));
    t.write_transposed = false;
    t.interleave = param == from.lora.a ? 0 : from.interleave;
    if (!t.rows && param == from.module->weight) t.offset = p->c->gain_offset;
    ESP_PUSH(p->s->arena, p->g.tensors, t);
    return ESP_OK;
}

static esp_status add_part(plan *p, const char *lead, part from, esp_error *err) {
    if (p->s->config->adapter_only) {
        ESP_TRY(add_tensor(p, lead, from, "weight.lora_a", from.lora.a, err));
        return add_tensor(p, lead, from, "weight.lora_b", from.lora.b, err);
    }
    ESP_TRY(add_tensor(p, lead, from, "weight", from.module->weight, err));
    return add_tensor(p, lead, from, "bias", from.module->bias, err);
}

static esp_status add_layer(plan *p, int64_t i, esp_error *err) {
    const esp_layer *layer = &p->s->model->layers[i];
    const char *const names[ESP_PROJECTIONS] = {
        [ESP_Q] = layer->projections[ESP_K].weight ? "attn_q" : "attn_qkv",
        [ESP_K] = "attn_k",
        [ESP_V] = "attn_v",
        [ESP_O] = "attn_output",
        [ESP_GATE] = layer->projections[ESP_UP].weight ? "ffn_gate" : "ffn_up",
        [ESP_UP] = "ffn_up",
        [ESP_DOWN] = "ffn_down",
    };
    const part norms[] = {{"attn_norm", &layer->attention_norm},
                          {"attn_q_norm", &layer->q_norm},
                          {"attn_k_norm", &layer->k_norm},
                          {"ffn_norm", &layer->mlp_norm}};
    const char *lead = esp_format(p->s->arena, "blk.%" PRId64 ".", i);
    ESP_NEED(lead);
    for (size_t k = 0; k < ESP_COUNT(norms); k++) ESP_TRY(add_part(p, lead, norms[k], err));
    for (esp_projection k = 0; k < ESP_PROJECTIONS; k++) {
        part projection = {names[k], &layer->projections[k]};
        if (p->family->interleaves && k <= ESP_K) projection.interleave = p->c->head_dim;
        if (p->s->adapter) projection.lora = p->s->adapter->layers[i][k];
        ESP_TRY(add_part(p, lead, projection, err));
    }
    return ESP_OK;
}

static esp_status add_tensors(plan *p, esp_error *err) {
    const esp_model *m = p->s->model;
    ESP_TRY(add_part(p, "", (part){"token_embd", &m->tokens}, err));
    ESP_TRY(add_part(p, "", (part){"position_embd", &m->positions}, err));
    for (int64_t i = 0; i < p->c->layers; i++) ESP_TRY(add_layer(p, i, err));
    ESP_TRY(add_part(p, "", (part){"output_norm", &m->final_norm}, err));
    return p->c->tied ? ESP_OK : add_part(p, "", (part){"output", &m->head}, err);
}

static esp_status choose_types(plan *p, esp_error *err) {
    const esp_outgoings list = p->g.tensors;
    size_t unquantised = 0;
    esp_dtype dtype;
    ESP_TRY(esp_outgoings_type(p->s, list, true, &dtype, err));
    esp_gguf_file_type(&p->g, dtype);
    for (esp_outgoing *t = list.items; t < list.items + list.len; t++) {
        if (!t->rows || !strcmp(t->name, "position_embd.weight")) continue; /* these stay fp32 */
        const bool in_layer = esp_str_starts(esp_cstr(t->name), ESP_STR("blk."));
        const bool odd = esp_is_quantised(dtype) && t->cols % ESP_QUANT_BLOCK;
        t->dtype = odd ? ESP_F16 : dtype == ESP_Q4 && !in_layer ? ESP_Q8 : dtype;
        unquantised += odd;
    }
    if (unquantised)
        esp_note(p->s->monitor, "%zu matrices are f16, since their rows are no multiple of %d long",
                 unquantised, ESP_QUANT_BLOCK);
    return ESP_OK;
}

/* llama.cpp scales by alpha / rank, but takes an alpha of 0 to mean no scaling. */
static void describe_adapter(plan *p) {
    const esp_adapter *a = p->s->adapter;
    const float alpha = (float)(a->rank_stabilised ? a->alpha * sqrt((double)a->rank) : a->alpha);
    p->g.section = "adapter";
    esp_gguf_text(&p->g, "type", ESP_STR("lora"));
    esp_gguf_real(&p->g, "lora.alpha", alpha != 0 ? alpha : FLT_MIN);
    if (p->s->new_template)
        esp_warn(p->s->monitor,
                 "the adapter's chat template is not its base's, and a GGUF adapter holds none; "
                 "give it to llama.cpp with --chat-template-file");
}

static esp_str name_of(const char *path) {
    const char *slash = strrchr(path, '/');
    esp_str name = esp_cstr(slash ? slash + 1 : path);
    if (esp_str_ends(name, ESP_STR(".gguf"))) name.len -= strlen(".gguf");
    return esp_str_slice(name, 0, esp_utf8_valid_prefix(name));
}

esp_status esp_export_gguf(esp_subject *s, const char *path, esp_error *err) {
    plan p = {s, &s->model->config, .g = {{s->arena}, .section = "general"}};
    ESP_TRY(find_family(&p, err));
    esp_gguf_text(&p.g, "architecture", esp_cstr(p.family->name));
    esp_gguf_text(&p.g, "type", s->config->adapter_only ? ESP_STR("adapter") : ESP_STR("model"));
    esp_gguf_text(&p.g, "name", name_of(s->config->out));
    if (s->config->adapter_only) {
        describe_adapter(&p);
    } else {
        ESP_TRY(add_sampling(&p, err));
        ESP_TRY(add_shape(&p, err));
        ESP_TRY(esp_gguf_add_vocabulary(&p.g, s, err));
    }
    ESP_TRY(add_tensors(&p, err));
    ESP_TRY(choose_types(&p, err));
    return esp_gguf_write(&p.g, s, path, err);
}
