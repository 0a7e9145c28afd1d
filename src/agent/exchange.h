/* Handing finished episodes and trees from rank to rank. */
#pragma once

#include "agent/turn_tree.h"
#include "compute/world.h"

/* Each rank has played its esp_world_part of the episodes, and gets all the others, whole. */
esp_status esp_episodes_exchange(esp_world *world, esp_arena *arena, esp_episode *episodes,
                                 size_t count, esp_error *err);
esp_status esp_trees_exchange(esp_world *world, esp_arena *arena, esp_turn_tree *trees,
                              size_t count, esp_error *err);
