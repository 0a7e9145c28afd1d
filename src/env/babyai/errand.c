#include "env/babyai/errand.h"

#include <string.h>

enum { CUT_OFF = UINT8_MAX };

static babyai_set keys_for(const babyai_world *world, babyai_set doors) {
    babyai_set keys = 0;
    for (; doors; doors &= doors - 1) {
        int color = world->things[__builtin_ctzll(doors)].color;
        keys |= esp_babyai_matching(world, (babyai_target){BABYAI_KEY, color});
    }
    return keys;
}

static babyai_set doors_in_state(const babyai_world *world, babyai_door_state state) {
    babyai_set doors = 0;
    for (int id = BABYAI_FIRST_THING; id < world->thing_count; id++)
        if (world->things[id].type == BABYAI_DOOR && world->things[id].state == state)
            doors |= babyai_only(id);
    return doors;
}

typedef struct {
    int16_t cells[BABYAI_CELLS];
    int len;
} cell_list;

/* For each cell, the fewest obstacles on a way from it to a target, counting one that stands in
 * the cell. `counted` are the targets that are obstacles themselves. Stops once the agent's count
 * is known, with every count up to that one. */
static void count_obstacles(const babyai_world *world, babyai_set targets, babyai_set counted,
                            babyai_set impassable, uint8_t counts[BABYAI_CELLS]) {
    cell_list lists[2] = {0}; /* cells to spread from, by the parity of their count */
    memset(counts, CUT_OFF, BABYAI_CELLS);
    for (; targets; targets &= targets - 1) {
        int id = __builtin_ctzll(targets), count = babyai_has(counted, id);
        counts[world->things[id].cell] = (uint8_t)count;
        lists[count].cells[lists[count].len++] = world->things[id].cell;
    }
    for (int count = 0; count <= counts[world->agent] && (lists[0].len || lists[1].len); count++) {
        cell_list *now = &lists[count % 2];
        while (now->len) {
            int from = now->cells[--now->len];
            for (int direction = 0; direction < 4; direction++) {
                int cell = babyai_next(from, direction);
                if (counts[cell] != CUT_OFF || babyai_has(impassable, world->cells[cell])) continue;
                const babyai_thing *thing = babyai_at(world, cell);
                int total = count + (babyai_portable(thing) || thing->state == BABYAI_LOCKED);
                counts[cell] = (uint8_t)total;
                lists[total % 2].cells[lists[total % 2].len++] = (int16_t)cell;
            }
        }
    }
}

static babyai_errand take_or_drop(const babyai_world *world, babyai_set things, int obstacles) {
    return (babyai_errand){world->held ? BABYAI_ERRAND_DROP : BABYAI_ERRAND_TAKE, things,
                           obstacles};
}

/* `impassable` gains a door at each level of recursion, which bounds its depth. */
static babyai_errand plan(const babyai_world *world, babyai_errand_kind kind, babyai_set targets,
                          babyai_set impassable) {
    babyai_set on_grid = esp_babyai_on_grid(world), near = esp_babyai_reachable(world, false);
    babyai_set locked = doors_in_state(world, BABYAI_LOCKED);
    babyai_set counted = kind == BABYAI_ERRAND_OPEN ? targets & locked : 0;
    targets &= on_grid;
    babyai_set ready = targets & near & ~counted;
    if (ready)
        return kind == BABYAI_ERRAND_TAKE ? take_or_drop(world, ready, 0)
                                          : (babyai_errand){kind, ready};

    uint8_t counts[BABYAI_CELLS];
    count_obstacles(world, targets, counted, impassable, counts);
    int obstacles = counts[world->agent];
    if (obstacles == CUT_OFF) return (babyai_errand){BABYAI_ERRAND_NONE};

    babyai_set doors = 0, openable = 0, objects = 0;
    for (near &= ~impassable; near; near &= near - 1) {
        int id = __builtin_ctzll(near);
        if (counts[world->things[id].cell] != obstacles) continue;
        if (babyai_portable(&world->things[id])) objects |= babyai_only(id);
        if (!babyai_has(locked, id)) continue;
        doors |= babyai_only(id);
        if (babyai_has(keys_for(world, babyai_only(id)), world->held)) openable |= babyai_only(id);
    }
    if (openable) return (babyai_errand){BABYAI_ERRAND_OPEN, openable, obstacles};
    if (objects) return take_or_drop(world, objects, obstacles);
    if (!doors) return (babyai_errand){BABYAI_ERRAND_NONE};
    babyai_errand fetch =
        plan(world, BABYAI_ERRAND_TAKE, keys_for(world, doors), impassable | doors);
    fetch.obstacles += obstacles;
    return fetch;
}

babyai_errand esp_babyai_errand(const babyai_game *game) {
    const babyai_world *world = &game->world;
    const babyai_clause *part = esp_babyai_next_part(&game->mission);
    /* A target in the hand counts only once it is put down again. */
    if (babyai_has(part->things, world->held)) return (babyai_errand){BABYAI_ERRAND_DROP};

    babyai_set impassable = babyai_only(BABYAI_WALL);
    for (babyai_set doors = doors_in_state(world, BABYAI_LOCKED); doors; doors &= doors - 1) {
        babyai_set door = babyai_only(__builtin_ctzll(doors));
        if (!keys_for(world, door)) impassable |= door;
    }
    if (part->op == BABYAI_GO_TO) return plan(world, BABYAI_ERRAND_FACE, part->things, impassable);
    if (part->op == BABYAI_PICK_UP)
        return plan(world, BABYAI_ERRAND_TAKE, part->things, impassable);
    /* No macro shuts a door, so one that was opened out of turn is lost to the mission. */
    babyai_set shut = part->things & ~doors_in_state(world, BABYAI_OPEN) & ~impassable;
    return plan(world, BABYAI_ERRAND_OPEN, shut, impassable);
}
