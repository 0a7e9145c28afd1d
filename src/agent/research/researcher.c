#include "agent/research/researcher.h"
#include "base/json_values.h"

enum { AUTO, EXTRACTIVE, GENERATIVE };
enum { CARD_VERSION = 1, LOCAL_REFINE_CALLS = 16, WEB_REFINE_CALLS = 4 };
#define CARD ESP_RESEARCHER_NAME ".json"

#define FIELD(f) ESP_FIELD(esp_researcher_config, f)
static const esp_option options[] = {
    {FIELD(researcher), .value = "RUN", .input = true,
     .help = "What train --method ranker or research has learned."},
    {FIELD(authority), .value = "FILE", .input = true,
     .help = "A JSON object from the ends of host names to the trust in them, from 0 to 1, for a "
             "trained ranker."},
    {FIELD(answer), .initial = "auto", .choices = "auto|extractive|generative",
     .help =
         "Sentences from the sources, or what --model writes from them and the sources bear out; "
         "auto is the second if there is a model."},
};
const esp_option_group esp_researcher_options =
    ESP_GROUP("Research agent", NULL, esp_researcher_config, options);

#define TACTIC(f) ESP_FIELD(esp_tactics_config, f)
static const esp_option tactics[] = {
    {TACTIC(results), .initial = "20", .min = 1, .max = 500, .help = "That a search adds."},
    {TACTIC(rerank), .initial = "10", .min = 1, .max = 1000,
     .help = "The best results, which the cross-encoder scores."},
    {TACTIC(refine), .help = "A policy may refine its query by a tree search."},
    {TACTIC(think), .help = "It may answer by a tree of sub-questions."},
    {TACTIC(recall), .help = "It may look in the knowledge base."},
    {TACTIC(refine_calls), .initial = "0", .max = 1000,
     .help = "Searches in a refinement; 0 is 16, or 4 on the web."},
    {TACTIC(random_edits), .help = "A refinement edits at random, as a baseline."},
    {TACTIC(lookahead), .initial = "0", .max = 1,
     .help = "The world model's share in each choice, once it predicts rewards better than their "
             "means do. With 0, none is trained."},
};
const esp_option_group esp_tactics_options =
    ESP_GROUP("The research agent's actions", "research", esp_tactics_config, tactics);

/* The options that a trained agent brings along: a ranker's, a policy's, and where it searched. */
static const char *const of_ranker[] = {"retriever", "research.rerank", "authority", NULL};
static const char *const of_policy[] = {"research.results",      "research.refine",
                                        "research.think",        "research.recall",
                                        "research.refine_calls", NULL};
static const char *const of_place[] = {"backend", "corpus", "backend_url", NULL};

esp_status esp_researcher_find(esp_arena *arena, const char *name, const char **folder,
                               esp_error *err) {
    ESP_NEED(*folder = esp_path(arena, name, ESP_RESEARCHER_NAME));
    if (!esp_is_folder(*folder)) *folder = name;
    const char *card = esp_path(arena, *folder, CARD);
    ESP_NEED(card);
    if (!esp_exists(card)) *folder = NULL;
    return ESP_OK;
}

typedef struct {
    const char *folder, *path;
    json_object *json; /* NULL with no --researcher */
} card;

static esp_status read_card(esp_arena *arena, const esp_options *given, card *out, esp_error *err) {
    const char *name =
        ((esp_researcher_config *)esp_options_get(given, &esp_researcher_options))->researcher;
    int64_t version = 0;
    *out = (card){0};
    if (!name) return ESP_OK;
    ESP_TRY(esp_researcher_find(arena, name, &out->folder, err));
    if (!out->folder)
        return esp_fail(err, ESP_ERR_INPUT,
                        "%s holds no " CARD "; name a run of train --method ranker or research",
                        name);
    ESP_NEED(out->path = esp_path(arena, out->folder, CARD));
    ESP_TRY(esp_json_load(arena, out->path, &out->json, err));
    ESP_TRY_AT(esp_json_int(out->json, "version", 0, INT32_MAX, &version, err), err, "%s",
               out->path);
    if (version == CARD_VERSION) return ESP_OK;
    return esp_fail(err, ESP_ERR_UNSUPPORTED, "%s has format version %d; use a newer Espalier",
                    out->path, (int)version);
}

static esp_status prefer_all(esp_options *given, json_object *saved, esp_error *err) {
    if (!json_object_is_type(saved, json_type_object)) return ESP_OK;
    json_object_object_foreach(saved, key, value) {
        const char *text = esp_json_str(value).ptr;
        if (value && !text) ESP_NEED(text = esp_json_print(given->arena, value));
        if (value) ESP_TRY(esp_options_prefer(given, key, text, err));
    }
    return ESP_OK;
}

esp_status esp_researcher_inherit(esp_options *given, esp_error *err) {
    const esp_backend_config *place = esp_options_get(given, &esp_backend_options);
    card c;
    ESP_TRY(read_card(given->arena, given, &c, err));
    ESP_TRY_AT(prefer_all(given, esp_json_get(c.json, "options"), err), err, "%s", c.path);
    if (place->backend || place->corpus || place->backend_url) return ESP_OK;
    ESP_TRY_AT(prefer_all(given, esp_json_get(c.json, "searched"), err), err, "%s", c.path);
    return ESP_OK;
}

static esp_status load_weights(esp_params *params, const char *folder, const char *name,
                               esp_error *err) {
    const char *path = esp_format(params->arena, "%s/%s.safetensors", folder, name);
    ESP_NEED(path);
    ESP_TRY(esp_params_read(params, params->values, path, err));
    esp_params_refresh(params);
    return ESP_OK;
}

static esp_status load(esp_arena *arena, esp_researcher *r, card c, esp_error *err) {
    const json_object *ranker = esp_json_get(c.json, "ranker"),
                      *policy = esp_json_get(c.json, "policy");
    int64_t learned = 0;
    if (ranker) {
        ESP_TRY(esp_ranker_new(arena, r->dev, (esp_rng){0}, &r->ranker, err));
        ESP_TRY_AT(esp_ranker_get(r->ranker, ranker, err), err, "%s", c.path);
        ESP_TRY(load_weights(&r->ranker->params, c.folder, "ranker", err));
        r->tools.library.ranker = r->ranker;
    }
    ESP_TRY_AT(esp_json_int(policy, "actions", 0, UINT16_MAX, &learned, err), err, "%s", c.path);
    r->learned = (unsigned)learned | 1U << ESP_DO_ABSTAIN;
    for (esp_net_kind k = 0; policy && k < ESP_RESEARCH_NETS; k++) {
        bool is_there = k == ESP_WORKER;
        if (!is_there)
            ESP_TRY_AT(esp_json_bool(policy, esp_net_names[k], &is_there, err), err, "%s", c.path);
        if (!is_there) continue;
        ESP_TRY(esp_net_new(arena, r->dev, k, (esp_rng){0}, &r->policy.nets[k], err));
        ESP_TRY(load_weights(&r->policy.nets[k]->params, c.folder, esp_net_names[k], err));
    }
    return ESP_OK;
}

/* Its features would mean something else with other vectors. */
static bool fits(const esp_researcher *r, card c) {
    const esp_cached_encoder *embedder = &r->tools.library.encoders->embedder;
    if (esp_str_equal(esp_json_str(esp_json_get(c.json, "embedder")),
                      esp_cstr(embedder->identity.hex)))
        return true;
    esp_warn(r->tools.monitor, "%s was trained with another embedder than %s, so it is not used",
             c.folder, embedder->name);
    return false;
}

static esp_status open_generator(esp_arena *arena, esp_research_tools *d, const esp_role *writer,
                                 int answer, esp_error *err) {
    if (!writer || !esp_role_has_model(writer))
        return answer == GENERATIVE
                   ? esp_fail(err, ESP_ERR_INPUT, "--answer generative needs --model")
                   : ESP_OK;
    d->generates = answer != EXTRACTIVE;
    ESP_ALLOC(arena, d->generator, 1);
    d->generator->role = *writer;
    if (writer->lm) ESP_TRY(esp_codec_require(&writer->lm->codec, false, err));
    return esp_role_identify(writer, d->monitor, arena, &d->generator->identity, err);
}

esp_status esp_researcher_open(esp_arena *arena, const esp_options *given, const esp_role *writer,
                               const esp_monitor *monitor, esp_researcher **out, esp_error *err) {
    const esp_researcher_config *config = esp_options_get(given, &esp_researcher_options);
    const esp_tactics_config *t = esp_options_get(given, &esp_tactics_options);
    card c;
    ESP_ALLOC(arena, *out, 1);
    esp_researcher *r = *out;
    esp_library *l = &r->tools.library;
    *r = (esp_researcher){given, .policy.lookahead = t->lookahead};
    r->tools = (esp_research_tools){.monitor = monitor,
                                    (size_t)t->results,
                                    (size_t)t->rerank,
                                    t->refine_calls,
                                    t->random_edits};
    ESP_TRY(esp_backend_check(esp_options_get(given, &esp_backend_options), err));
    ESP_TRY(read_card(arena, given, &c, err));
    ESP_TRY(open_generator(arena, &r->tools, writer, config->answer, err));
    if (config->authority)
        ESP_TRY(esp_authority_load(arena, config->authority, &l->authority, err));
    ESP_TRY(esp_device_open(arena, ESP_DEVICE_CPU, 1, 0, &r->dev, err));
    ESP_TRY(esp_tape_new(arena, r->dev, &l->tape, err));
    ESP_TRY(esp_encoders_open(arena, given, monitor, &l->encoders, err));
    if (r->tools.generator) r->tools.generator->cache = l->encoders->cache;
    if (c.json && fits(r, c)) ESP_TRY(load(arena, r, c, err));
    ESP_TRY(esp_backend_open(arena, given, l->encoders, &l->backend, err));
    esp_kb *index = l->backend->index;
    if (!t->refine_calls) r->tools.refine_calls = index ? LOCAL_REFINE_CALLS : WEB_REFINE_CALLS;
    if (!index) return esp_analyser_new(arena, ESP_TERMS_UNICODE, &l->analyser, err);
    l->analyser = esp_kb_analyser(index);
    return ESP_OK;
}

unsigned esp_researcher_actions(const esp_researcher *r) {
    const esp_tactics_config *t = esp_options_get(r->options, &esp_tactics_options);
    return UINT16_MAX & ~(!t->refine << ESP_DO_REFINE | !t->think << ESP_DO_THINK |
                          !t->recall << ESP_DO_RECALL | !r->tools.generator << ESP_DO_REWRITE);
}

static void put_settings(const esp_researcher *r, const char *const *keys, esp_buf *b) {
    for (; *keys; keys++) {
        esp_buf value = {b->arena};
        esp_setting_value(esp_options_find(r->options, esp_cstr(*keys)), &value);
        b->failed |= value.failed;
        esp_put_raw(b, *keys, (esp_str){value.ptr, value.len});
    }
}

static void put_options(const esp_researcher *r, esp_buf *b) {
    const esp_encoders *e = r->tools.library.encoders;
    esp_put_open(b, "options", '{');
    esp_put_text(b, "embedder", e->embedder.name);
    esp_put_text(b, "cross_encoder", e->cross.name);
    put_settings(r, of_ranker, b);
    if (r->policy.nets[ESP_WORKER]) {
        esp_put_real(b, "research.lookahead", r->policy.lookahead);
        put_settings(r, of_policy, b);
    }
    esp_put_close(b, '}');
    esp_put_open(b, "searched", '{');
    put_settings(r, of_place, b);
    esp_put_close(b, '}');
}

static esp_status describe(esp_arena *arena, const esp_researcher *r, const char *folder,
                           esp_error *err) {
    const char *path = esp_path(arena, folder, CARD),
               *weights = esp_path(arena, folder, "ranker.safetensors");
    esp_buf b = {arena};
    ESP_NEED(path && weights);
    esp_put_open(&b, NULL, '{');
    esp_put_int(&b, "version", CARD_VERSION);
    esp_put_text(&b, "embedder", r->tools.library.encoders->embedder.identity.hex);
    put_options(r, &b);
    if (r->ranker) {
        ESP_TRY(esp_params_write(&r->ranker->params, r->ranker->params.values, weights, err));
        esp_put_open(&b, "ranker", '{');
        esp_ranker_put(r->ranker, &b);
        esp_put_close(&b, '}');
    }
    if (r->policy.nets[ESP_WORKER]) {
        esp_put_open(&b, "policy", '{');
        esp_put_int(&b, "actions", r->learned);
        for (esp_net_kind k = ESP_MANAGER; k < ESP_RESEARCH_NETS; k++)
            esp_put_bool(&b, esp_net_names[k], r->policy.nets[k] != NULL);
        esp_put_close(&b, '}');
    }
    esp_put_close(&b, '}');
    return esp_json_save(&b, path, err);
}

esp_status esp_researcher_describe(const esp_researcher *r, const char *folder, esp_error *err) {
    return ESP_WITH_ARENA(describe, r, folder, err);
}

esp_status esp_researcher_hash(const esp_researcher *r, esp_hash *hash, esp_error *err) {
    const esp_library *l = &r->tools.library;
    esp_hash_add(hash, esp_cstr(l->encoders->embedder.identity.hex));
    esp_hash_add(hash, esp_cstr(l->encoders->cross.identity.hex));
    if (l->authority) {
        const char *spelled = esp_json_print_as_digested(l->authority, JSON_C_TO_STRING_SPACED);
        ESP_NEED(spelled);
        esp_hash_add(hash, esp_cstr(spelled));
    }
    if (l->ranker) {
        const esp_mat values = l->ranker->params.values;
        esp_hash_add(hash, (esp_str){values.data, (size_t)values.cols * sizeof(float)});
    }
    return l->backend->index ? esp_kb_hash(l->backend->index, hash, err) : ESP_OK;
}
