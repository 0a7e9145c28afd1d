#include "env/dialogue/dialogue.h"

#include "env/dialogue/generated.h"
#include "env/dialogue/patient.h"
#include "env/dialogue/reply.h"

#include <inttypes.h>

enum { USUAL_TURNS = 10 };

#define FIELD(f) ESP_FIELD(esp_dialogue_config, f)
static const esp_option options[] = {
    {FIELD(think), .initial = "optional", .choices = "optional|required", .inherited = true,
     .help = "Whether a reply without a think block is well formed."},
    {FIELD(turns), .initial = "0", .max = 1e6, .inherited = true,
     .help =
         "The most replies, of which the last must be the answer; 0 is --max-turns, or else 10, "
         "or 5 for generated cases."},
    {FIELD(reward), .initial = "3", .min = -1e6, .max = 1e6,
     .help = "For the right answer. A wrong one gets 0."},
    {FIELD(forfeit), .initial = "-1", .min = -1e6, .max = 1e6,
     .help = "The reward of a dialogue that ends without a well-formed answer, also for lack of "
             "turns or of context."},
    {FIELD(instructions), .inherited = true,
     .help = "The system message is the case's own, where it has one."},
    {FIELD(expert), .initial = "careful", .choices = "careful|aimless",
     .help = "For generated cases: the expert asks what decides the answer, or about random "
             "symptoms."},
};
static const esp_option_group group =
    ESP_GROUP("dialogue", "dialogue", esp_dialogue_config, options);

#define INSTRUCTIONS                                                                               \
    "You must answer a multiple-choice problem, but the record that you are shown is incomplete. " \
    "A respondent knows more. On each turn do one of two things. To learn more, write \""          \
    "Question: \" and one specific question that you have not asked before. To finish, write \""   \
    "Final Answer: \" and the letter of one option. Add nothing else."
#define THINK_FIRST "Start each reply with your reasoning, inside <think></think>."
#define FORMAT_ERROR                                                                               \
    "Bad format. Write \"Question: \" and a question, or \"Final Answer: \" and a letter."
#define SHORT_FORMAT_ERROR "Bad format."

esp_status esp_dialogue_instructions(const esp_dialogue_env *env, const esp_case *c,
                                     esp_arena *arena, esp_str *out, esp_error *err) {
    const bool generated = !env->book.records;
    const bool own = generated || (env->config.instructions && c->instructions.len);
    esp_buf b = {arena};
    esp_buf_add(&b, own ? c->instructions : ESP_STR(INSTRUCTIONS));
    if (!own) esp_buf_printf(&b, " You must answer by turn %" PRId64 ".", env->base.max_turns);
    if (env->config.think == ESP_THINK_REQUIRED && (generated || !own))
        esp_buf_text(&b, " " THINK_FIRST);
    return esp_buf_finish(&b, out, err);
}

static esp_status count(esp_env *env, esp_split split, int64_t *out, esp_error *err) {
    return esp_casebook_count(&((esp_dialogue_env *)env)->book, split, out, err);
}

static esp_status begin(esp_env *base, esp_task task, esp_arena *arena, void **state,
                        esp_opening *out, esp_error *err) {
    esp_dialogue_env *env = (esp_dialogue_env *)base;
    esp_dialogue_state fresh = {env};
    esp_case c;
    ESP_TRY(esp_casebook_find(&env->book, task, &fresh.id, err));
    ESP_TRY(esp_casebook_get(&env->book, fresh.id, arena, &c, err));
    fresh.rng = esp_rng_fork(esp_rng_seed((uint64_t)task.seed), fresh.id);
    ESP_NEED(*state = esp_arena_copy(arena, &fresh, 1, sizeof fresh));
    *out = (esp_opening){.observation = c.opening};
    return esp_dialogue_instructions(env, &c, arena, &out->instructions, err);
}

static esp_step conclude(const esp_dialogue_env *env, const esp_case *c, esp_parsed_reply reply) {
    if (reply.kind != ESP_REPLY_ANSWER)
        return (esp_step){ESP_STR("That was no answer."), env->config.forfeit, .rejected = true,
                          .state = ESP_TERMINATED};
    const bool correct = esp_case_is_key(c, reply.text);
    return (esp_step){.observation = esp_cstr(correct ? "Correct." : "Incorrect."),
                      .reward = correct ? env->config.reward : 0,
                      .progress = correct,
                      .success = correct,
                      .state = ESP_TERMINATED,
                      .move = esp_case_is_label(c, reply.text) ? ESP_MOVE_ANSWER : ESP_MOVE_OTHER};
}

/* The case is in the scratch arena, since an episode's own keeps all that its steps put there. */
static esp_status consult(esp_arena *scratch, esp_dialogue_state *s, const esp_case *c,
                          esp_str question, esp_arena *arena, esp_step *out, esp_error *err) {
    esp_response response;
    for (size_t i = 0; i < question.len; i++)
        s->rng = esp_rng_fork(s->rng, (unsigned char)question.ptr[i]);
    ESP_TRY(esp_patient_ask(s->env->patient, c, question, esp_rng_named(s->rng, "patient"), scratch,
                            &response, err));
    if (!response.refused && response.fact < 64) s->told |= UINT64_C(1) << response.fact;
    *out = (esp_step){{esp_strdup(arena, response.text), response.text.len},
                      .move = response.refused ? ESP_MOVE_REFUSED : ESP_MOVE_TOLD};
    ESP_NEED(out->observation.ptr);
    return ESP_OK;
}

static esp_status take_turn(esp_arena *scratch, esp_dialogue_state *s, esp_str action,
                            esp_arena *arena, esp_step *out, esp_error *err) {
    const esp_dialogue_env *env = s->env;
    const esp_parsed_reply reply = esp_reply_parse(action, env->config.think == ESP_THINK_REQUIRED);
    esp_case c;
    ESP_TRY(esp_casebook_get(&env->book, s->id, scratch, &c, err));
    s->rng = esp_rng_named(s->rng, "turn");
    s->over = ++s->turns == env->base.max_turns || reply.kind == ESP_REPLY_ANSWER ||
              reply.kind == ESP_REPLY_MALFORMED_ANSWER;
    if (!s->over && reply.kind == ESP_REPLY_QUESTION)
        return consult(scratch, s, &c, reply.text, arena, out, err);
    const char *complaint = env->book.records ? FORMAT_ERROR : SHORT_FORMAT_ERROR;
    *out = s->over ? conclude(env, &c, reply) : (esp_step){esp_cstr(complaint), .rejected = true};
    return ESP_OK;
}

/* A step that fails leaves the dialogue as it was. */
static esp_status step(void *state, esp_str action, esp_arena *arena, esp_step *out,
                       esp_error *err) {
    esp_dialogue_state *now = state, next = *now;
    if (now->over) return esp_fail(err, ESP_ERR_INPUT, "the episode is over; begin another");
    ESP_TRY(ESP_WITH_ARENA(take_turn, &next, action, arena, out, err));
    *now = next;
    return ESP_OK;
}

static esp_status snapshot(void *state, esp_arena *arena, void **copy, esp_error *err) {
    ESP_NEED(*copy = esp_arena_copy(arena, state, 1, sizeof(esp_dialogue_state)));
    return ESP_OK;
}

static esp_status hash(esp_env *base, esp_hash *digest, esp_error *err) {
    const esp_dialogue_env *env = (const esp_dialogue_env *)base;
    const esp_monitor *monitor = env->book.splits.monitor;
    if (env->book.records) ESP_TRY(esp_records_hash(env->book.records, digest, monitor, err));
    return esp_role_hash(env->patient, monitor, digest, err);
}

static void cast(esp_env *env, const esp_role *patient) {
    ((esp_dialogue_env *)env)->patient = patient;
}

static const esp_env_ops ops = {.size = sizeof ops,
                                .count = count,
                                .begin = begin,
                                .step = step,
                                .snapshot = snapshot,
                                .actions = esp_dialogue_actions,
                                .expert = esp_dialogue_expert,
                                .hash = hash,
                                .cast = cast};

esp_status esp_dialogue_env_of(esp_env *env, esp_dialogue_env **out, esp_error *err) {
    *out = (esp_dialogue_env *)env;
    if (env->ops->step == step) return ESP_OK; /* a half has a table of its own */
    return esp_fail(err, ESP_ERR_INPUT,
                    "%s has no cases; give --env dialogue:FILE or dialogue:" ESP_GENERATED,
                    env->spec);
}

/* The instructions and the experts must know of the agent's cap too. */
static int64_t most_turns(const esp_env_args *args, int64_t usual) {
    const int64_t own = ((const esp_dialogue_config *)args->config)->turns;
    if (!args->max_turns) return own ? own : usual;
    return own ? ESP_MIN(own, args->max_turns) : args->max_turns;
}

static esp_status open_dialogue(esp_arena *arena, const esp_env_args *args, esp_env **out,
                                esp_error *err) {
    const esp_dialogue_config *c = args->config;
    esp_dialogue_env *env;
    ESP_ALLOC(arena, env, 1);
    ESP_TRY(esp_casebook_open(arena, args->argument, args->monitor, &env->book, err));
    env->config = *c;
    env->base = (esp_env){
        &ops, .max_turns = most_turns(args, env->book.records ? USUAL_TURNS : ESP_GENERATED_TURNS),
        .rules = {.whole_reply = true, .dialogue = true, .forfeits = true, .forfeit = c->forfeit},
        .has_patient = true};
    *out = &env->base;
    return ESP_OK;
}

const esp_env_kind esp_env_dialogue = {
    .name = "dialogue",
    .argument = "FILE",
    .help = "Question a respondent who knows held-back facts, then choose an option. Cases come "
            "from a file, or from dialogue:" ESP_GENERATED ".",
    .options = &group,
    .open = open_dialogue,
};
