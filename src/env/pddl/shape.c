#include "env/pddl/shape.h"

/* Colour refinement: an object's colour takes in those of its neighbours, again and again. */
uint64_t esp_pddl_shape_in(const pddl_problem *problem, uint64_t *room) {
    const pddl_domain *domain = problem->domain;
    const size_t count = problem->objects.values.len;
    uint64_t *colour = room, *heard = room + count, shape = 0;
    memset(heard, 0, count * sizeof *heard);
    for (size_t i = 0; i < count; i++)
        colour[i] = esp_mix((uint64_t)problem->objects.values.items[i] << 32,
                            ESP_MIN(i, domain->constants.values.len));
    for (int round = 0; round < PDDL_SHAPE_ROUNDS; round++) {
        shape = 0;
        for (size_t i = 0; i < problem->init.len + problem->goal.len; i++) {
            const bool wished = i >= problem->init.len;
            const pddl_literal *l =
                wished ? &problem->goal.items[i - problem->init.len] : &problem->init.items[i];
            const int arity = domain->predicates.values.items[l->atom.name];
            uint64_t hash = esp_mix(0, 4U * l->atom.name + 2U * wished + l->negated);
            for (int k = 0; k < arity; k++) hash = esp_mix(hash, colour[l->atom.args[k]]);
            for (int k = 0; k < arity; k++) heard[l->atom.args[k]] += esp_mix(hash, (uint64_t)k);
            shape += hash;
        }
        for (size_t i = 0; i < count; i++) colour[i] = esp_mix(colour[i], heard[i]);
    }
    return shape;
}

esp_status esp_pddl_shape(esp_arena *scratch, const pddl_problem *problem, uint64_t *out,
                          esp_error *err) {
    uint64_t *room;
    ESP_ALLOC(scratch, room, 2 * problem->objects.values.len);
    *out = esp_pddl_shape_in(problem, room);
    return ESP_OK;
}
