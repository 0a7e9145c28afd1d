#include "env/babyai/path.h"

#include <assert.h>

/* Rows run from 1 step behind the agent to 6 ahead, and columns from 3 steps left to 4 right.
 * A pose is square * 4 + the number of right turns from the agent's direction. */
enum { POSES = 64 * 4, NO_POSE = -1 };
#define FIRST_ROW UINT64_C(0xFF)
#define FIRST_COLUMN UINT64_C(0x0101010101010101)
#define LAST_COLUMN (FIRST_COLUMN << 7)

static int square_at(int ahead, int right) { return (ahead + 1) * 8 + right + BABYAI_VIEW_HALF; }
static uint64_t bit(int square) { return UINT64_C(1) << square; }
static int start_pose(void) { return square_at(0, 0) * 4; }

static uint64_t shifted(uint64_t squares, int heading) {
    switch (heading) {
    case 0: return squares << 8;
    case 1: return (squares & ~LAST_COLUMN) << 1;
    case 2: return squares >> 8;
    default: return (squares & ~FIRST_COLUMN) >> 1;
    }
}

static uint64_t neighbours(uint64_t squares) {
    return shifted(squares, 0) | shifted(squares, 1) | shifted(squares, 2) | shifted(squares, 3);
}

babyai_board esp_babyai_board(const babyai_world *world, const babyai_view *view) {
    /* The margin exists only on the west and north sides of the view. */
    uint64_t clear = UINT64_MAX;
    if (babyai_turned(world->direction, 2) < BABYAI_WEST) clear &= ~FIRST_ROW;
    if (babyai_turned(world->direction, 1) < BABYAI_WEST) clear &= ~LAST_COLUMN;
    for (int ahead = 0; ahead < BABYAI_VIEW; ahead++) {
        for (int i = 0; i < BABYAI_VIEW; i++) {
            int type = world->things[view->ids[ahead][i]].type;
            if (type != BABYAI_EMPTY && type != BABYAI_DOOR)
                clear &= ~bit(square_at(ahead, i - BABYAI_VIEW_HALF));
        }
    }
    uint64_t walkable = bit(square_at(0, 0)), before;
    do {
        before = walkable;
        walkable |= neighbours(walkable) & clear;
    } while (walkable != before);
    return (babyai_board){walkable};
}

bool esp_babyai_has_path(babyai_board board, babyai_sighting goal, babyai_arrival arrival) {
    uint64_t square = bit(square_at(goal.ahead, goal.right));
    return board.walkable & (arrival == BABYAI_ONTO ? square : neighbours(square));
}

static int moved(babyai_board board, int pose, babyai_primitive primitive) {
    int square = pose / 4, heading = pose % 4;
    if (primitive != BABYAI_FORWARD)
        return square * 4 + babyai_turned(heading, primitive == BABYAI_RIGHT ? 1 : -1);
    uint64_t next = shifted(bit(square), heading) & board.walkable;
    return next ? __builtin_ctzll(next) * 4 + heading : NO_POSE;
}

typedef struct {
    uint8_t parent[POSES], primitive[POSES];
} search_tree;

/* Breadth first. `goals` has the squares that count for each heading. Returns the first met. */
static int search(babyai_board board, const uint64_t goals[4], const babyai_primitive order[3],
                  search_tree *tree) {
    bool queued[POSES] = {0};
    uint8_t queue[POSES] = {(uint8_t)start_pose()};
    queued[start_pose()] = true;
    for (int head = 0, tail = 1;; head++) {
        assert(head < tail);
        int pose = queue[head];
        if (goals[pose % 4] & bit(pose / 4)) return pose;
        for (int i = 0; i < 3; i++) {
            int next = moved(board, pose, order[i]);
            if (next == NO_POSE || queued[next]) continue;
            queued[next] = true;
            tree->parent[next] = (uint8_t)pose;
            tree->primitive[next] = (uint8_t)order[i];
            queue[tail++] = (uint8_t)next;
        }
    }
}

/* AgentBoard's search queues a pose once for every shortest path to it, and each time overwrites
 * its parent. So it ends at the goal with the first such path, in the order forward, left, right,
 * and then follows the last path to that pose. Two plain searches give the same in linear time. */
void esp_babyai_find_path(babyai_board board, babyai_sighting goal, babyai_arrival arrival,
                          babyai_path *out) {
    static const babyai_primitive in_order[] = {BABYAI_FORWARD, BABYAI_LEFT, BABYAI_RIGHT};
    static const babyai_primitive reversed[] = {BABYAI_RIGHT, BABYAI_LEFT, BABYAI_FORWARD};
    uint64_t square = bit(square_at(goal.ahead, goal.right)), goals[4], chosen[4] = {0};
    for (int heading = 0; heading < 4; heading++)
        goals[heading] =
            arrival == BABYAI_ONTO ? square : shifted(square, babyai_turned(heading, 2));
    search_tree tree = {0};
    int end = search(board, goals, in_order, &tree);
    chosen[end % 4] = bit(end / 4);
    search(board, chosen, reversed, &tree);

    out->len = 0;
    for (int pose = end; pose != start_pose(); pose = tree.parent[pose]) out->len++;
    for (int pose = end, at = out->len; at > 0; pose = tree.parent[pose])
        out->primitives[--at] = tree.primitive[pose];
}
