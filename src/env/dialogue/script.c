#include "env/dialogue/script.h"

#include "env/dialogue/patient.h"
#include "env/dialogue/reply.h"
#include "env/half.h"
#include "role/record.h"

#include <inttypes.h>

enum { FEWEST_MESSAGES = 3, MOST_MESSAGES = 8, SOUND = ESP_SCRIPT_FAULTS };

#define REQUEST                                                                                    \
    "Write a dialogue from which a student can learn to ask before answering. An asker (the role " \
    "\"assistant\") sees only the opening below. A respondent (the role \"user\") knows the "      \
    "facts, replies from them alone, and says \"" ESP_REFUSAL "\" where none applies.\n\n"         \
    "The asker speaks first and last, and the two take turns. Each of the asker's messages has "   \
    "its reasoning in \"think\". That may use only the opening and the replies so far: never the " \
    "key, nor a fact that has not been told. Its \"content\" is \"Question: \" and one new, "      \
    "specific question, or in the last message \"Final Answer: \" and the key's letter alone."
#define SHAPE                                                                                      \
    "Reply with one JSON object of this shape, and nothing else:\n"                                \
    "{\"message\": [{\"role\": \"assistant\", \"think\": \"...\", \"content\": \"Question: "       \
    "...\"}, {\"role\": \"user\", \"content\": \"...\"}, {\"role\": \"assistant\", \"think\": "    \
    "\"...\", \"content\": \"Final Answer: ...\"}]}"

typedef struct {
    esp_env base;
    esp_dialogue_env *dialogue;
    const char *system;
} script_env;

typedef struct {
    const esp_dialogue_env *dialogue;
    const char *system;
    esp_task task;
    esp_case c;
} commission;

const char *esp_script_fault_name(esp_script_fault fault) {
    static const char *const names[] = {"unreadable", "wrong_length", "out_of_turn", "malformed",
                                        "wrong_answer"};
    return names[fault];
}

static esp_status count(esp_env *env, esp_split split, int64_t *out, esp_error *err) {
    return esp_casebook_count(&((script_env *)env)->dialogue->book, split, out, err);
}

static esp_status write_request(const commission *job, esp_arena *arena, esp_str *out,
                                esp_error *err) {
    const esp_case *c = &job->c;
    const int64_t questions = ESP_MIN(MOST_MESSAGES / 2, job->dialogue->base.max_turns) - 1;
    esp_buf b = {arena};
    esp_buf_printf(&b, "%s The asker puts at least one question, and at most %" PRId64 ".", REQUEST,
                   questions);
    esp_buf_printf(&b, "\n\nOpening:\n%.*s\n\nFacts:\n", ESP_STR_ARG(c->opening));
    for (size_t i = 0; i < c->facts.len; i++)
        esp_buf_printf(&b, "%.*s\n", ESP_STR_ARG(c->facts.items[i]));
    esp_buf_printf(&b, "\nKey: %.*s", ESP_STR_ARG(c->key));
    if (c->key_text.len) esp_buf_printf(&b, " (%.*s)", ESP_STR_ARG(c->key_text));
    esp_buf_text(&b, "\n\n" SHAPE);
    return esp_buf_finish(&b, out, err);
}

static esp_status begin(esp_env *env, esp_task task, esp_arena *arena, void **state,
                        esp_opening *out, esp_error *err) {
    esp_dialogue_env *dialogue = ((script_env *)env)->dialogue;
    commission *job;
    size_t id;
    ESP_ALLOC(arena, job, 1);
    *job = (commission){dialogue, ((script_env *)env)->system, task};
    *state = job;
    *out = (esp_opening){0};
    ESP_TRY(esp_casebook_find(&dialogue->book, task, &id, err));
    ESP_TRY(esp_casebook_get(&dialogue->book, id, arena, &job->c, err));
    return write_request(job, arena, &out->observation, err);
}

/* Teachers put the object in a code fence, or talk around it. */
static esp_status read_messages(esp_arena *arena, esp_str reply, esp_dialogue *out,
                                esp_error *err) {
    esp_str said = esp_str_trim(reply);
    if (!esp_str_starts(said, ESP_STR("{"))) said = esp_after_thinking(said);
    const size_t start = esp_str_find(said, ESP_STR("{"), 0);
    const size_t end = esp_str_find_last(said, ESP_STR("}"));
    json_object *root;
    if (end == ESP_NOT_FOUND || start > end) return esp_fail(err, ESP_ERR_INPUT, "no JSON object");
    ESP_TRY(esp_json_parse(arena, esp_str_slice(said, start, end + 1), &root, err));
    const char *key = esp_record_chat_key(root);
    if (!key) return esp_fail(err, ESP_ERR_INPUT, "no messages");
    return esp_record_messages(arena, esp_json_get(root, key), key, out, err);
}

static bool speaks(const esp_utterance *u, const char *role) {
    return !strcmp(u->message.role, role);
}

/* The environment must take it as meant. It is stricter here, since a student copies the form. */
static int judge_asker(const commission *job, esp_str content, bool last) {
    const bool must_think = job->dialogue->config.think == ESP_THINK_REQUIRED;
    const esp_parsed_reply reply = esp_reply_parse(content, must_think);
    if (reply.kind != (last ? ESP_REPLY_ANSWER : ESP_REPLY_QUESTION)) return ESP_SCRIPT_FORMAT;
    if (last) return esp_case_is_key(&job->c, reply.text) ? SOUND : ESP_SCRIPT_WRONG;
    const bool bare = esp_str_starts(esp_after_thinking(content), ESP_STR(ESP_QUESTION_MARK));
    return bare ? SOUND : ESP_SCRIPT_FORMAT;
}

/* A first message of the respondent's restates the opening, and is taken off. */
static int judge(const commission *job, esp_dialogue *chat) {
    if (chat->len < FEWEST_MESSAGES || chat->len > MOST_MESSAGES) return ESP_SCRIPT_LENGTH;
    if (speaks(chat->items, "user")) *chat = (esp_dialogue){chat->items + 1, chat->len - 1};
    for (size_t i = 0; i < chat->len; i++)
        if (!speaks(&chat->items[i], i % 2 ? "user" : "assistant")) return ESP_SCRIPT_ORDER;
    if (chat->len % 2 == 0) return ESP_SCRIPT_ORDER;
    if ((int64_t)chat->len / 2 >= job->dialogue->base.max_turns) return ESP_SCRIPT_LENGTH;
    int verdict = SOUND;
    for (size_t i = 0; i < chat->len && verdict == SOUND; i++) {
        const esp_str content = esp_str_trim(chat->items[i].message.content);
        if (!content.len) return ESP_SCRIPT_FORMAT;
        if (i % 2 == 0) verdict = judge_asker(job, content, i + 1 == chat->len);
    }
    return verdict;
}

static esp_status write_record(const commission *job, const esp_dialogue *chat, esp_arena *arena,
                               esp_str *out, esp_error *err) {
    esp_buf b = {arena};
    esp_str system = esp_cstr(job->system);
    if (!job->system)
        ESP_TRY(esp_dialogue_instructions(job->dialogue, &job->c, arena, &system, err));
    esp_put_open(&b, NULL, '{');
    esp_put_text(&b, "split", esp_split_name(job->task.split));
    esp_put_int(&b, "task", job->task.index);
    esp_put_open(&b, "messages", '[');
    if (system.len) esp_put_message(&b, "system", system);
    esp_put_message(&b, "user", job->c.opening);
    for (const esp_utterance *u = chat->items; u < chat->items + chat->len; u++)
        esp_put_message(&b, u->message.role, esp_str_trim(u->message.content));
    esp_buf_text(&b, "]}");
    return esp_buf_finish(&b, out, err);
}

static esp_status step(void *state, esp_str reply, esp_arena *arena, esp_step *out,
                       esp_error *err) {
    esp_dialogue chat = {0};
    const esp_status status = read_messages(arena, reply, &chat, err);
    if (status == ESP_ERR_MEMORY) return status;
    const int verdict = status ? ESP_SCRIPT_UNREADABLE : judge(state, &chat);
    const bool sound = verdict == SOUND;
    *out =
        (esp_step){.reward = sound, .progress = sound, .success = sound, .state = ESP_TERMINATED};
    if (sound) return write_record(state, &chat, arena, &out->observation, err);
    out->observation = esp_cstr(esp_script_fault_name(verdict));
    return ESP_OK;
}

esp_status esp_script_env(esp_arena *arena, esp_dialogue_env *dialogue, const char *system,
                          esp_env **out, esp_error *err) {
    static const esp_env_ops ops = {sizeof ops, count, begin, step};
    script_env *env;
    if (dialogue->base.max_turns < 2)
        return esp_fail(err, ESP_ERR_INPUT,
                        "a dialogue of one turn has no question to teach; raise --dialogue.turns");
    ESP_ALLOC(arena, env, 1);
    *env = (script_env){
        {&ops, dialogue->base.spec, 1, .rules = {.whole_reply = true}}, dialogue, system};
    *out = &env->base;
    return esp_env_halve(arena, *out, dialogue->base.half, err);
}
