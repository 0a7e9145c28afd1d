#include "retrieval/generator.h"

#include "base/set.h"
#include "role/beam.h"
#include "role/score.h"
#include "text/thinking.h"

#include <inttypes.h>

enum { LINE_TOKENS = 48 };
static const esp_lru_shelf shelf = {0, 1024, 64 << 20};

typedef struct {
    esp_arena *arena;
    esp_role role;
    esp_utterance request;
    esp_rng rng;
    const char *const *words;
} job;

static bool chats(const esp_role *role) { return !role->lm || role->lm->codec.template; }

/* A model with no chat template continues the request as a text. */
static esp_status read_request(const job *j, esp_ids *out, bool *no_room, esp_error *err) {
    const esp_lm *lm = j->role.lm;
    esp_buf b = {j->arena};
    esp_str text;
    *out = (esp_ids){0};
    if (chats(&j->role))
        return esp_role_read(
            &j->role, j->arena,
            (esp_question){&(esp_dialogue){(esp_utterance *)&j->request, 1}, .can_shorten = true},
            out, no_room, err);
    esp_tokenizer_quote(lm->codec.tokenizer, j->request.message.content, &b);
    ESP_TRY(esp_buf_finish(&b, &text, err));
    ESP_TRY(esp_codec_encode(&lm->codec, j->arena, text, ESP_ENCODE_WRAP, out, err));
    *no_room =
        (int64_t)out->len + ESP_MIN(j->role.sampling.max_new_tokens, lm->context / 2) > lm->context;
    return ESP_OK;
}

static esp_status write_text(job *j, esp_str *out, esp_error *err) {
    esp_answer answer = {0};
    esp_buf b = {j->arena};
    esp_ids prompt;
    if (chats(&j->role)) {
        const esp_question question = {&(esp_dialogue){&j->request, 1}, j->rng,
                                       .can_shorten = true};
        ESP_TRY(esp_role_answer(&j->role, j->arena, question, &answer, err));
    } else {
        static const char *stop = "\n";
        j->role.sampling.stop = (esp_names){&stop, 1};
        ESP_TRY(read_request(j, &prompt, &answer.no_room, err));
        if (!answer.no_room)
            ESP_TRY(esp_role_complete(&j->role, j->arena, prompt, j->rng, &answer.reply, err));
    }
    esp_buf_add_lossy(&b, esp_str_trim(esp_after_thinking(answer.reply.text)));
    return answer.no_room ? ESP_OK : esp_buf_finish(&b, out, err);
}

static bool mentions(esp_str text, const char *word) {
    for (size_t at = 0; at < text.len; at++)
        if (esp_caseless_starts(esp_str_from(text, at), esp_cstr(word))) return true;
    return false;
}

static esp_status choose_word(job *j, esp_str *out, esp_error *err) {
    esp_ids prompt, texts[2];
    double logp[2];
    bool no_room;
    if (!j->role.lm) {
        ESP_TRY(write_text(j, out, err));
        if (out->ptr) *out = esp_cstr(j->words[mentions(*out, j->words[1])]);
        return ESP_OK;
    }
    ESP_TRY(read_request(j, &prompt, &no_room, err));
    for (size_t i = 0; i < 2; i++) {
        const char *word = esp_format(j->arena, "%s%s", chats(&j->role) ? "" : " ", j->words[i]);
        ESP_NEED(word);
        ESP_TRY(esp_ids_joined(j->arena, prompt, NULL, 0, &texts[i], err));
        ESP_TRY(esp_codec_encode(&j->role.lm->codec, j->arena, esp_cstr(word), ESP_ENCODE_CONTINUE,
                                 &texts[i], err));
        no_room |= (int64_t)texts[i].len > j->role.lm->context;
    }
    if (no_room) return ESP_OK;
    ESP_TRY(esp_role_score(&j->role, texts, (size_t[]){prompt.len, prompt.len}, 2, logp, err));
    *out = esp_cstr(j->words[logp[1] > logp[0]]);
    return ESP_OK;
}

static esp_status key_of(const esp_generator *s, const job *j, esp_generator_request c,
                         esp_digest *out, esp_error *err) {
    const esp_sampling_config *how = &j->role.sampling;
    esp_buf b = {j->arena};
    esp_str settings;
    esp_buf_printf(&b, "%s\n%s\n%" PRId64 " %.17g %.17g %" PRId64 " %" PRId64, c.task, c.cue,
                   c.variant, how->temperature, how->top_p, how->top_k, how->max_new_tokens);
    for (size_t i = 0; i < how->stop.len; i++) esp_buf_printf(&b, "\n%s", how->stop.items[i]);
    if (j->role.lm) {
        const esp_lm_config *lm = j->role.lm->config;
        esp_buf_printf(&b, "\n%d %d %s", lm->dtype, lm->layout,
                       lm->chat_template_kwargs ? lm->chat_template_kwargs : "");
    }
    ESP_TRY(esp_buf_finish(&b, &settings, err));
    const esp_str fields[] = {esp_cstr(s->identity), settings, c.question, c.content};
    return esp_lru_key(fields, ESP_COUNT(fields), out, err);
}

static esp_status commission(esp_generator *s, job j, esp_generator_request c, esp_str *out,
                             esp_error *err) {
    esp_sampling_config *how = &j.role.sampling;
    esp_buf b = {j.arena};
    esp_digest key;
    if (c.variant) how->temperature = 1;
    if (c.is_a_line) how->max_new_tokens = ESP_MIN(how->max_new_tokens, LINE_TOKENS);
    ESP_TRY(key_of(s, &j, c, &key, err));
    esp_lru_get(s->cache, shelf, &key, 1, j.arena, out);
    if (out->ptr) return ESP_OK;
    esp_buf_printf(&b, "%s\n\n", c.task);
    esp_buf_add(&b, c.content);
    esp_buf_text(&b, c.content.len ? "\nQuestion: " : "Question: ");
    esp_buf_add(&b, c.question);
    esp_buf_printf(&b, "\n%s", c.cue);
    j.request.message.role = "user";
    ESP_TRY(esp_buf_finish(&b, &j.request.message.content, err));
    j.rng =
        esp_rng_fork(esp_rng_seed(esp_fingerprint(j.request.message.content)), (uint64_t)c.variant);
    ESP_TRY(j.words ? choose_word(&j, out, err) : write_text(&j, out, err));
    if (!out->ptr) return ESP_OK;
    if (c.is_a_line) *out = esp_str_take(&(esp_str){out->ptr, out->len}, '\n');
    s->computed++;
    esp_lru_put(s->cache, shelf, &key, 1, out);
    return ESP_OK;
}

esp_status esp_generator_write(esp_generator *s, esp_arena *arena, esp_generator_request c,
                               esp_str *out, esp_error *err) {
    return commission(s, (job){arena, s->role}, c, out, err);
}

esp_status esp_generator_choose(esp_generator *s, esp_arena *arena, esp_generator_request c,
                                const char *const words[2], esp_str *out, esp_error *err) {
    c.is_a_line = true;
    return commission(s, (job){arena, s->role, .words = words}, c, out, err);
}
