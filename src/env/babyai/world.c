#include "env/babyai/world.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

void esp_babyai_world_init(babyai_world *world, int width, int height, int room_size) {
    assert(width <= BABYAI_SIDE && height <= BABYAI_SIDE);
    *world = (babyai_world){width, height, room_size, .thing_count = BABYAI_FIRST_THING};
    world->things[BABYAI_WALL].type = BABYAI_WALL;
    memset(world->cells, BABYAI_WALL, sizeof world->cells);
    for (int y = 1; y < height - 1; y++)
        memset(&world->cells[babyai_cell(1, y)], BABYAI_EMPTY, (size_t)width - 2);
}

int esp_babyai_world_add(babyai_world *world, babyai_thing thing) {
    assert(world->thing_count < BABYAI_MAX_THINGS);
    int id = world->thing_count++;
    world->things[id] = thing;
    world->cells[thing.cell] = (uint8_t)id;
    return id;
}

static bool is_opaque(const babyai_thing *thing) {
    return thing->type == BABYAI_WALL || thing->state != BABYAI_OPEN;
}

static void toggle_door(babyai_thing *door, const babyai_thing *held) {
    if (door->state != BABYAI_LOCKED)
        door->state = door->state == BABYAI_OPEN ? BABYAI_CLOSED : BABYAI_OPEN;
    else if (held->type == BABYAI_KEY && held->color == door->color)
        door->state = BABYAI_OPEN;
}

int esp_babyai_world_apply(babyai_world *world, babyai_primitive primitive) {
    int front = babyai_front(world), id = world->cells[front];
    babyai_thing *thing = &world->things[id];
    switch (primitive) {
    case BABYAI_LEFT: world->direction = babyai_turned(world->direction, -1); break;
    case BABYAI_RIGHT: world->direction = babyai_turned(world->direction, 1); break;
    case BABYAI_FORWARD:
        if (!is_opaque(thing) && !babyai_portable(thing)) world->agent = front;
        break;
    case BABYAI_PICKUP:
        if (world->held || !babyai_portable(thing)) break;
        world->cells[front] = BABYAI_EMPTY;
        world->held = id;
        return id;
    case BABYAI_DROP:
        if (!world->held || id != BABYAI_EMPTY) break;
        world->things[world->held].cell = (int16_t)front;
        world->cells[front] = (uint8_t)world->held;
        world->held = BABYAI_EMPTY;
        return world->cells[front];
    case BABYAI_TOGGLE:
        if (thing->type == BABYAI_DOOR)
            toggle_door(thing, &world->things[world->held]);
        else if (thing->type == BABYAI_BOX)
            world->cells[front] = BABYAI_EMPTY;
        else
            break;
        return id;
    }
    return BABYAI_EMPTY;
}

babyai_set esp_babyai_on_grid(const babyai_world *world) {
    babyai_set set = 0;
    for (int id = BABYAI_FIRST_THING; id < world->thing_count; id++)
        if (world->cells[world->things[id].cell] == id) set |= babyai_only(id);
    return set;
}

babyai_set esp_babyai_reachable(const babyai_world *world, bool through_locked_doors) {
    bool visited[BABYAI_CELLS] = {0};
    int stack[BABYAI_CELLS], len = 0;
    babyai_set met = babyai_only(world->cells[world->agent]);
    visited[world->agent] = true;
    stack[len++] = world->agent;
    while (len) {
        int from = stack[--len];
        for (int direction = 0; direction < 4; direction++) {
            int cell = babyai_next(from, direction);
            if (visited[cell]) continue;
            visited[cell] = true;
            met |= babyai_only(world->cells[cell]);
            const babyai_thing *thing = babyai_at(world, cell);
            if (thing->type == BABYAI_WALL || babyai_portable(thing)) continue;
            if (thing->state != BABYAI_LOCKED || through_locked_doors) stack[len++] = cell;
        }
    }
    return met & ~(babyai_only(BABYAI_EMPTY) | babyai_only(BABYAI_WALL));
}

/* Rows are bit masks. Light runs along a row through clear cells and stops on the first opaque
 * one. Returns the lit cells with their neighbours, where light enters the next row. */
static unsigned spread_light(unsigned lit, unsigned clear, unsigned *visible) {
    unsigned glow = lit & clear, before;
    do {
        before = glow;
        glow |= (glow << 1 | glow >> 1) & clear;
    } while (glow != before);
    unsigned onward = glow | glow << 1 | glow >> 1;
    *visible = lit | onward;
    return onward;
}

void esp_babyai_view(const babyai_world *world, babyai_view *out) {
    memset(out->ids, BABYAI_EMPTY, sizeof out->ids);
    memset(out->looks, BABYAI_UNSEEN, sizeof out->looks);
    int dx = babyai_dx(world->direction), dy = babyai_dy(world->direction);
    unsigned lit = 1U << BABYAI_VIEW_HALF;
    for (int ahead = 0; ahead < BABYAI_VIEW && lit; ahead++) {
        int x = babyai_x(world->agent) + ahead * dx + BABYAI_VIEW_HALF * dy;
        int y = babyai_y(world->agent) + ahead * dy - BABYAI_VIEW_HALF * dx;
        uint8_t row[BABYAI_VIEW];
        unsigned clear = 0, visible;
        for (int i = 0; i < BABYAI_VIEW; i++, x -= dy, y += dx) {
            bool inside = x >= 0 && x < world->width && y >= 0 && y < world->height;
            row[i] = inside ? world->cells[babyai_cell(x, y)] : BABYAI_WALL;
            clear |= (unsigned)!is_opaque(&world->things[row[i]]) << i;
        }
        lit = spread_light(lit, clear, &visible);
        for (int i = 0; i < BABYAI_VIEW; i++) {
            if (!(visible >> i & 1)) continue;
            out->ids[ahead][i] = row[i];
            out->looks[ahead][i] = babyai_look(&world->things[row[i]]);
        }
    }
    out->ids[0][BABYAI_VIEW_HALF] = BABYAI_EMPTY;
    out->looks[0][BABYAI_VIEW_HALF] = babyai_look(&world->things[world->held]);
}

static int distance(babyai_sighting seen) { return seen.ahead + abs(seen.right); }

static void insert_by_distance(babyai_sight *sight, babyai_sighting seen) {
    int at = sight->count++;
    for (; at > 0 && distance(sight->things[at - 1]) > distance(seen); at--)
        sight->things[at] = sight->things[at - 1];
    sight->things[at] = seen;
}

void esp_babyai_sight(const babyai_world *world, babyai_sight *out) {
    esp_babyai_view(world, &out->view);
    out->count = out->wall_ahead = out->barrier_ahead = 0;
    out->any_wall = false;
    for (int ahead = BABYAI_VIEW - 1; ahead >= 0; ahead--) {
        for (int right = -BABYAI_VIEW_HALF; right <= BABYAI_VIEW_HALF; right++) {
            uint8_t id = out->view.ids[ahead][right + BABYAI_VIEW_HALF];
            if (id == BABYAI_WALL) out->any_wall = true;
            if (id >= BABYAI_FIRST_THING)
                insert_by_distance(out, (babyai_sighting){id, 0, (int8_t)ahead, (int8_t)right});
        }
        int type = world->things[out->view.ids[ahead][BABYAI_VIEW_HALF]].type;
        if (type == BABYAI_WALL) out->wall_ahead = ahead;
        if (type == BABYAI_WALL || type == BABYAI_BOX) out->barrier_ahead = ahead;
    }
    uint8_t counts[UINT8_MAX + 1] = {0};
    for (int i = 0; i < out->count; i++)
        out->things[i].number = ++counts[babyai_look(&world->things[out->things[i].id])];
}
