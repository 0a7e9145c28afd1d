#include "agent/levels/rules.h"

#include "base/json.h"

enum { RULES_VERSION = 1, LONGEST_NAME = 4096 };

typedef struct {
    const char *match, *subtask;
    bool progress;
} built_in;

static const built_in alfworld[] = {
    {"take (\\w+)", "get the $1"},
    {"(?:put|move) .* (?:in/on|in|on|to) (\\w+)", "put it at the $1"},
    {"put\\nat (\\w+)", "put it at the $1"},
    {"(clean|heat|cool)\\b", "$1 it"},
    {"use (\\w+)", "turn on the $1"},
    {0},
};

static const built_in babyai[] = {
    {"go to (.*?)(?: \\d+)?$", "reach the $1"},
    {"pickup (.*?)(?: \\d+)?$", "get the $1"},
    {"(?:toggle and )?go through (\\w+)", "pass the $1 door"},
    {"pick up\\n(?:You carry a (\\w+ \\w+))", "get the $1"},
    {"toggle", "open the door"},
    {"drop", "drop it"},
    {"", "reach the target", true},
    {0},
};

static const built_in scienceworld[] = {
    {"focus on (.*)", "find the $1 and focus on it"},
    {"pick up (.*)", "get the $1"},
    {"move (.*) to (.*)", "bring the $1 to the $2"},
    {"((?:activate|deactivate|pour|mix|connect|read|dunk) .*)", "$1"},
    {"(.*)", "go on until you can $1", true},
    {0},
};

static const built_in by_progress[] = {{"(.*)", "work towards: $1", true}, {0}};

static const struct {
    const char *name;
    const built_in *rules;
} sets[] = {{"progress", by_progress},
            {"alfworld", alfworld},
            {"babyai", babyai},
            {"pddl", by_progress},
            {"scienceworld", scienceworld}};

const char *esp_rules_for(esp_str env) {
    env.len = ESP_MIN(env.len, esp_str_find(env, ESP_STR(":"), 0));
    for (size_t i = 0; i < ESP_COUNT(sets); i++)
        if (esp_str_equal(env, esp_cstr(sets[i].name))) return sets[i].name;
    return sets[0].name;
}

static esp_status add_rule(esp_arena *arena, esp_str match, esp_rule rule, esp_rules *out,
                           esp_error *err) {
    ESP_TRY(esp_regex_compile(arena, match, PCRE2_MULTILINE | PCRE2_CASELESS, &rule.match, err));
    ESP_PUSH(arena, out->list, rule);
    return ESP_OK;
}

static esp_status read_rule(esp_arena *arena, const json_object *item, esp_rules *out,
                            esp_error *err) {
    esp_rule rule = {0};
    esp_str match = {0};
    ESP_TRY(esp_json_text(item, "match", &match, err));
    ESP_TRY(esp_json_text(item, "subtask", &rule.subtask, err));
    ESP_TRY(esp_json_bool(item, "progress", &rule.progress, err));
    if (rule.subtask.len && (match.ptr || rule.progress))
        return add_rule(arena, match, rule, out, err);
    return esp_fail(err, ESP_ERR_INPUT, "it needs a \"subtask\", and a \"match\" or \"progress\"");
}

static esp_status read_rules(esp_arena *arena, const json_object *root, esp_rules *out,
                             esp_error *err) {
    const json_object *list = esp_json_get(root, "rules");
    int64_t version = RULES_VERSION;
    ESP_TRY(esp_json_int(root, "version", 1, RULES_VERSION, &version, err));
    ESP_TRY(esp_json_text(root, "rest", &out->rest, err));
    if (!esp_json_len(list)) return esp_fail(err, ESP_ERR_INPUT, "it needs a list of \"rules\"");
    for (size_t i = 0; i < esp_json_len(list); i++)
        ESP_TRY_AT(read_rule(arena, json_object_array_get_idx(list, i), out, err), err, "rule %zu",
                   i + 1);
    return ESP_OK;
}

esp_status esp_rules_open(esp_arena *arena, const char *name, esp_rules *out, esp_error *err) {
    json_object *root;
    *out = (esp_rules){.rest = ESP_STR("finish the task")};
    for (size_t i = 0; i < ESP_COUNT(sets); i++) {
        if (strcmp(name, sets[i].name) != 0) continue;
        for (const built_in *r = sets[i].rules; r->match; r++)
            ESP_TRY(add_rule(arena, esp_cstr(r->match),
                             (esp_rule){.progress = r->progress, .subtask = esp_cstr(r->subtask)},
                             out, err));
        return ESP_OK;
    }
    if (!esp_exists(name))
        return esp_fail(err, ESP_ERR_INPUT,
                        "there are no rules \"%.100s\"; name a file, or one of alfworld, babyai, "
                        "pddl, progress and scienceworld",
                        name);
    ESP_TRY(esp_json_load(arena, name, &root, err));
    ESP_TRY_AT(read_rules(arena, root, out, err), err, "%s", name);
    return ESP_OK;
}

/* Leaves *name alone unless the rule matches. */
static esp_status apply(const esp_rule *rule, esp_str step, esp_arena *arena, esp_str *name,
                        esp_error *err) {
    PCRE2_UCHAR text[LONGEST_NAME];
    size_t len = sizeof text;
    const int found = pcre2_substitute(
        rule->match, (PCRE2_SPTR)step.ptr, step.len, 0,
        PCRE2_ANCHORED | PCRE2_SUBSTITUTE_REPLACEMENT_ONLY | PCRE2_SUBSTITUTE_UNSET_EMPTY, NULL,
        NULL, (PCRE2_SPTR)rule->subtask.ptr, rule->subtask.len, text, &len);
    if (found < 0) {
        pcre2_get_error_message(found, text, sizeof text);
        return esp_fail(err, ESP_ERR_INPUT, "the rule for \"%.*s\" fails: %.200s; correct it",
                        ESP_STR_BRIEF(rule->subtask), (const char *)text);
    }
    if (!found) return ESP_OK;
    *name = (esp_str){esp_strdup(arena, (esp_str){(const char *)text, len}), len};
    ESP_NEED(name->ptr);
    return ESP_OK;
}

static esp_status name_turn(const esp_rules *rules, const esp_episode *e, size_t turn,
                            esp_str *name, esp_error *err) {
    const bool rose = !esp_episode_stall(e, turn + 1);
    esp_buf b = {e->arena};
    esp_str step;
    esp_buf_add_lossy(&b, e->turns.items[turn].action);
    esp_buf_char(&b, '\n');
    esp_buf_add_lossy(&b, esp_episode_observation(e, turn + 1));
    ESP_TRY(esp_buf_finish(&b, &step, err));
    for (size_t i = 0; i < rules->list.len && !name->ptr; i++)
        if (rose || !rules->list.items[i].progress)
            ESP_TRY(apply(&rules->list.items[i], step, e->arena, name, err));
    return ESP_OK;
}

esp_status esp_rules_cut(const esp_rules *rules, esp_episode *e, esp_error *err) {
    size_t start = 0;
    for (size_t i = 0; i < e->turns.len; i++) {
        esp_str name = {0};
        if (!e->turns.items[i].rejected) ESP_TRY(name_turn(rules, e, i, &name, err));
        if (!name.ptr) continue;
        ESP_PUSH(e->arena, e->legs, (esp_leg){start, name, .finished = true});
        start = i + 1;
    }
    if (start < e->turns.len)
        ESP_PUSH(e->arena, e->legs, (esp_leg){start, rules->rest, .finished = e->success});
    return ESP_OK;
}
