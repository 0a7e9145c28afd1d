/* The paths that macros take, exactly as AgentBoard's wrapper finds them. They are planned from
 * the view alone, so they may run into a shut door or into something unseen. */
#pragma once

#include "env/babyai/world.h"

/* The view and a margin around it, as an 8 x 8 board with a bit for each square. */
typedef struct {
    uint64_t walkable; /* joined to the agent's own square */
} babyai_board;

enum { BABYAI_MAX_PATH = 64 * 4 + 2 }; /* every pose on the board, then two more primitives */
typedef struct {
    uint8_t primitives[BABYAI_MAX_PATH];
    int len;
} babyai_path;

typedef enum { BABYAI_FACING, BABYAI_ONTO } babyai_arrival;

babyai_board esp_babyai_board(const babyai_world *world, const babyai_view *view);
bool esp_babyai_has_path(babyai_board board, babyai_sighting goal, babyai_arrival arrival);
/* There must be one. */
void esp_babyai_find_path(babyai_board board, babyai_sighting goal, babyai_arrival arrival,
                          babyai_path *out);
