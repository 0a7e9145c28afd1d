#include "env/dialogue/generated.h"

#include "env/dialogue/reply.h"

enum {
    FAMILIES = 4,
    SYMPTOMS = 10,
    DEPTH = 3,
    CONDITIONS = 1 << DEPTH,
    VARIANTS = 1 << (SYMPTOMS - DEPTH), /* of a condition: the symptoms that are off its path */
    HELD_OUT = VARIANTS / 8,            /* of those, for dev and again for test */
};

#define INSTRUCTIONS "Write Question: text, or Final Answer: letter."
#define PROBLEM "Which is it?"
#define LETTERS "ABCDEFGH"

static const char *const symptoms[SYMPTOMS] = {"fever",  "cough",  "rash",    "nausea",  "chills",
                                               "thirst", "cramps", "itching", "fatigue", "sweats"};

/* The tree is a heap from node 1: node n asks about symptom tree[n - 1], and leads to 2n if that is
 * absent and to 2n + 1 if it is present. Its leaves, nodes 8 to 15, are the conditions in order. */
static const struct {
    const char *complaint;
    int tree[CONDITIONS - 1];
    const char *conditions[CONDITIONS];
} families[FAMILIES] = {
    {"Sore head.",
     {0, 3, 8, 1, 5, 6, 9},
     {"ambrosk", "belune", "corvath", "drimsy", "elvok", "farnix", "gloam", "hestrel"}},
    {"Sore chest.",
     {1, 4, 9, 7, 0, 2, 5},
     {"arvane", "brindol", "calyth", "dovrin", "eskar", "fenwal", "gorsha", "hulmet"}},
    {"Sore belly.",
     {6, 5, 2, 8, 3, 4, 7},
     {"aldrith", "boskel", "crennow", "dulvar", "ethrin", "folmar", "grevil", "hanoth"}},
    {"Sore back.",
     {7, 0, 3, 9, 6, 8, 4},
     {"azmor", "bralt", "cumbrel", "daskin", "ebrith", "fyrol", "gantle", "horvex"}},
};

/* A case's id is its family, and below that a bit for each symptom. */
static size_t family_of(size_t id) { return id >> SYMPTOMS; }
static int symptom_at(size_t id, int node) { return families[family_of(id)].tree[node - 1]; }
static bool has_bit(uint64_t bits, int which) { return bits >> which & 1; }

/* The node that the symptoms in `known` lead to. */
static int walk(size_t id, uint64_t known) {
    int node = 1;
    while (node < CONDITIONS && has_bit(known, symptom_at(id, node)))
        node = 2 * node + has_bit(id, symptom_at(id, node));
    return node;
}

int64_t esp_generated_count(esp_split split) {
    return FAMILIES * CONDITIONS * (split == ESP_SPLIT_TRAIN ? VARIANTS - 2 * HELD_OUT : HELD_OUT);
}

/* Each condition's variants are shuffled once, and the splits take their own stretches of them. */
size_t esp_generated_find(esp_split split, int64_t index) {
    static const uint64_t firsts[] = {2 * HELD_OUT, HELD_OUT, 0};
    const uint64_t group = (uint64_t)index % (FAMILIES * CONDITIONS);
    const uint64_t place = firsts[split] + (uint64_t)index / (FAMILIES * CONDITIONS);
    uint64_t noise = esp_rng_permute(esp_rng_seed(group), place, VARIANTS), on_path = 0;
    size_t id = group / CONDITIONS << SYMPTOMS;
    for (int node = CONDITIONS + (int)(group % CONDITIONS); node > 1; node /= 2) {
        on_path |= 1U << symptom_at(id, node / 2);
        id |= (size_t)(node % 2) << symptom_at(id, node / 2);
    }
    for (int s = 0; s < SYMPTOMS; s++) {
        if (has_bit(on_path, s)) continue;
        id |= (noise & 1) << s;
        noise >>= 1;
    }
    return id;
}

esp_status esp_generated_case(esp_arena *arena, size_t id, bool terse, esp_case *out,
                              esp_error *err) {
    const char *complaint = families[family_of(id)].complaint;
    esp_case_option options[CONDITIONS];
    esp_buf opening = {arena};
    esp_buf_text(&opening, complaint);
    for (int i = 0; i < CONDITIONS; i++) {
        const char *name = families[family_of(id)].conditions[i];
        options[i] = (esp_case_option){{&LETTERS[i], 1}, esp_cstr(name)};
        esp_buf_printf(&opening, " %c %s", LETTERS[i], name);
    }
    *out = (esp_case){ESP_STR(INSTRUCTIONS), .key = options[walk(id, ~0U) - CONDITIONS].label};
    for (int s = 0; s < SYMPTOMS; s++) {
        /* "Fever." is one token. Were its sense in a second one, a tiny model would learn it far
         * later. */
        const char *name = symptoms[s];
        const char *fact = has_bit(id, s)
                               ? esp_format(arena, "%c%s.", name[0] - 'a' + 'A', name + 1)
                               : esp_format(arena, "No %s.", name);
        ESP_NEED(fact);
        ESP_PUSH(arena, out->facts, esp_cstr(fact));
    }
    ESP_TRY(
        esp_case_pose(arena, esp_cstr(complaint), ESP_STR(PROBLEM), options, CONDITIONS, out, err));
    return terse ? esp_buf_finish(&opening, &out->opening, err) : ESP_OK;
}

const char *esp_generated_telling(size_t id, uint64_t told) {
    const int node = walk(id, told);
    return node < CONDITIONS ? symptoms[symptom_at(id, node)] : NULL;
}

const char *esp_generated_untold(uint64_t told, esp_rng *rng) {
    const char *chosen = NULL;
    for (int s = 0, seen = 0; s < SYMPTOMS; s++)
        if (!has_bit(told, s) && !esp_rng_below(rng, (uint64_t)++seen)) chosen = symptoms[s];
    return chosen;
}

/* Up to a constant: a symptom on the condition's path is certain, and any other is a coin's toss.
 */
static int likelihood(size_t id, uint64_t told, int condition) {
    int product = 1;
    for (int node = CONDITIONS + condition; node > 1; node /= 2) {
        const int s = symptom_at(id, node / 2);
        if (has_bit(told, s)) product *= has_bit(id, s) == node % 2 ? 2 : 0;
    }
    return product;
}

char esp_generated_guess(size_t id, uint64_t told, esp_rng *rng) {
    int most = 0, chosen = 0;
    for (int i = 0; i < CONDITIONS; i++) most = ESP_MAX(most, likelihood(id, told, i));
    for (int i = 0, seen = 0; i < CONDITIONS; i++)
        if (likelihood(id, told, i) == most && !esp_rng_below(rng, (uint64_t)++seen)) chosen = i;
    return LETTERS[chosen];
}

esp_status esp_generated_replies(esp_arena *arena, const char *prefix, esp_names *out,
                                 esp_error *err) {
    *out = (esp_names){0};
    for (int i = 0; i < SYMPTOMS + CONDITIONS; i++) {
        const char *reply =
            i < SYMPTOMS
                ? esp_format(arena, "%s" ESP_QUESTION_MARK " %s?", prefix, symptoms[i])
                : esp_format(arena, "%s" ESP_ANSWER_MARK " %c", prefix, LETTERS[i - SYMPTOMS]);
        ESP_NEED(reply);
        ESP_PUSH(arena, *out, reply);
    }
    return ESP_OK;
}
