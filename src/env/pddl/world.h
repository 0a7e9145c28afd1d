/* A problem with its actions grounded. A state is a bit for each fact. */
#pragma once

#include "env/pddl/parse.h"

/* Conditions and effects are lists of claims: twice a fact's number, plus 1 if it is denied. */
typedef struct {
    const int32_t *items;
    size_t len;
} pddl_claims;

typedef struct {
    pddl_atom call;
    pddl_claims needs, effects; /* no fact occurs twice among the effects */
} pddl_move;

/* Immutable once made. */
typedef struct {
    const pddl_problem *problem;
    esp_set facts; /* of pddl_atom */
    ESP_VEC(pddl_move) moves;
    pddl_claims goal;
    size_t words; /* in a state */
    uint64_t *start;
} pddl_world;

/* Leaves out the moves that facts which never change forbid, and those that change no state. */
esp_status esp_pddl_ground(esp_arena *arena, const pddl_problem *problem, pddl_world *out,
                           esp_error *err);

static inline const pddl_atom *pddl_fact(const pddl_world *world, size_t fact) {
    return (const pddl_atom *)world->facts.keys.items[fact].ptr;
}

static inline bool pddl_holds(const uint64_t *state, int32_t claim) {
    return (state[claim >> 7] >> (claim >> 1 & 63) & 1) != (claim & 1);
}

static inline bool pddl_all_hold(const uint64_t *state, pddl_claims claims) {
    for (size_t i = 0; i < claims.len; i++)
        if (!pddl_holds(state, claims.items[i])) return false;
    return true;
}

static inline size_t pddl_count_held(const uint64_t *state, pddl_claims claims) {
    size_t held = 0;
    for (size_t i = 0; i < claims.len; i++) held += pddl_holds(state, claims.items[i]);
    return held;
}

/* Whether the move is allowed and would change the state. */
static inline bool pddl_can_make(const uint64_t *state, const pddl_move *move) {
    return pddl_all_hold(state, move->needs) && !pddl_all_hold(state, move->effects);
}

static inline void pddl_apply(uint64_t *state, pddl_claims effects) {
    for (size_t i = 0; i < effects.len; i++) {
        const int32_t claim = effects.items[i];
        state[claim >> 7] ^= (uint64_t)!pddl_holds(state, claim) << (claim >> 1 & 63);
    }
}
