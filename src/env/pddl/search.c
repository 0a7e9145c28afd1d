/* A greedy search finds some plan, or proves that there is none. A beam search then looks for a
 * shorter one. Both judge a state by the length of a plan that ignores what moves undo (Hoffmann
 * and Nebel's FF), and the first prefers states with a new fact (Lipovetzky and Geffner's BFWS). */
#include "env/pddl/search.h"

#include "env/pddl/shape.h"

enum {
    BEAM_WIDTH = 8,
    PATIENCE = 256,
    BEAM_LANES = 4,
    NOVELTY_LEVELS = 256,
    UNREACHED = INT32_MAX
};
/* Work is counted in claims looked at, so that no result depends on the clock. */
static const int64_t greedy_work = 2000000000, beam_work = 400000000;
static const size_t most_bytes = (size_t)256 << 20;

typedef struct {
    const pddl_world *world;
    size_t claim_count, move_count;
    int32_t *first_user, *users;       /* the moves that need claim c are users[first_user[c]...] */
    bool *wanted;                      /* [claims]: by some move or by the goal */
    int32_t *cost, *supporter, *queue; /* [claims] */
    int32_t *missing, *move_cost;      /* [moves] */
    size_t queued;
    int64_t work, estimate_work;
    const esp_monitor *monitor;
} planner;

static esp_status prepare(esp_arena *arena, const pddl_world *world, planner *p, esp_error *err) {
    *p = (planner){world, 2 * world->facts.keys.len, world->moves.len};
    ESP_ALLOC(arena, p->first_user, p->claim_count + 1);
    ESP_ALLOC(arena, p->wanted, p->claim_count);
    ESP_ALLOC(arena, p->cost, p->claim_count);
    ESP_ALLOC(arena, p->supporter, p->claim_count);
    ESP_ALLOC(arena, p->queue, p->claim_count);
    ESP_ALLOC(arena, p->missing, p->move_count);
    ESP_ALLOC(arena, p->move_cost, p->move_count);
    p->estimate_work = (int64_t)p->claim_count;
    for (size_t m = 0; m < p->move_count; m++) {
        const pddl_move *move = &world->moves.items[m];
        for (size_t i = 0; i < move->needs.len; i++) p->first_user[move->needs.items[i]]++;
        p->estimate_work += (int64_t)(move->needs.len + move->effects.len);
    }
    for (size_t c = 0; c < p->claim_count; c++) p->wanted[c] = p->first_user[c] > 0;
    for (size_t i = 0; i < world->goal.len; i++) p->wanted[world->goal.items[i]] = true;
    for (size_t c = 0; c < p->claim_count; c++) p->first_user[c + 1] += p->first_user[c];
    ESP_ALLOC(arena, p->users, (size_t)p->first_user[p->claim_count]);
    for (size_t m = p->move_count; m--;) {
        const pddl_claims needs = world->moves.items[m].needs;
        for (size_t i = 0; i < needs.len; i++)
            p->users[--p->first_user[needs.items[i]]] = (int32_t)m;
    }
    return ESP_OK;
}

static void reach_effects(planner *p, int32_t move) {
    const pddl_claims effects = p->world->moves.items[move].effects;
    const int32_t cost = p->move_cost[move] + 1;
    for (size_t i = 0; i < effects.len; i++) {
        const int32_t claim = effects.items[i];
        if (cost >= p->cost[claim] || !p->wanted[claim]) continue;
        if (p->cost[claim] == UNREACHED) p->queue[p->queued++] = claim;
        p->cost[claim] = cost;
        p->supporter[claim] = move;
    }
}

/* Queues those of the claims that are false and were not queued before. */
static void require(planner *p, pddl_claims claims) {
    for (size_t i = 0; i < claims.len; i++) {
        if (p->cost[claims.items[i]]) p->queue[p->queued++] = claims.items[i];
        p->cost[claims.items[i]] = 0;
    }
}

/* The length of a relaxed plan: 0 only at the goal, and UNREACHED only at a dead end. */
static int32_t estimate(planner *p, const uint64_t *state) {
    const pddl_world *world = p->world;
    p->work += p->estimate_work;
    p->queued = 0;
    for (int32_t c = 0; (size_t)c < p->claim_count; c++) {
        p->cost[c] = pddl_holds(state, c) ? 0 : UNREACHED;
        if (!p->cost[c] && p->wanted[c]) p->queue[p->queued++] = c;
    }
    for (int32_t m = 0; (size_t)m < p->move_count; m++) {
        p->move_cost[m] = 0;
        p->missing[m] = (int32_t)world->moves.items[m].needs.len;
        if (!p->missing[m]) reach_effects(p, m);
    }
    for (size_t at = 0; at < p->queued; at++) {
        const int32_t claim = p->queue[at], cost = p->cost[claim];
        for (int32_t u = p->first_user[claim]; u < p->first_user[claim + 1]; u++) {
            const int32_t m = p->users[u];
            p->move_cost[m] = ESP_MIN(p->move_cost[m] + cost, UNREACHED / 4);
            if (!--p->missing[m]) reach_effects(p, m);
        }
    }
    for (size_t i = 0; i < world->goal.len; i++)
        if (p->cost[world->goal.items[i]] == UNREACHED) return UNREACHED;

    int32_t length = 0;
    p->queued = 0;
    require(p, world->goal);
    for (size_t at = 0; at < p->queued; at++) {
        const int32_t m = p->supporter[p->queue[at]];
        if (p->missing[m]++) continue; /* 0 until the move is in the plan */
        length++;
        require(p, world->moves.items[m].needs);
    }
    return length;
}

typedef struct {
    int32_t parent, move, depth;
    bool deferred; /* it waits without an estimate */
} node;

typedef struct {
    esp_arena *arena;
    planner *planner;
    bool beam;
    esp_set states, shapes;
    pddl_problem from_here; /* for the shape of a state */
    uint64_t *shape_room;
    ESP_VEC(node) nodes;            /* one for each state */
    ESP_VEC(uint64_t) open;         /* a heap of (major key, estimate, node), the least first */
    uint64_t *met;                  /* [NOVELTY_LEVELS][words]: the facts seen at each distance */
    uint32_t stale[NOVELTY_LEVELS]; /* the states there that had no new fact */
    int32_t goal;                   /* its node, or -1 */
} search;

enum { NODE_BITS = 24, COUNT_BITS = 19 }; /* enough for most_bytes, and for moves or claims */

static esp_status push(search *s, uint64_t entry, esp_error *err) {
    ESP_PUSH(s->arena, s->open, entry);
    uint64_t *heap = s->open.items;
    size_t at = s->open.len - 1;
    for (; at && heap[(at - 1) / 2] > entry; at = (at - 1) / 2) heap[at] = heap[(at - 1) / 2];
    heap[at] = entry;
    return ESP_OK;
}

static uint64_t pop(search *s) {
    uint64_t *heap = s->open.items;
    const uint64_t least = heap[0], last = heap[--s->open.len];
    size_t at = 0;
    for (size_t child; (child = 2 * at + 1) < s->open.len; at = child) {
        child += child + 1 < s->open.len && heap[child + 1] < heap[child];
        if (heap[child] >= last) break;
        heap[at] = heap[child];
    }
    heap[at] = last;
    return least;
}

/* The greedy order: first the states with a fact that is new among those as far from the goal,
 * then those at a distance that has been tried less, so that no plateau takes all the work, and
 * then those that meet more of the goal. */
static uint64_t greedy_key(search *s, const uint64_t *state, uint64_t unmet, int32_t left) {
    const pddl_world *world = s->planner->world;
    const size_t level = (61 * unmet + (uint64_t)left) % NOVELTY_LEVELS;
    uint64_t *met = s->met + level * world->words, fresh = 0;
    for (size_t i = 0; i < world->words; i++) {
        fresh |= state[i] & ~met[i];
        met[i] |= state[i];
    }
    uint64_t rank = !fresh;
    if (!fresh)
        for (uint32_t n = ++s->stale[level] / PATIENCE; n; n /= 2) rank++;
    return rank << 16 | ESP_MIN(unmet, UINT16_MAX);
}

/* Whether an earlier state seems to be this one with objects swapped. */
static esp_status is_repeat(search *s, const uint64_t *state, bool *out, esp_error *err) {
    const pddl_world *world = s->planner->world;
    pddl_problem *problem = &s->from_here;
    problem->init.len = 0;
    for (size_t i = 0; i < world->words; i++)
        for (uint64_t bits = state[i]; bits; bits &= bits - 1)
            ESP_PUSH(s->arena, problem->init,
                     (pddl_literal){*pddl_fact(world, 64 * i + (size_t)__builtin_ctzll(bits))});
    const size_t size = problem->init.len + problem->goal.len + problem->objects.values.len;
    s->planner->work += (int64_t)size * 5 * PDDL_SHAPE_ROUNDS;
    const uint64_t shape = esp_pddl_shape_in(problem, s->shape_room);
    const size_t known = s->shapes.keys.len;
    int32_t id;
    ESP_TRY(esp_set_add(&s->shapes, s->arena, pddl_shape_key(&shape), &id, err));
    *out = (size_t)id < known;
    return ESP_OK;
}

static esp_status visit(search *s, const uint64_t *state, node from, esp_error *err) {
    const esp_str key = {(const char *)state, s->planner->world->words * sizeof *state};
    int32_t id;
    s->planner->work += (int64_t)key.len;
    ESP_TRY(esp_set_add(&s->states, s->arena, key, &id, err));
    if ((size_t)id < s->nodes.len) return ESP_OK;
    ESP_TRY(is_repeat(s, state, &from.deferred, err));
    ESP_PUSH(s->arena, s->nodes, from);
    const pddl_claims goal = s->planner->world->goal;
    const uint64_t unmet = goal.len - pddl_count_held(state, goal);
    if (!unmet) s->goal = id;
    /* Shapes can mislead, so the search that must be complete comes back to repeats in the end. */
    if (from.deferred)
        return s->beam ? ESP_OK : push(s, UINT64_MAX << NODE_BITS | (uint64_t)id, err);
    const int32_t left = estimate(s->planner, state);
    if (left == UNREACHED) return ESP_OK;
    /* A beam has lanes by goals met, or states that put off a costly goal would crowd it. */
    const uint64_t major = s->beam ? (uint64_t)from.depth * BEAM_LANES + unmet % BEAM_LANES
                                   : greedy_key(s, state, unmet, left);
    return push(s, (major << COUNT_BITS | (uint64_t)left) << NODE_BITS | (uint64_t)id, err);
}

static bool is_spent(const search *s) {
    const size_t each = s->planner->world->words * sizeof(uint64_t) + 256; /* with the tables */
    return s->planner->work > (s->beam ? beam_work : greedy_work) ||
           s->nodes.len * each > most_bytes;
}

/* Searches greedily if `plan` is empty, and else for a shorter one to put in its place. */
static esp_status improve(esp_arena *scratch, planner *p, const uint64_t *start, esp_arena *arena,
                          esp_ids *plan, esp_error *err) {
    const pddl_world *world = p->world;
    search s = {scratch, p, .beam = plan->len > 0, .goal = -1};
    uint64_t *state;
    s.from_here = (pddl_problem){world->problem->domain, world->problem->objects,
                                 .goal = world->problem->goal};
    ESP_ALLOC(scratch, s.shape_room, 2 * s.from_here.objects.values.len);
    ESP_ALLOC(scratch, state, world->words);
    if (!s.beam) ESP_ALLOC(scratch, s.met, NOVELTY_LEVELS * world->words);
    p->work = 0;
    ESP_TRY(visit(&s, start, (node){-1, -1, 0}, err));
    for (uint64_t major = 0, taken = 0; s.goal < 0 && s.open.len && !is_spent(&s);) {
        ESP_TRY(esp_check_stop(p->monitor, err));
        const uint64_t entry = pop(&s);
        const int32_t id = (int32_t)(entry % (1 << NODE_BITS)), depth = s.nodes.items[id].depth;
        taken = entry >> (NODE_BITS + COUNT_BITS) == major ? taken + 1 : 1;
        major = entry >> (NODE_BITS + COUNT_BITS);
        if (s.beam && (taken > BEAM_WIDTH || (size_t)depth + 1 >= plan->len)) continue;
        const uint64_t *parent = (const uint64_t *)s.states.keys.items[id].ptr;
        if (s.nodes.items[id].deferred && estimate(p, parent) == UNREACHED) continue;
        p->work += (int64_t)p->move_count;
        for (int32_t m = 0; (size_t)m < p->move_count && s.goal < 0 && !is_spent(&s); m++) {
            if (!pddl_can_make(parent, &world->moves.items[m])) continue;
            memcpy(state, parent, world->words * sizeof *state);
            pddl_apply(state, world->moves.items[m].effects);
            ESP_TRY(visit(&s, state, (node){id, m, depth + 1}, err));
        }
    }
    if (s.goal < 0 && !s.beam && is_spent(&s))
        return esp_fail(err, ESP_ERR_INPUT,
                        "the expert found no plan among %zu states; use a smaller problem",
                        s.nodes.len);
    if (s.goal < 0) return ESP_OK;
    ESP_RESERVE(arena, *plan, (size_t)s.nodes.items[s.goal].depth);
    plan->len = (size_t)s.nodes.items[s.goal].depth;
    for (node n = s.nodes.items[s.goal]; n.depth; n = s.nodes.items[n.parent])
        plan->items[n.depth - 1] = n.move;
    return ESP_OK;
}

/* Drops each move that the goal can do without, with the later ones that depend on it. */
static esp_status prune(esp_arena *scratch, const pddl_world *world, const uint64_t *start,
                        esp_ids *plan, esp_error *err) {
    uint64_t *state;
    int32_t *kept;
    ESP_ALLOC(scratch, state, world->words);
    ESP_ALLOC(scratch, kept, plan->len);
    for (size_t skip = 0, work = 0; skip < plan->len && work < (size_t)beam_work;) {
        size_t count = 0;
        work += plan->len + world->words;
        memcpy(state, start, world->words * sizeof *state);
        for (size_t i = 0; i < plan->len && !pddl_all_hold(state, world->goal); i++) {
            const pddl_move *move = &world->moves.items[plan->items[i]];
            if (i == skip || !pddl_can_make(state, move)) continue;
            pddl_apply(state, move->effects);
            kept[count++] = plan->items[i];
        }
        if (pddl_all_hold(state, world->goal))
            memcpy(plan->items, kept, (plan->len = count) * sizeof *kept);
        else
            skip++;
    }
    return ESP_OK;
}

static esp_status make_plan(esp_arena *scratch, const pddl_world *world, const uint64_t *state,
                            const esp_monitor *monitor, esp_arena *arena, esp_ids *out,
                            esp_error *err) {
    planner p;
    ESP_TRY(prepare(scratch, world, &p, err));
    p.monitor = monitor;
    ESP_TRY(ESP_WITH_ARENA(improve, &p, state, arena, out, err));
    ESP_TRY(prune(scratch, world, state, out, err));
    if (out->len > 1) ESP_TRY(ESP_WITH_ARENA(improve, &p, state, arena, out, err));
    return prune(scratch, world, state, out, err);
}

esp_status esp_pddl_plan(const pddl_world *world, const uint64_t *state, const esp_monitor *monitor,
                         esp_arena *arena, esp_ids *out, esp_error *err) {
    out->len = 0;
    return ESP_WITH_ARENA(make_plan, world, state, monitor, arena, out, err);
}
