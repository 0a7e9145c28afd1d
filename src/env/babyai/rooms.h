/* Furnishing a grid of rooms at random. A step that cannot be done marks the draft as rejected,
 * and later steps stay safe, so a level's recipe reads straight through. */
#pragma once

#include "base/rng.h"
#include "env/babyai/mission.h"

enum { BABYAI_MAX_ROOMS = 9 };

/* Rooms are numbered in reading order. Below, BABYAI_ANY for a room, side, type or colour means a
 * random one. */
typedef struct {
    babyai_game *game;
    esp_rng *rng;
    int columns, rooms;
    bool joined[BABYAI_MAX_ROOMS][4]; /* to the neighbour on that side, by a door or a gap */
    bool locked[BABYAI_MAX_ROOMS];    /* the room may get no further doors */
    int group[BABYAI_MAX_ROOMS];      /* equal for rooms that are connected */
    bool rejected;
} babyai_draft;

static inline int babyai_roll(babyai_draft *draft, int sides) {
    return (int)esp_rng_below(draft->rng, (uint64_t)sides);
}
static inline void babyai_require(babyai_draft *draft, bool condition) {
    if (!condition) draft->rejected = true;
}

/* Starts `game` as empty rooms without doors, the agent in the very middle. */
babyai_draft esp_babyai_draft(babyai_game *game, esp_rng *rng, int columns, int rows,
                              int room_size);

/* Both return the new thing's id. An object is never put beside the agent. */
int esp_babyai_place_object(babyai_draft *draft, int room, int type, int color);
int esp_babyai_place_door(babyai_draft *draft, int room, int side, int color,
                          babyai_door_state state);

typedef enum { BABYAI_MAY_REPEAT, BABYAI_ALL_DIFFERENT } babyai_variety;
/* Random objects, which for BABYAI_ANY each get a room of their own choice. */
babyai_set esp_babyai_scatter(babyai_draft *draft, int room, int count, babyai_variety variety);
/* The agent never starts facing a door or an object. */
void esp_babyai_place_agent(babyai_draft *draft, int room);

void esp_babyai_remove_wall(babyai_draft *draft, int room, babyai_direction side);
/* Adds closed doors until all rooms are connected, none of colour `except` (or BABYAI_ANY). */
void esp_babyai_connect_rooms(babyai_draft *draft, int except);
