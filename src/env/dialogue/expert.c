/* Scripted askers. */
#include "env/dialogue/dialogue.h"
#include "env/dialogue/generated.h"
#include "env/dialogue/match.h"
#include "env/dialogue/reply.h"

enum { FILE_QUESTIONS = 3 };

static const char *thinking(const esp_dialogue_state *s) {
    return s->env->config.think == ESP_THINK_REQUIRED ? "<think>\n\n</think>\n\n" : "";
}

static bool may_ask(const esp_dialogue_state *s) { return s->turns + 1 < s->env->base.max_turns; }

/* It knows the trees, and of the case only what it was told. */
static void reply_to_generated(const esp_dialogue_state *s, esp_rng rng, esp_buf *out) {
    const char *symptom = s->env->config.expert == ESP_EXPERT_CAREFUL
                              ? esp_generated_telling(s->id, s->told)
                              : esp_generated_untold(s->told, &rng);
    if (symptom && may_ask(s))
        esp_buf_printf(out, ESP_QUESTION_MARK " %s?", symptom);
    else
        esp_buf_printf(out, ESP_ANSWER_MARK " %c", esp_generated_guess(s->id, s->told, &rng));
}

/* It reads the facts and the key, so it shows the form of a dialogue and no reasoning. */
static void reply_to_file(const esp_dialogue_state *s, const esp_case *c, esp_rng rng,
                          esp_buf *out) {
    const size_t facts = may_ask(s) && s->turns < FILE_QUESTIONS ? ESP_MIN(c->facts.len, 64) : 0;
    for (size_t i = 0; i < facts; i++) {
        const uint64_t fact = esp_rng_permute(rng, i, facts);
        const esp_str word = esp_telling_word(c->facts.items[fact], c->opening);
        if (s->told >> fact & 1 || !word.len) continue;
        esp_buf_printf(out, ESP_QUESTION_MARK " What about %.*s?", ESP_STR_ARG(word));
        return;
    }
    esp_buf_printf(out, ESP_ANSWER_MARK " %.*s", ESP_STR_ARG(c->key));
}

esp_status esp_dialogue_expert(void *state, esp_arena *arena, esp_str *action, esp_error *err) {
    const esp_dialogue_state *s = state;
    const esp_rng rng = esp_rng_named(s->rng, "expert");
    esp_buf reply = {arena};
    esp_buf_text(&reply, thinking(s));
    if (s->env->book.records) {
        esp_case c;
        ESP_TRY(esp_casebook_get(&s->env->book, s->id, arena, &c, err));
        reply_to_file(s, &c, rng, &reply);
    } else {
        reply_to_generated(s, rng, &reply);
    }
    return esp_buf_finish(&reply, action, err);
}

esp_status esp_dialogue_actions(void *state, esp_arena *arena, esp_names *out, esp_error *err) {
    const esp_dialogue_state *s = state;
    if (!s->env->book.records) return esp_generated_replies(arena, thinking(s), out, err);
    return esp_fail(err, ESP_ERR_UNSUPPORTED,
                    "%s takes any question, so it lists no valid actions; leave out --noise",
                    s->env->base.spec);
}
