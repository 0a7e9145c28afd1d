#include "env/babyai/rooms.h"

#include <assert.h>
#include <stdlib.h>

enum { NOWHERE = -1, PLACING_TRIES = 200, CONNECTING_TRIES = 5000 };

babyai_draft esp_babyai_draft(babyai_game *game, esp_rng *rng, int columns, int rows,
                              int room_size) {
    assert(columns * rows <= BABYAI_MAX_ROOMS);
    int pitch = room_size - 1;
    babyai_world *world = &game->world;
    *game = (babyai_game){0};
    esp_babyai_world_init(world, columns * pitch + 1, rows * pitch + 1, room_size);
    for (int x = pitch; x < world->width; x += pitch)
        for (int y = 0; y < world->height; y++) world->cells[babyai_cell(x, y)] = BABYAI_WALL;
    for (int y = pitch; y < world->height; y += pitch)
        for (int x = 0; x < world->width; x++) world->cells[babyai_cell(x, y)] = BABYAI_WALL;
    world->agent =
        babyai_cell(columns / 2 * pitch + room_size / 2, rows / 2 * pitch + room_size / 2);

    babyai_draft draft = {game, rng, columns, columns * rows};
    for (int room = 0; room < draft.rooms; room++) draft.group[room] = room;
    return draft;
}

static int given_or_random(babyai_draft *draft, int value, int choices) {
    return value == BABYAI_ANY ? babyai_roll(draft, choices) : value;
}

static int random_portable_type(babyai_draft *draft) { return BABYAI_KEY + babyai_roll(draft, 3); }

/* (x, y) is counted from the room's north-west corner, which is a wall. */
static int cell_in(const babyai_draft *draft, int room, int x, int y) {
    int pitch = draft->game->world.room_size - 1;
    return babyai_cell(room % draft->columns * pitch + x, room / draft->columns * pitch + y);
}

static int random_cell(babyai_draft *draft, int room) {
    int size = draft->game->world.room_size, at = babyai_roll(draft, size * size);
    return cell_in(draft, room, at % size, at / size);
}

static int steps_between(int a, int b) {
    return abs(babyai_x(a) - babyai_x(b)) + abs(babyai_y(a) - babyai_y(b));
}

int esp_babyai_place_object(babyai_draft *draft, int room, int type, int color) {
    babyai_world *world = &draft->game->world;
    room = given_or_random(draft, room, draft->rooms);
    color = given_or_random(draft, color, BABYAI_COLORS);
    if (type == BABYAI_ANY) type = random_portable_type(draft);
    for (int tries = 0; tries < PLACING_TRIES; tries++) {
        int cell = random_cell(draft, room);
        if (world->cells[cell] != BABYAI_EMPTY || steps_between(cell, world->agent) < 2) continue;
        return esp_babyai_world_add(
            world, (babyai_thing){(uint8_t)type, (uint8_t)color, .cell = (int16_t)cell});
    }
    draft->rejected = true;
    return BABYAI_EMPTY;
}

babyai_set esp_babyai_scatter(babyai_draft *draft, int room, int count, babyai_variety variety) {
    babyai_set added = 0;
    while (count > 0) {
        babyai_target kind = {random_portable_type(draft)};
        kind.color = babyai_roll(draft, BABYAI_COLORS);
        if (variety == BABYAI_ALL_DIFFERENT && esp_babyai_matching(&draft->game->world, kind))
            continue;
        added |= babyai_only(esp_babyai_place_object(draft, room, kind.type, kind.color));
        count--;
    }
    return added;
}

void esp_babyai_place_agent(babyai_draft *draft, int room) {
    babyai_world *world = &draft->game->world;
    room = given_or_random(draft, room, draft->rooms);
    for (int tries = 0; tries < PLACING_TRIES; tries++) {
        int cell = random_cell(draft, room), direction = babyai_roll(draft, 4);
        if (world->cells[cell] != BABYAI_EMPTY) continue;
        if (world->cells[babyai_next(cell, direction)] >= BABYAI_FIRST_THING) continue;
        world->agent = cell;
        world->direction = direction;
        return;
    }
    draft->rejected = true;
}

/* The room behind a wall that has no door or gap yet, or NOWHERE. */
static int unjoined_neighbour(const babyai_draft *draft, int room, int side) {
    int column = room % draft->columns + babyai_dx(side);
    int other = (room / draft->columns + babyai_dy(side)) * draft->columns + column;
    bool exists = column >= 0 && column < draft->columns && other >= 0 && other < draft->rooms;
    return exists && !draft->joined[room][side] ? other : NOWHERE;
}

static void join(babyai_draft *draft, int room, int side) {
    int other = unjoined_neighbour(draft, room, side);
    assert(other != NOWHERE);
    draft->joined[room][side] = draft->joined[other][babyai_turned(side, 2)] = true;
    int absorbed = draft->group[other];
    for (int i = 0; i < draft->rooms; i++)
        if (draft->group[i] == absorbed) draft->group[i] = draft->group[room];
}

static int wall_cell(const babyai_draft *draft, int room, int side, int along) {
    int across = side < BABYAI_WEST ? draft->game->world.room_size - 1 : 0;
    return babyai_dx(side) ? cell_in(draft, room, across, along)
                           : cell_in(draft, room, along, across);
}

int esp_babyai_place_door(babyai_draft *draft, int room, int side, int color,
                          babyai_door_state state) {
    babyai_world *world = &draft->game->world;
    if (side == BABYAI_ANY) {
        int free_sides[4], count = 0;
        for (int i = 0; i < 4; i++)
            if (unjoined_neighbour(draft, room, i) != NOWHERE) free_sides[count++] = i;
        assert(count > 0);
        side = free_sides[babyai_roll(draft, count)];
    }
    join(draft, room, side);
    if (state == BABYAI_LOCKED) draft->locked[room] = true;
    color = given_or_random(draft, color, BABYAI_COLORS);
    int cell = wall_cell(draft, room, side, 1 + babyai_roll(draft, world->room_size - 2));
    return esp_babyai_world_add(
        world, (babyai_thing){BABYAI_DOOR, (uint8_t)color, (uint8_t)state, (int16_t)cell});
}

void esp_babyai_remove_wall(babyai_draft *draft, int room, babyai_direction side) {
    babyai_world *world = &draft->game->world;
    join(draft, room, (int)side);
    for (int along = 1; along < world->room_size - 1; along++)
        world->cells[wall_cell(draft, room, (int)side, along)] = BABYAI_EMPTY;
}

static bool is_connected(const babyai_draft *draft) {
    for (int room = 1; room < draft->rooms; room++)
        if (draft->group[room] != draft->group[0]) return false;
    return true;
}

void esp_babyai_connect_rooms(babyai_draft *draft, int except) {
    for (int tries = 0; tries < CONNECTING_TRIES && !is_connected(draft); tries++) {
        int room = babyai_roll(draft, draft->rooms), side = babyai_roll(draft, 4);
        int other = unjoined_neighbour(draft, room, side);
        if (other == NOWHERE || draft->locked[room] || draft->locked[other]) continue;
        int color = BABYAI_ANY;
        if (except != BABYAI_ANY)
            color = (except + 1 + babyai_roll(draft, BABYAI_COLORS - 1)) % BABYAI_COLORS;
        esp_babyai_place_door(draft, room, side, color, BABYAI_CLOSED);
    }
    babyai_require(draft, is_connected(draft));
}
