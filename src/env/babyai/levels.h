/* Minigrid's BabyAI levels, drawn by a generator of our own. */
#pragma once

#include "env/babyai/rooms.h"

typedef struct babyai_level babyai_level;
struct babyai_level {
    const char *name;
    void (*recipe)(babyai_draft *draft, const babyai_level *level);
    int columns, rows, room_size;
    int count;       /* of the objects or doors that the recipe scatters */
    int step_factor; /* the limit on primitives is this times a room's area; 0 for rooms x parts */
    int variant;     /* the recipe's own switch */
    bool strict;
    bool one_room; /* the other rooms play no part */
};

/* Ends with a level without a name. */
extern const babyai_level esp_babyai_levels[];

/* Draws one candidate. False if it breaks the level's rules, and must be drawn again. */
bool esp_babyai_draw(const babyai_level *level, esp_rng *rng, babyai_game *out);
