/* Trees of joint actions. At each node every role samples several replies, each joint action of
 * them is scored, and each that leaves the episode running gets a node of its own. */
#pragma once

#include "agent/branch.h"
#include "agent/tally.h"

typedef struct {
    size_t roles, replies; /* that each role samples at a node */
    bool cross; /* every combination is a joint action, and not only the kth with the kth */
    double scale, shift; /* of a reward */
    double enough;       /* a node whose mean reward is above this has no children */
} esp_joint_shape;

typedef struct {
    const esp_episode *episode; /* NULL if it failed, or was not played */
    double reward;              /* the verdict on its turn, scaled and shifted */
    size_t child;               /* a later node, or 0 */
    double value;               /* its return, once that is worked out */
} esp_joint_action;

typedef struct {
    size_t task, turn;
    esp_joint_action *actions; /* in a cross, numbered by the roles' replies as digits */
    bool broken;               /* every action failed */
} esp_joint_node;

typedef struct {
    esp_joint_shape shape;
    ESP_VEC(esp_joint_node) nodes; /* the roots, and then a turn after a turn */
    esp_tally tally;               /* every joint action is added to it */
} esp_joint_trees;

/* The joint actions of a node; past a million, some larger number. */
size_t esp_joint_width(const esp_joint_shape *shape);
/* Which of its replies a role gave in an action. */
size_t esp_joint_reply_of(const esp_joint_shape *shape, size_t action, size_t role);
/* The action in which every role gave that reply. Its episode has their traces. */
size_t esp_joint_aligned(const esp_joint_shape *shape, size_t reply);

/* Grows a tree from each of `roots`, which have their task and stream. Set the shape first. All
 * ranks call it, and get all of them. */
esp_status esp_joint_grow(const esp_agent *agent, const esp_episode *roots, size_t count,
                          esp_arena *arena, esp_joint_trees *trees, esp_error *err);
