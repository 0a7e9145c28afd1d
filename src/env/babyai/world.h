/* BabyAI's grid world (Chevalier-Boisvert et al. 2019), and what the agent sees of it.
 * Nothing here holds a pointer, so assignment copies a whole state. */
#pragma once

#include "base/status.h"

enum {
    BABYAI_SIDE = 22, /* of the largest grid. Cell (x, y) is number y * BABYAI_SIDE + x. */
    BABYAI_CELLS = BABYAI_SIDE * BABYAI_SIDE,
    BABYAI_MAX_THINGS = 64,
    BABYAI_VIEW = 7,                    /* cells along each side of the view */
    BABYAI_VIEW_HALF = BABYAI_VIEW / 2, /* cells seen to each side of the agent */
};

/* The first two are also the ids of the things that every empty cell and every wall share. */
typedef enum {
    BABYAI_EMPTY,
    BABYAI_WALL,
    BABYAI_DOOR,
    BABYAI_KEY,
    BABYAI_BALL,
    BABYAI_BOX
} babyai_type;
typedef enum {
    BABYAI_RED,
    BABYAI_GREEN,
    BABYAI_BLUE,
    BABYAI_PURPLE,
    BABYAI_YELLOW,
    BABYAI_GREY,
    BABYAI_COLORS
} babyai_color;
typedef enum { BABYAI_OPEN, BABYAI_CLOSED, BABYAI_LOCKED } babyai_door_state;
/* x grows eastwards and y southwards; a right turn gives the next direction. */
typedef enum { BABYAI_EAST, BABYAI_SOUTH, BABYAI_WEST, BABYAI_NORTH } babyai_direction;
typedef enum {
    BABYAI_LEFT,
    BABYAI_RIGHT,
    BABYAI_FORWARD,
    BABYAI_PICKUP,
    BABYAI_DROP,
    BABYAI_TOGGLE
} babyai_primitive;

typedef struct {
    uint8_t type, color;
    uint8_t state; /* of a door; BABYAI_OPEN for all else */
    int16_t cell;  /* where it lies, or last lay */
} babyai_thing;

enum { BABYAI_FIRST_THING = BABYAI_WALL + 1 };
typedef uint64_t babyai_set; /* of things, a bit for each id */

typedef struct {
    int width, height, room_size; /* rooms share walls, and walls or doors enclose the grid */
    int agent, direction;
    int held; /* a thing's id, or BABYAI_EMPTY */
    int thing_count;
    uint8_t cells[BABYAI_CELLS]; /* ids */
    babyai_thing things[BABYAI_MAX_THINGS];
} babyai_world;

static inline int babyai_cell(int x, int y) { return y * BABYAI_SIDE + x; }
static inline int babyai_x(int cell) { return cell % BABYAI_SIDE; }
static inline int babyai_y(int cell) { return cell / BABYAI_SIDE; }
static inline int babyai_dx(int direction) {
    return (direction == BABYAI_EAST) - (direction == BABYAI_WEST);
}
static inline int babyai_dy(int direction) {
    return (direction == BABYAI_SOUTH) - (direction == BABYAI_NORTH);
}
static inline int babyai_turned(int direction, int right_turns) {
    return (direction + 4 + right_turns) % 4;
}
static inline int babyai_next(int cell, int direction) {
    return cell + babyai_cell(babyai_dx(direction), babyai_dy(direction));
}
static inline int babyai_front(const babyai_world *world) {
    return babyai_next(world->agent, world->direction);
}
static inline const babyai_thing *babyai_at(const babyai_world *world, int cell) {
    return &world->things[world->cells[cell]];
}

static inline babyai_set babyai_only(int id) { return (babyai_set)1 << id; }
static inline bool babyai_has(babyai_set set, int id) { return set >> id & 1; }
static inline bool babyai_portable(const babyai_thing *thing) { return thing->type >= BABYAI_KEY; }
/* Equal for things that cannot be told apart by sight. */
static inline uint8_t babyai_look(const babyai_thing *thing) {
    return (uint8_t)(thing->type | thing->color << 3 | thing->state << 6);
}

/* Starts an empty grid with a wall around it. */
void esp_babyai_world_init(babyai_world *world, int width, int height, int room_size);
/* Puts a new thing in its cell, and returns its id. */
int esp_babyai_world_add(babyai_world *world, babyai_thing thing);
/* Returns the id of the thing that was picked up, dropped or toggled, or else BABYAI_EMPTY. */
int esp_babyai_world_apply(babyai_world *world, babyai_primitive primitive);

/* The doors, keys, balls and boxes that lie on the grid. */
babyai_set esp_babyai_on_grid(const babyai_world *world);
/* Those that the agent can walk up to without moving anything. */
babyai_set esp_babyai_reachable(const babyai_world *world, bool through_locked_doors);

enum { BABYAI_UNSEEN = UINT8_MAX };

/* Both are indexed [steps ahead][steps to the right + BABYAI_VIEW_HALF]. */
typedef struct {
    uint8_t ids[BABYAI_VIEW][BABYAI_VIEW];   /* BABYAI_EMPTY where unseen, and under the agent */
    uint8_t looks[BABYAI_VIEW][BABYAI_VIEW]; /* or BABYAI_UNSEEN; the agent's cell shows its load */
} babyai_view;

void esp_babyai_view(const babyai_world *world, babyai_view *out);

typedef struct {
    uint8_t id;
    uint8_t number; /* from 1, among the things in sight that look the same */
    int8_t ahead, right;
} babyai_sighting;

/* The view as a list. */
typedef struct {
    babyai_view view;
    babyai_sighting things[BABYAI_VIEW * BABYAI_VIEW]; /* nearest first; no walls */
    int count;
    bool any_wall;
    int wall_ahead;    /* steps to the wall straight ahead; 0 if none is seen */
    int barrier_ahead; /* the same for the nearest wall or box */
} babyai_sight;

void esp_babyai_sight(const babyai_world *world, babyai_sight *out);
