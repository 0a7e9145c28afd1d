#include "env/pddl/world.h"

enum { MOST_MOVES = 250000, MOST_FACTS = 250000, MOST_CLAIMS = 1 << 23, MOST_WORK = 100000000 };

typedef struct {
    esp_arena *arena;
    pddl_world *world;
    bool *changes;        /* [predicates]: whether some action has it as an effect */
    size_t initial;       /* the facts below this number are those true at the start */
    esp_ids claims;       /* of the move being made */
    ESP_VEC(int8_t) seen; /* [claims], all 0 between uses */
    size_t claim_count, work;

    const pddl_schema *schema;
    pddl_atom call;
    esp_ids candidates[PDDL_MOST_ARGUMENTS];
    /* The unchanging conditions that can be judged once this many parameters are bound. */
    pddl_literals fixed[PDDL_MOST_ARGUMENTS + 1];
} grounder;

static esp_status check_size(const grounder *g, esp_error *err) {
    const char *what = g->world->moves.len > MOST_MOVES        ? "ground actions"
                       : g->world->facts.keys.len > MOST_FACTS ? "facts"
                       : g->claim_count > MOST_CLAIMS          ? "conditions and effects"
                       : g->work > MOST_WORK                   ? "combinations of objects"
                                                               : NULL;
    if (!what) return ESP_OK;
    return esp_fail(err, ESP_ERR_INPUT,
                    "the problem has too many %s (the most are %d ground actions and %d facts); "
                    "use fewer objects, or narrower types",
                    what, MOST_MOVES, MOST_FACTS);
}

static pddl_atom bind(pddl_atom atom, const pddl_atom *call) {
    for (int i = 0; i < PDDL_MOST_ARGUMENTS; i++)
        if (atom.args[i] >= PDDL_PARAMETER)
            atom.args[i] = call->args[atom.args[i] - PDDL_PARAMETER];
    return atom;
}

static bool is_fixed_true(const grounder *g, const pddl_literal *literal) {
    const pddl_atom atom = bind(literal->atom, &g->call);
    if (atom.name == PDDL_EQUALS) return (atom.args[0] == atom.args[1]) != literal->negated;
    const int32_t fact = esp_set_find(&g->world->facts, pddl_key(&atom));
    return (fact >= 0 && (size_t)fact < g->initial) != literal->negated;
}

/* Appends to g->claims. An effect that denies what another asserts is void. */
static esp_status add_claim(grounder *g, const pddl_literal *literal, bool effect, esp_error *err) {
    const pddl_atom atom = bind(literal->atom, &g->call);
    int32_t fact;
    ESP_TRY(esp_set_add(&g->world->facts, g->arena, pddl_key(&atom), &fact, err));
    ESP_RESERVE(g->arena, g->seen, 2 * g->world->facts.keys.len); /* new storage is zeroed */
    g->seen.len = 2 * g->world->facts.keys.len;
    const int32_t claim = 2 * fact + literal->negated;
    g->claim_count++;
    if (g->seen.items[claim] || (effect && g->seen.items[claim ^ 1])) return ESP_OK;
    g->seen.items[claim] = 1;
    ESP_PUSH(g->arena, g->claims, claim);
    return ESP_OK;
}

static esp_status take_claims(grounder *g, pddl_claims *out, esp_error *err) {
    for (size_t i = 0; i < g->claims.len; i++) g->seen.items[g->claims.items[i]] = 0;
    *out = (pddl_claims){NULL, g->claims.len};
    g->claims.len = 0;
    if (out->len)
        ESP_NEED(out->items = esp_arena_copy(g->arena, g->claims.items, out->len, sizeof(int32_t)));
    return check_size(g, err);
}

static esp_status add_move(grounder *g, esp_error *err) {
    const pddl_literals *needs = &g->schema->needs, *effects = &g->schema->effects;
    pddl_move move = {g->call};
    for (int negated = 0; negated < 2; negated++)
        for (size_t i = 0; i < effects->len; i++)
            if (effects->items[i].negated == negated)
                ESP_TRY(add_claim(g, &effects->items[i], true, err));
    ESP_TRY(take_claims(g, &move.effects, err));
    for (size_t i = 0; i < needs->len; i++)
        if (g->changes[needs->items[i].atom.name])
            ESP_TRY(add_claim(g, &needs->items[i], false, err));
    bool idle = true;
    for (size_t i = 0; i < move.effects.len; i++) idle &= g->seen.items[move.effects.items[i]];
    ESP_TRY(take_claims(g, &move.needs, err));
    if (!idle) ESP_PUSH(g->arena, g->world->moves, move);
    return ESP_OK;
}

static esp_status bind_from(grounder *g, size_t bound, esp_error *err) {
    g->work += 1 + g->fixed[bound].len;
    ESP_TRY(check_size(g, err));
    for (size_t i = 0; i < g->fixed[bound].len; i++)
        if (!is_fixed_true(g, &g->fixed[bound].items[i])) return ESP_OK;
    if (bound == g->schema->parameters.values.len) {
        g->work += g->schema->needs.len;
        return add_move(g, err);
    }
    for (size_t i = 0; i < g->candidates[bound].len; i++) {
        g->call.args[bound] = (uint16_t)g->candidates[bound].items[i];
        ESP_TRY(bind_from(g, bound + 1, err));
    }
    return ESP_OK;
}

static esp_status ground_action(grounder *g, size_t action, esp_error *err) {
    const pddl_problem *problem = g->world->problem;
    const esp_ids *types = &problem->objects.values;
    const pddl_schema *schema = g->schema = &problem->domain->schemas.items[action];
    g->call = (pddl_atom){(uint16_t)action};
    for (size_t i = 0; i < schema->parameters.values.len; i++) {
        g->candidates[i].len = 0;
        g->work += types->len;
        for (size_t object = 0; object < types->len; object++)
            if (esp_pddl_is_a(problem->domain, types->items[object],
                              schema->parameters.values.items[i]))
                ESP_PUSH(g->arena, g->candidates[i], (int32_t)object);
    }
    for (size_t i = 0; i < ESP_COUNT(g->fixed); i++) g->fixed[i].len = 0;
    for (size_t i = 0; i < schema->needs.len; i++) {
        const pddl_literal *need = &schema->needs.items[i];
        int bound = 0;
        for (int k = 0; k < PDDL_MOST_ARGUMENTS; k++)
            bound = ESP_MAX(bound, need->atom.args[k] - PDDL_PARAMETER + 1);
        if (!g->changes[need->atom.name]) ESP_PUSH(g->arena, g->fixed[bound], *need);
    }
    return bind_from(g, 0, err);
}

esp_status esp_pddl_ground(esp_arena *arena, const pddl_problem *problem, pddl_world *out,
                           esp_error *err) {
    const pddl_domain *domain = problem->domain;
    *out = (pddl_world){problem};
    grounder g = {arena, out};
    pddl_claims init;
    ESP_ALLOC(arena, g.changes, domain->predicates.values.len);
    for (size_t i = 0; i < domain->schemas.len; i++)
        for (size_t k = 0; k < domain->schemas.items[i].effects.len; k++)
            g.changes[domain->schemas.items[i].effects.items[k].atom.name] = true;

    for (size_t i = 0; i < problem->init.len; i++)
        if (!problem->init.items[i].negated)
            ESP_TRY(add_claim(&g, &problem->init.items[i], true, err));
    ESP_TRY(take_claims(&g, &init, err));
    g.initial = out->facts.keys.len;
    for (size_t i = 0; i < problem->goal.len; i++) {
        /* An equality that is true asks for nothing. Denied or not, a false one is never met. */
        pddl_literal literal = problem->goal.items[i];
        if (literal.atom.name == PDDL_EQUALS && is_fixed_true(&g, &literal)) continue;
        if (literal.atom.name == PDDL_EQUALS) literal.negated = false;
        ESP_TRY(add_claim(&g, &literal, false, err));
    }
    ESP_TRY(take_claims(&g, &out->goal, err));
    for (size_t i = 0; i < domain->schemas.len; i++) ESP_TRY(ground_action(&g, i, err));

    out->words = out->facts.keys.len / 64 + 1;
    ESP_ALLOC(arena, out->start, out->words);
    pddl_apply(out->start, init);
    return check_size(&g, err);
}
