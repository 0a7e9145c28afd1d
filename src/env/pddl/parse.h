/* Domains and problems as PDDL states them: typed STRIPS, with `not` and `=` in conditions. */
#pragma once

#include "base/set.h"

enum {
    PDDL_MOST_ARGUMENTS = 15,
    PDDL_MOST_NAMES = 10000, /* of each of types, objects, predicates and actions */
    PDDL_PARAMETER = 0x8000, /* as an argument: plus the number of an action's parameter */
    PDDL_EQUALS = 0,         /* the predicate that every domain has */
    PDDL_ANY = 0,            /* the type `object` */
};

/* A predicate or an action, with its arguments. Those it does not have are 0. */
typedef struct {
    uint16_t name, args[PDDL_MOST_ARGUMENTS];
} pddl_atom;

typedef struct {
    pddl_atom atom;
    bool negated;
} pddl_literal;
typedef ESP_VEC(pddl_literal) pddl_literals;

/* Names, each with a number: a type's parent, an object's type, or else a count of arguments. */
typedef struct {
    esp_set names;
    esp_ids values;
} pddl_symbols;

typedef struct {
    pddl_symbols parameters;
    pddl_literals needs, effects;
} pddl_schema;

typedef struct {
    esp_str name;
    pddl_symbols types, constants, predicates, actions;
    ESP_VEC(pddl_schema) schemas; /* one for each action */
    uint64_t fingerprint;         /* of its rules, whatever their layout, comments and title */
} pddl_domain;

typedef struct {
    const pddl_domain *domain;
    pddl_symbols objects; /* the domain's constants first */
    pddl_literals init, goal;
} pddl_problem;

/* Both fail with "line N: ". */
esp_status esp_pddl_parse_domain(esp_arena *arena, esp_str text, pddl_domain *out, esp_error *err);
esp_status esp_pddl_parse_problem(esp_arena *arena, const pddl_domain *domain, esp_str text,
                                  pddl_problem *out, esp_error *err);

bool esp_pddl_is_a(const pddl_domain *domain, int32_t type, int32_t ancestor);
static inline esp_str pddl_key(const pddl_atom *atom) {
    return (esp_str){(const char *)atom, sizeof *atom};
}
