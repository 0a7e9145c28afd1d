#include "agent/exchange.h"

#include <assert.h>

/* An episode travels as its structs' own bytes, each followed by what it points to. One walk both
 * packs and unpacks, so the two cannot disagree. */
typedef struct {
    esp_buf *out;   /* when packing */
    const char *in; /* when unpacking, which points into these bytes and copies nothing */
} courier;

static void *carry(courier *c, const void *items, size_t bytes) {
    static const char zeros[8];
    const size_t padding = sizeof zeros - bytes % sizeof zeros; /* aligns, and ends a string */
    if (!items) return NULL;
    if (c->out) {
        esp_buf_add(c->out, (esp_str){items, bytes});
        esp_buf_add(c->out, (esp_str){zeros, padding});
        return (void *)items;
    }
    c->in += bytes + padding;
    return (void *)(c->in - bytes - padding);
}

#define CARRY_TEXT(c, text) ((text).ptr = carry(c, (text).ptr, (text).len))
#define CARRY_VEC(c, vec)                                                                          \
    ((vec).cap = (vec).len, (vec).items = carry(c, (vec).items, (vec).len * sizeof *(vec).items))

_Static_assert(sizeof(esp_episode) == 520 && sizeof(esp_leg) == 48 && sizeof(esp_turn) == 104 &&
                   sizeof(esp_thought) == 72 && sizeof(esp_branch) == 96 &&
                   sizeof(esp_turn_node) == sizeof(esp_episode) + 184,
               "if the new member is a pointer, carry what it points to");

static void carry_members(courier *c, esp_episode *e) {
    CARRY_TEXT(c, e->labels.member);
    CARRY_TEXT(c, e->labels.difficulty);
    CARRY_TEXT(c, e->labels.version);
    CARRY_TEXT(c, e->labels.strategy);
    CARRY_TEXT(c, e->system);
    CARRY_TEXT(c, e->instructions);
    CARRY_TEXT(c, e->reflection);
    CARRY_TEXT(c, e->goal);
    CARRY_TEXT(c, e->game);
    CARRY_TEXT(c, e->observation);
    if (e->failure) e->failure = carry(c, e->failure, strlen(c->out ? e->failure : c->in));
    CARRY_VEC(c, e->turns);
    for (size_t i = 0; i < e->turns.len; i++) {
        esp_turn *t = &e->turns.items[i];
        CARRY_TEXT(c, t->observation);
        CARRY_TEXT(c, t->reply);
        CARRY_TEXT(c, t->action);
        CARRY_TEXT(c, t->reasoning);
        t->ids = carry(c, t->ids, t->id_count * sizeof *t->ids);
    }
    CARRY_VEC(c, e->thoughts);
    for (size_t i = 0; i < e->thoughts.len; i++) {
        CARRY_TEXT(c, e->thoughts.items[i].text);
        CARRY_TEXT(c, e->thoughts.items[i].guidance);
    }
    CARRY_VEC(c, e->legs);
    for (size_t i = 0; i < e->legs.len; i++) {
        esp_leg *leg = &e->legs.items[i];
        CARRY_TEXT(c, leg->text);
        leg->ids = carry(c, leg->ids, leg->id_count * sizeof *leg->ids);
    }
    CARRY_VEC(c, e->others);
    for (size_t i = 0; i < e->others.len; i++) carry_members(c, &e->others.items[i]);
    CARRY_VEC(c, e->roles);
    for (size_t i = 0; i < e->roles.len; i++) carry_members(c, &e->roles.items[i]);
    CARRY_VEC(c, e->trace.branches);
    for (size_t i = 0; i < e->trace.branches.len; i++) {
        esp_branch *b = &e->trace.branches.items[i];
        CARRY_VEC(c, b->ids);
        CARRY_VEC(c, b->written);
        CARRY_VEC(c, b->turns);
        CARRY_VEC(c, b->logp);
    }
}

/* Carries one of an array's things, which `rank` played. */
typedef void carrier(courier *c, void *things, int64_t index, int rank);

static void carry_episode(courier *c, void *things, int64_t index, int rank) {
    esp_episode *e = (esp_episode *)things + index;
    const esp_episode own = *e;
    *e = *(esp_episode *)carry(c, e, sizeof *e);
    carry_members(c, e);
    e->arena = own.arena;
    e->origin = own.origin;
    e->trace.sampler = 1 + rank;
    for (esp_episode *side = e->roles.items; side < e->roles.items + e->roles.len; side++) {
        side->arena = own.arena;
        side->trace.sampler = 1 + rank;
    }
}

static void carry_tree(courier *c, void *things, int64_t index, int rank) {
    esp_turn_tree *tree = (esp_turn_tree *)things + index;
    *tree = *(esp_turn_tree *)carry(c, tree, sizeof *tree);
    tree->nodes.cap = tree->nodes.len;
    tree->nodes.items = carry(c, tree->nodes.items, tree->nodes.len * sizeof(esp_turn_node *));
    for (size_t i = 0; i < tree->nodes.len; i++) {
        esp_turn_node *node = tree->nodes.items[i] = carry(c, tree->nodes.items[i], sizeof *node);
        assert(node);
        carry_members(c, &node->episode);
        CARRY_TEXT(c, node->reply);
        CARRY_TEXT(c, node->observation);
        CARRY_VEC(c, node->outputs);
        if (!c->out) node->episode.arena = NULL;
        node->episode.trace.sampler = 1 + rank;
    }
}

static void carry_part(courier c, const esp_world *world, int rank, carrier *carry_one,
                       void *things, size_t count) {
    const esp_part part = esp_world_part(world, rank, (int64_t)count);
    for (int64_t i = part.first; i < part.first + part.count; i++) carry_one(&c, things, i, rank);
}

static esp_status exchange(esp_arena *scratch, esp_world *world, esp_arena *arena,
                           carrier *carry_one, void *things, size_t count, esp_error *err) {
    esp_buf packed = {scratch};
    esp_str mine, *all;
    carry_part((courier){&packed}, world, esp_rank(world), carry_one, things, count);
    ESP_TRY(esp_buf_finish(&packed, &mine, err));
    ESP_TRY(esp_world_share(world, arena, mine, &all, err));
    for (int r = 0; r < esp_ranks(world); r++)
        if (r != esp_rank(world))
            carry_part((courier){NULL, all[r].ptr}, world, r, carry_one, things, count);
    return ESP_OK;
}

esp_status esp_episodes_exchange(esp_world *world, esp_arena *arena, esp_episode *episodes,
                                 size_t count, esp_error *err) {
    if (!world) return ESP_OK;
    return ESP_WITH_ARENA(exchange, world, arena, carry_episode, episodes, count, err);
}

esp_status esp_trees_exchange(esp_world *world, esp_arena *arena, esp_turn_tree *trees,
                              size_t count, esp_error *err) {
    return world ? ESP_WITH_ARENA(exchange, world, arena, carry_tree, trees, count, err) : ESP_OK;
}
