#include "agent/history.h"

static void add_line(esp_buf *out, const char *label, esp_str text) {
    if (out->len) esp_buf_char(out, '\n');
    esp_buf_text(out, label);
    esp_buf_add(out, text);
}

/* The newest guidance outlasts its turn. */
static void add_advice(const esp_history *h, size_t turn, esp_buf *out) {
    const esp_episode *e = h->episode;
    bool newest = true;
    for (size_t i = e->thoughts.len; h->advice && i--;) {
        const esp_thought *t = &e->thoughts.items[i];
        if (t->turn >= h->turns || !t->guidance.len) continue;
        if (t->turn == turn || (newest && turn == h->dropped && t->turn < turn))
            add_line(out, ESP_ADVICE_LABEL, t->guidance);
        newest = false;
        if (t->turn <= turn) return;
    }
}

esp_status esp_history_write(const esp_history *h, esp_arena *arena, esp_str *out, esp_error *err) {
    const esp_episode *e = h->episode;
    esp_buf b = {arena};
    esp_buf_add(&b, h->preface);
    if (b.len) esp_buf_char(&b, '\n');
    if (e->goal.len) add_line(&b, "Goal: ", e->goal);
    add_line(&b, "", esp_episode_observation(e, 0));
    if (h->dropped) esp_buf_printf(&b, "\n(Steps 1 to %zu are left out.)", h->dropped);
    for (size_t i = h->dropped; i <= h->turns; i++) {
        add_advice(h, i, &b);
        if (i == h->turns) break;
        const esp_turn *t = &e->turns.items[i];
        esp_buf_printf(&b, "\n%zu. ", i + 1);
        esp_buf_add(&b, h->replies ? esp_str_trim(t->reply) : t->action);
        add_line(&b, "", esp_episode_observation(e, i + 1));
    }
    if (h->request.len) add_line(&b, "\n", h->request);
    return esp_buf_finish(&b, out, err);
}

esp_status esp_history_ask(esp_play *p, esp_speaker speaker, esp_history *h, esp_rng rng,
                           esp_trace *trace, esp_answer *out, esp_error *err) {
    for (;; h->dropped = esp_drop_oldest(h->dropped, h->turns)) {
        esp_utterance user = {{"user"}};
        const bool can_shorten = h->dropped < h->turns;
        ESP_TRY(esp_history_write(h, p->scratch, &user.message.content, err));
        ESP_TRY(esp_play_ask(p, speaker,
                             (esp_question){&(esp_dialogue){&user, 1}, rng, trace, can_shorten},
                             out, err));
        if (p->episode->end == ESP_END_FAILED || !out->no_room || !can_shorten) return ESP_OK;
    }
}
