#include "agent/search/thoughts.h"

#include "base/encoding.h"
#include "base/json_values.h"
#include "base/top.h"
#include "role/beam.h"
#include "role/score.h"

#include <stdlib.h>

#define REQUEST "Work this out in short steps, one on each line, and then give the answer."
enum { LARGEST_FILE = 16 << 20 };

#define FIELD(f) ESP_FIELD(esp_thoughts_config, f)
static const esp_option options[] = {
    {FIELD(branches), .initial = "5", .min = 1, .max = 256,
     .help = "Thoughts that are sampled at each node. Equal ones are merged."},
    {FIELD(depth), .initial = "4", .min = 1, .max = 256,
     .help = "Sampled thoughts before the answer."},
    {FIELD(tokens), .initial = "32", .min = 1, .max = 1 << 20,
     .help = "The most in a thought, which is one line."},
    {FIELD(file), .value = "FILE", .input = true,
     .help = "A fixed tree to choose from: a JSON object that maps each thought to those that may "
             "follow it."},
    {FIELD(world_model), .value = "DIR", .input = true,
     .help = "A world model of text, whose likelihoods are the thoughts' priors in place of the "
             "model's own."},
    {FIELD(verifier), .value = "COMMAND",
     .help =
         "A program that reads lines of {\"query\", \"thoughts\", \"answer\"}, and answers each "
         "with a score from 0 to 1. A score of 1 ends the search."},
    {FIELD(timeout), .initial = "60", .min = 0.001, .max = 1e6,
     .help = "Seconds that it may take to answer."},
};
const esp_option_group esp_thoughts_options =
    ESP_GROUP("Tree of thoughts", "thoughts", esp_thoughts_config, options);

/* A thought that may come next. */
typedef struct {
    esp_str text;
    json_object *outline; /* of what may follow it */
    double logp, tokens;
    double copies;
} option;
typedef ESP_VEC(option) option_list;

/* An outline is an object of thoughts with their own outlines, a list of outlines, one thought, or
 * null. */
static esp_status read_outline(esp_arena *arena, json_object *outline, option_list *out,
                               esp_error *err) {
    if (json_object_is_type(outline, json_type_object)) {
        json_object_object_foreach(outline, thought, below)
            ESP_PUSH(arena, *out, (option){esp_cstr(thought), below, .copies = 1});
    } else if (json_object_is_type(outline, json_type_string)) {
        ESP_PUSH(arena, *out, (option){esp_json_str(outline), .copies = 1});
    } else if (outline && !json_object_is_type(outline, json_type_array)) {
        const char *given = esp_json_print(arena, outline);
        ESP_NEED(given);
        return esp_fail(err, ESP_ERR_INPUT,
                        "%.100s is no thought; give text, a list, an object or null", given);
    }
    for (size_t i = 0; i < esp_json_len(outline); i++)
        ESP_TRY(read_outline(arena, json_object_array_get_idx(outline, i), out, err));
    return ESP_OK;
}

static esp_status check_outline(esp_arena *scratch, json_object *outline, bool top,
                                esp_error *err) {
    option_list all = {0};
    ESP_TRY(read_outline(scratch, outline, &all, err));
    if (top && !all.len) return esp_fail(err, ESP_ERR_INPUT, "it has no thought; add some");
    for (const option *o = all.items; o < all.items + all.len; o++) {
        if (!esp_str_trim(o->text).len)
            return esp_fail(err, ESP_ERR_INPUT, "a thought is empty; remove it");
        ESP_TRY_AT(check_outline(scratch, o->outline, false, err), err, "below \"%.*s\"",
                   ESP_STR_BRIEF(o->text));
    }
    return ESP_OK;
}

esp_status esp_thought_search_open(esp_arena *arena, esp_thought_search *p, esp_error *err) {
    const esp_thoughts_config *c = p->config;
    esp_str text;
    if (c->verifier && p->judge)
        return esp_fail(err, ESP_ERR_INPUT, "give either --thoughts.verifier or --judge.model");
    if (c->file) {
        ESP_TRY(esp_text_read(arena, c->file, LARGEST_FILE, p->monitor, &text, err));
        ESP_TRY_AT(esp_json_parse(arena, text, &p->outline, err), err, "%s", c->file);
        ESP_TRY_AT(ESP_WITH_ARENA(check_outline, p->outline, true, err), err, "%s", c->file);
    }
    const esp_process_limits limits = {c->timeout, ESP_MAX_RECORD, "--thoughts.timeout",
                                       p->monitor};
    return c->verifier ? esp_process_start(arena, c->verifier, limits, &p->verifier, err) : ESP_OK;
}

typedef struct {
    const esp_thought_search *p;
    esp_str query;
    esp_rng rng;
    esp_ids opening;
    esp_search search;
    esp_tape *tape;
    int64_t evaluations;
    struct chain *best; /* of those whose answers were checked */
} thought_tree;

typedef struct chain {
    ESP_VEC(esp_str) thoughts;
    double logp, tokens; /* of them all */
    esp_rng rng;
    option_list next;
    esp_str answer; /* `ptr` is NULL until it is written */
    double score;
} chain;

static esp_status encode(const thought_tree *w, esp_str text, unsigned flags, esp_ids *out,
                         esp_error *err) {
    const esp_codec *codec = &w->p->writer.lm->codec;
    esp_buf quoted = {w->search.arena};
    esp_tokenizer_quote(codec->tokenizer, text, &quoted);
    ESP_TRY(esp_buf_finish(&quoted, &text, err));
    return esp_codec_encode(codec, w->search.arena, text, flags, out, err);
}

/* A model with no chat template continues a text. */
static esp_status open_query(thought_tree *w, esp_error *err) {
    const esp_codec *codec = &w->p->writer.lm->codec;
    esp_buf b = {w->search.arena};
    esp_utterance user = {{"user"}};
    if (w->p->notes.len) esp_buf_printf(&b, "Notes: %.*s\n\n", ESP_STR_ARG(w->p->notes));
    esp_buf_printf(&b, "%s%.*s\n" REQUEST "%s",
                   codec->template ? "" : "Question: ", ESP_STR_ARG(w->query),
                   codec->template ? "" : "\n");
    ESP_TRY(esp_buf_finish(&b, &user.message.content, err));
    if (!codec->template) return encode(w, user.message.content, ESP_ENCODE_WRAP, &w->opening, err);
    return esp_codec_context(codec, b.arena, &user, 1, true, &w->opening, err);
}

static void put_thoughts(esp_buf *b, const chain *t) {
    for (size_t i = 0; i < t->thoughts.len; i++)
        esp_buf_printf(b, "Step %zu: %.*s\n", i + 1, ESP_STR_ARG(t->thoughts.items[i]));
}

/* What the model reads before the next thought, or before the answer. */
static esp_status prompt_after(const thought_tree *w, const chain *t, bool answer, esp_ids *out,
                               esp_error *err) {
    esp_buf b = {w->search.arena};
    esp_str text;
    put_thoughts(&b, t);
    if (answer)
        esp_buf_text(&b, "Answer:");
    else
        esp_buf_printf(&b, "Step %zu:", t->thoughts.len + 1);
    ESP_TRY(esp_buf_finish(&b, &text, err));
    ESP_TRY(esp_ids_joined(b.arena, w->opening, NULL, 0, out, err));
    return encode(w, text, ESP_ENCODE_CONTINUE, out, err);
}

static esp_status check_room(const thought_tree *w, size_t tokens, esp_error *err) {
    if ((int64_t)tokens <= w->p->writer.lm->context) return ESP_OK;
    return esp_fail(
        err, ESP_ERR_INPUT,
        "the query and its thoughts need %zu tokens, and the context has %zu; shorten the "
        "query, or lower --thoughts.depth or --thoughts.tokens",
        tokens, (size_t)w->p->writer.lm->context);
}

static esp_status tidy(esp_arena *arena, esp_str text, esp_str *out, esp_error *err) {
    esp_buf b = {arena};
    esp_buf_add_lossy(&b, esp_str_trim(text));
    return esp_buf_finish(&b, out, err);
}

static esp_role up_to(const thought_tree *w, const char **stop, int64_t tokens) {
    esp_role role = w->p->writer;
    role.sampling.stop = (esp_names){stop, 1};
    role.sampling.max_new_tokens = tokens;
    return role;
}

static esp_status sample_options(const thought_tree *w, chain *t, esp_ids prompt, esp_error *err) {
    const size_t count = (size_t)w->p->config->branches;
    const char *stop = "\n";
    const esp_role role = up_to(w, &stop, w->p->config->tokens);
    esp_arena *arena = w->search.arena;
    esp_request *requests;
    esp_reply *replies;
    ESP_TRY(check_room(w, prompt.len + 1, err));
    ESP_ALLOC(arena, requests, count);
    ESP_ALLOC(arena, replies, count);
    for (size_t i = 0; i < count; i++)
        ESP_TRY(esp_role_request(&role, prompt, esp_rng_fork(esp_rng_named(t->rng, "sample"), i),
                                 &requests[i], err));
    ESP_TRY(esp_engine_ask(role.lm->engine, requests, count, arena, replies, err));
    for (size_t i = 0; i < count; i++) {
        esp_str text;
        size_t at = 0;
        ESP_TRY(tidy(arena, replies[i].text, &text, err));
        while (at < t->next.len && !esp_str_equal(t->next.items[at].text, text)) at++;
        if (text.len && at == t->next.len) ESP_PUSH(arena, t->next, (option){text});
        if (text.len) t->next.items[at].copies++;
    }
    return ESP_OK;
}

/* Sets each option's likelihood as it is written, at temperature 1, and from that the priors. */
static esp_status weigh_options(thought_tree *w, chain *t, esp_ids prompt, esp_search_node *node,
                                esp_error *err) {
    esp_arena *arena = w->search.arena;
    esp_reply *state = NULL;
    esp_ids *texts;
    size_t *from;
    double *logp;
    node->count = t->next.len;
    ESP_ALLOC(arena, texts, node->count);
    ESP_ALLOC(arena, from, node->count);
    ESP_ALLOC(arena, logp, node->count);
    ESP_ALLOC(arena, node->priors, node->count);
    for (size_t a = 0; a < node->count; a++) {
        const char *line = esp_format(arena, " %.*s\n", ESP_STR_ARG(t->next.items[a].text));
        ESP_NEED(line);
        ESP_TRY(esp_ids_joined(arena, prompt, NULL, 0, &texts[a], err));
        ESP_TRY(encode(w, esp_cstr(line), ESP_ENCODE_CONTINUE, &texts[a], err));
        ESP_TRY(check_room(w, texts[a].len, err));
        from[a] = prompt.len;
    }
    ESP_TRY(esp_role_score(&w->p->writer, texts, from, node->count, logp, err));
    if (w->p->world && node->count)
        ESP_TRY(esp_role_states(&w->p->writer, arena, &prompt, 1, &state, err));
    for (size_t a = 0; a < node->count; a++) {
        option *o = &t->next.items[a];
        const esp_ids own = {texts[a].items + prompt.len, texts[a].len - prompt.len};
        o->logp = logp[a];
        o->tokens = (double)ESP_MAX(own.len, 1);
        double mean = o->logp / o->tokens;
        if (state)
            ESP_TRY(esp_drafter_imagine(w->p->world, w->tape, state->state, own, &mean, err));
        node->priors[a] = (float)(mean + log(o->copies));
    }
    esp_softmax(node->priors, node->count);
    return ESP_OK;
}

static esp_status write_answer(const thought_tree *w, chain *t, esp_error *err) {
    const char *stop = w->p->writer.lm->codec.template ? "\n\n" : "\n";
    esp_role role = up_to(w, &stop, w->p->writer.sampling.max_new_tokens);
    esp_ids prompt;
    esp_reply reply = {0};
    role.sampling.temperature = 0;
    ESP_TRY(prompt_after(w, t, true, &prompt, err));
    /* An answer may start on a later line. */
    for (int tries = 0;
         tries < 3 && !esp_str_trim(reply.text).len && (!tries || reply.finish == ESP_FINISH_STOP);
         tries++) {
        ESP_EXTEND(w->search.arena, prompt, reply.ids, reply.len);
        ESP_TRY(check_room(w, prompt.len + 1, err));
        ESP_TRY(esp_role_complete(&role, w->search.arena, prompt, t->rng, &reply, err));
    }
    return tidy(w->search.arena, reply.text, &t->answer, err);
}

static esp_status verify(const thought_tree *w, chain *t, esp_error *err) {
    esp_buf b = {w->search.arena};
    esp_str request, reply;
    char *end;
    esp_put_open(&b, NULL, '{');
    esp_put_str(&b, "query", w->query);
    esp_put_open(&b, "thoughts", '[');
    for (size_t i = 0; i < t->thoughts.len; i++) esp_put_str(&b, NULL, t->thoughts.items[i]);
    esp_put_close(&b, ']');
    esp_put_str(&b, "answer", t->answer);
    esp_buf_text(&b, "}\n");
    ESP_TRY(esp_buf_finish(&b, &request, err));
    const esp_status status = esp_process_ask(w->p->verifier, request, &reply, err);
    if (status) esp_process_abandon(w->p->verifier, err);
    ESP_TRY_AT(status, err, "the verifier");
    const char *text = esp_strdup(b.arena, esp_str_trim(reply));
    ESP_NEED(text);
    t->score = strtod(text, &end);
    if (end > text && !*end && t->score >= 0 && t->score <= 1) return ESP_OK;
    return esp_fail(err, ESP_ERR_INPUT,
                    "the verifier answered \"%.100s\"; have it print a number from 0 to 1", text);
}

static esp_status consult_judge(const thought_tree *w, chain *t, esp_error *err) {
    esp_buf b = {w->search.arena};
    esp_str matter;
    esp_buf_printf(&b, "\n\nQuestion: %.*s\n", ESP_STR_ARG(w->query));
    put_thoughts(&b, t);
    esp_buf_printf(&b, "Answer: %.*s", ESP_STR_ARG(t->answer));
    ESP_TRY(esp_buf_finish(&b, &matter, err));
    return esp_judge_grade(w->p->judge, b.arena, matter, esp_rng_named(t->rng, "judge"),
                           w->p->monitor, &t->score, err);
}

static esp_status score(const thought_tree *w, chain *t, esp_error *err) {
    t->score = t->tokens > 0 ? exp(t->logp / t->tokens) : 0;
    if (!w->p->verifier && !w->p->judge) return ESP_OK;
    ESP_TRY(write_answer(w, t, err));
    return w->p->verifier ? verify(w, t, err) : consult_judge(w, t, err);
}

/* A node is worth what its thoughts would score if they were the last. */
static esp_status evaluate(void *context, esp_search_node *node, esp_error *err) {
    thought_tree *w = context;
    esp_arena *arena = w->search.arena;
    json_object *outline = w->p->outline;
    esp_ids prompt;
    chain *t;
    ESP_ALLOC(arena, t, 1);
    node->state = t;
    t->rng = w->rng;
    if (node->parent) {
        const chain *before = node->parent->state;
        const option *o = &before->next.items[node->action];
        *t = (chain){{0},
                     before->logp + o->logp,
                     before->tokens + o->tokens,
                     esp_rng_fork(before->rng, node->action)};
        ESP_EXTEND(arena, t->thoughts, before->thoughts.items, before->thoughts.len);
        ESP_PUSH(arena, t->thoughts, o->text);
        outline = o->outline;
        ESP_TRY(score(w, t, err));
        if (t->answer.ptr && (!w->best || t->score > w->best->score)) w->best = t;
        w->evaluations++;
        const int64_t most = w->search.config->algorithm == ESP_SEARCH_MCTS
                                 ? w->search.config->simulations
                                 : esp_search_allowance(w->search.config);
        esp_report(w->p->monitor, (esp_progress){"plan", "thoughts", w->evaluations,
                                                 ESP_MAX(most, w->evaluations + 1)});
    }
    node->success = w->p->verifier && t->score == 1;
    if (!node->success && (w->p->outline || node->depth < w->p->config->depth)) {
        ESP_TRY(prompt_after(w, t, false, &prompt, err));
        ESP_TRY(w->p->outline ? read_outline(arena, outline, &t->next, err)
                              : sample_options(w, t, prompt, err));
        ESP_TRY(weigh_options(w, t, prompt, node, err));
    }
    *(node->count ? &node->value : &node->reward) = t->score;
    return ESP_OK;
}

esp_status esp_thought_search_run(const esp_thought_search *p, esp_arena *arena, esp_str query,
                                  esp_rng rng, esp_conclusion *out, esp_error *err) {
    thought_tree w = {p, query, rng};
    esp_search *s = &w.search;
    esp_search_node *last;
    *s = (esp_search){arena, p->search, evaluate, &w, p->monitor, esp_search_allowance(p->search)};
    if (p->world) ESP_TRY(esp_tape_new(arena, p->writer.lm->dev, &w.tape, err));
    ESP_TRY(open_query(&w, err));
    ESP_TRY(esp_search_begin(s, 0, err));
    ESP_TRY(esp_search_run(s, &last, err));
    /* A path that nothing has checked is carried to its end by the priors. */
    const bool unchecked = !w.best;
    for (s->left = INT64_MAX; unchecked && last->count;)
        ESP_TRY(esp_search_child(s, last, esp_search_favourite(last), &last, err));
    chain *t = w.best ? w.best : last->state;
    if (!t->thoughts.len) ESP_TRY(score(&w, t, err));
    if (!t->answer.ptr) ESP_TRY(write_answer(&w, t, err));
    if (w.evaluations)
        esp_report(p->monitor, (esp_progress){"plan", "thoughts", w.evaluations, w.evaluations});
    *out = (esp_conclusion){{t->thoughts.items, t->thoughts.len},
                            t->answer,
                            t->score,
                            p->verifier ? "verifier"
                            : p->judge  ? "judge"
                                        : "likelihood",
                            p->verifier && t->score == 1,
                            w.evaluations};
    return ESP_OK;
}
