#include "env/team/joint.h"

#include <stdio.h>

#define PLACEHOLDER ESP_STR("...")

typedef struct {
    char text[32];
} tag;

static tag tag_of(esp_brief b, size_t role) {
    const char *const *own = esp_env_rules_of(b.env, b.episode)->tags;
    tag t;
    if (own)
        snprintf(t.text, sizeof t.text, "%s", own[role]);
    else
        snprintf(t.text, sizeof t.text, "agent_%zu", role);
    return t;
}

static void put_section(esp_buf *out, const char *title, size_t role, esp_str text) {
    esp_buf_printf(out, "%s of agent %zu:\n", title, role);
    esp_buf_add(out, text);
    esp_buf_text(out, "\n\n");
}

static void put_prompts(esp_brief b, esp_buf *out) {
    for (size_t i = 0; i < b.env->roles; i++) put_section(out, "Prompt", i, b.prompts[i]);
}

static void put_tagged(esp_brief b, size_t role, esp_str text, esp_buf *out) {
    const tag t = tag_of(b, role);
    esp_buf_printf(out, "%s<%s>", role ? "\n" : "", t.text);
    esp_buf_add(out, text);
    esp_buf_printf(out, "</%s>", t.text);
}

esp_status esp_joint_prompt(esp_brief b, esp_arena *arena, esp_str *out, esp_error *err) {
    const char *advice = esp_env_rules_of(b.env, b.episode)->advice;
    esp_buf text = {arena};
    esp_buf_printf(&text, "You coordinate %zu agents. Write what each of them should submit.\n\n",
                   b.env->roles);
    put_prompts(b, &text);
    esp_buf_text(&text, "The replies must fit together, yet stay separate. ");
    if (advice) esp_buf_printf(&text, "%s ", advice);
    esp_buf_text(&text, "Write nothing outside these sections:\n");
    for (size_t i = 0; i < b.env->roles; i++) put_tagged(b, i, PLACEHOLDER, &text);
    return esp_buf_finish(&text, out, err);
}

esp_status esp_joint_reply(esp_brief b, const esp_str *replies, esp_arena *arena, esp_str *out,
                           esp_error *err) {
    esp_buf text = {arena};
    for (size_t i = 0; i < b.env->roles; i++) put_tagged(b, i, replies[i], &text);
    return esp_buf_finish(&text, out, err);
}

esp_status esp_stage_prompt(esp_brief b, size_t role, const esp_str *replies, esp_arena *arena,
                            esp_str *out, esp_error *err) {
    esp_buf text = {arena};
    esp_buf_printf(&text, "%zu agents reply one after another.\n\n", b.env->roles);
    put_prompts(b, &text);
    for (size_t i = 0; i < b.env->roles; i++)
        if (replies[i].ptr) put_section(&text, "Final reply", i, replies[i]);
    esp_buf_printf(&text, "Write only the reply of agent %zu. It must fit any that are final.",
                   role);
    return esp_buf_finish(&text, out, err);
}

esp_status esp_revision_prompt(esp_brief b, size_t role, const esp_str *drafts, esp_arena *arena,
                               esp_str *out, esp_error *err) {
    esp_buf text = {arena};
    put_section(&text, "Prompt", role, b.prompts[role]);
    for (size_t i = 0; i < b.env->roles; i++) put_section(&text, "Draft", i, drafts[i]);
    esp_buf_printf(&text,
                   "You are agent %zu. Write only a whole reply to replace your draft, so that the "
                   "replies fit together.",
                   role);
    return esp_buf_finish(&text, out, err);
}

/* Moves past spaces and then `word`, if that is what follows. */
static bool take(esp_str *text, const char *word) {
    const size_t len = strlen(word);
    while (text->len && esp_is_space(*text->ptr)) *text = esp_str_from(*text, 1);
    if (!esp_caseless_starts(*text, (esp_str){word, len})) return false;
    *text = esp_str_from(*text, len);
    return true;
}

/* Where the first such tag begins, or ESP_NOT_FOUND. `after` gets what follows it. */
static size_t find_tag(esp_str text, const char *name, bool closing, esp_str *after) {
    size_t at = 0;
    for (; (at = esp_str_find(text, ESP_STR("<"), at)) != ESP_NOT_FOUND; at++) {
        *after = esp_str_from(text, at + 1);
        if ((!closing || take(after, "/")) && take(after, name) && take(after, ">")) break;
    }
    return at;
}

esp_str esp_joint_part(esp_brief b, size_t role, esp_str reply) {
    const tag t = tag_of(b, role);
    esp_str inside = {0}, rest;
    if (find_tag(reply, t.text, false, &inside) == ESP_NOT_FOUND) return (esp_str){0};
    inside.len = find_tag(inside, t.text, true, &rest);
    if (inside.len == ESP_NOT_FOUND) return (esp_str){0};
    inside = esp_str_trim(inside);
    return esp_str_equal(inside, PLACEHOLDER) ? ESP_STR("") : inside;
}

esp_status esp_joint_split(esp_brief b, esp_str reply, esp_arena *arena, esp_str *parts,
                           bool *whole, esp_error *err) {
    for (size_t i = 0; i < b.env->roles; i++) parts[i] = esp_joint_part(b, i, reply);
    if (b.env->ops->find_parts)
        ESP_TRY(b.env->ops->find_parts(b.episode, reply, arena, parts, err));
    *whole = true;
    for (size_t i = 0; i < b.env->roles; i++) {
        *whole &= parts[i].len > 0;
        if (!parts[i].ptr) parts[i] = ESP_STR("");
    }
    return ESP_OK;
}
