/* AgentBoard's four domains: what is special about them, and new problems for them. */
#pragma once

#include "env/env.h"
#include "env/pddl/shape.h"

typedef struct {
    const char *name; /* AgentBoard's */
    uint64_t fingerprint;
    /* Writes the sections of a problem that can be solved in 30 moves. */
    void (*write)(esp_rng *rng, esp_buf *objects, esp_buf *init, esp_buf *goal);
    bool shows_changes;    /* an observation has only the facts just added */
    const char *misworded; /* a predicate that AgentBoard's wording gets wrong */
} pddl_family;

/* NULL unless the domain has exactly the rules of one. Their addresses are in AgentBoard's order.
 */
const pddl_family *esp_pddl_family(const pddl_domain *domain);

/* Makes a train or dev problem, whose shape is not in `given` and never occurs in the other split.
 */
esp_status esp_pddl_generate(esp_arena *arena, const pddl_domain *domain, const esp_set *given,
                             esp_split split, int64_t index, pddl_problem *out, esp_error *err);
