#include "env/pddl/families.h"

enum { DEV_SHARE = 8, MOST_DRAWS = 2000 };

static int between(esp_rng *rng, int least, int most) {
    return least + (int)esp_rng_below(rng, (uint64_t)most - (uint64_t)least + 1);
}

static bool one_in(esp_rng *rng, int n) { return between(rng, 1, n) == 1; }

/* The numbers 1 to count, in a random order. */
static void shuffle(esp_rng *rng, int *items, int count) {
    for (int i = 0; i < count; i++) {
        const int k = between(rng, 0, i);
        items[i] = i + 1;
        items[i] = items[k];
        items[k] = i + 1;
    }
}

static void write_gripper(esp_rng *rng, esp_buf *objects, esp_buf *init, esp_buf *goal) {
    enum { MOST_BALLS = 12, MOST_CARRIED = 9 };
    const int balls = between(rng, 2, MOST_BALLS), in_b = between(rng, 0, 4);
    const int carried = between(rng, (balls + 1) / 2, balls);
    int order[MOST_BALLS];
    shuffle(rng, order, balls);
    esp_buf_text(objects, "rooma roomb left right");
    esp_buf_printf(init,
                   "(room rooma) (room roomb) (gripper left) (gripper right) (free left) "
                   "(free right) (at-robby room%c)",
                   'a' + one_in(rng, 2));
    for (int i = 0; i < balls; i++) {
        const int ball = order[i], room = between(rng, 1, 4) <= in_b;
        const bool moves = i < ESP_MIN(carried, MOST_CARRIED);
        esp_buf_printf(objects, " ball%d", i + 1);
        esp_buf_printf(init, "(ball ball%d) (at ball%d room%c)", ball, ball, 'a' + room);
        esp_buf_printf(goal, "(at ball%d room%c)", ball, 'a' + (room ^ moves));
    }
}

/* Cuts a random order of the blocks into towers. A goal says only which block is on which. */
static void write_towers(esp_rng *rng, int blocks, bool whole, esp_buf *out) {
    int order[8] = {0};
    shuffle(rng, order, blocks);
    for (int i = 0, below = 0; i < blocks; i++) {
        if (below) esp_buf_printf(out, "(on b%d b%d)", order[i], below);
        if (!below && whole) esp_buf_printf(out, "(on-table b%d)", order[i]);
        below = i + 1 == blocks || one_in(rng, 3) ? 0 : order[i];
        if (!below && whole) esp_buf_printf(out, "(clear b%d)", order[i]);
    }
}

static void write_blockworld(esp_rng *rng, esp_buf *objects, esp_buf *init, esp_buf *goal) {
    const int blocks = between(rng, 3, 8);
    for (int i = 1; i <= blocks; i++) esp_buf_printf(objects, " b%d", i);
    esp_buf_text(init, "(arm-empty)");
    write_towers(rng, blocks, true, init);
    write_towers(rng, blocks, false, goal);
}

static void write_barman(esp_rng *rng, esp_buf *objects, esp_buf *init, esp_buf *goal) {
    enum { MOST_SHOTS = 9, INGREDIENTS = 3 };
    const int shots = between(rng, 4, MOST_SHOTS), cocktails = between(rng, 2, shots - 1);
    esp_buf_text(objects, "shaker1 - shaker left right - hand l0 l1 l2 - level");
    esp_buf_text(init, "(ontable shaker1) (clean shaker1) (empty shaker1) (handempty left) "
                       "(handempty right) (shaker-empty-level shaker1 l0) "
                       "(shaker-level shaker1 l0) (next l0 l1) (next l1 l2)");
    for (int i = 1; i <= shots; i++) {
        esp_buf_printf(objects, " shot%d - shot", i);
        esp_buf_printf(init, "(ontable shot%d) (clean shot%d) (empty shot%d)", i, i, i);
    }
    for (int i = 1; i <= INGREDIENTS; i++) {
        esp_buf_printf(objects, " ingredient%d - ingredient dispenser%d - dispenser", i, i);
        esp_buf_printf(init, "(dispenses dispenser%d ingredient%d)", i, i);
    }
    int order[MOST_SHOTS] = {0};
    for (int i = 1; i <= cocktails; i++) {
        shuffle(rng, order, INGREDIENTS);
        esp_buf_printf(objects, " cocktail%d - cocktail", i);
        for (int part = 0; part < 2; part++)
            esp_buf_printf(init, "(cocktail-part%d cocktail%d ingredient%d)", part + 1, i,
                           order[part]);
    }
    const int mixed = between(rng, 0, 2), neat = mixed == 2 ? 0 : between(rng, !mixed, 3 - mixed);
    shuffle(rng, order, shots);
    for (int i = 0; i < mixed + neat; i++)
        esp_buf_printf(goal, "(contains shot%d %s%d)", order[i],
                       i < mixed ? "cocktail" : "ingredient",
                       between(rng, 1, i < mixed ? cocktails : INGREDIENTS));
}

static void write_tyreworld(esp_rng *rng, esp_buf *objects, esp_buf *init, esp_buf *goal) {
    enum { MOST_HUBS = 4, MOST_CHANGED = 2 };
    const int hubs = between(rng, 1, MOST_HUBS), changed = between(rng, 0, MOST_CHANGED);
    int order[MOST_HUBS] = {0};
    shuffle(rng, order, hubs);
    esp_buf_text(objects, "boot - container");
    esp_buf_printf(init, "(in jack boot) (in pump boot) (in wrench boot) (unlocked boot) (%s boot)",
                   one_in(rng, 4) ? "isopen" : "closed");
    for (int i = 0; i < hubs; i++) {
        const int n = order[i];
        const bool flat = !one_in(rng, 4);
        esp_buf_printf(objects, " the-hub%d - hub nuts%d - nut r%d w%d - wheel", n, n, n, n);
        esp_buf_printf(init, "(intact r%d) (in r%d boot) (%sinflated r%d)", n, n,
                       flat ? "not-" : "", n);
        esp_buf_printf(init, "(on w%d the-hub%d) (on-ground the-hub%d) (fastened the-hub%d)", n, n,
                       n, n);
        esp_buf_printf(init, "(%s nuts%d the-hub%d)", one_in(rng, 4) ? "loose" : "tight", n, n);
        if (flat && !one_in(rng, 3)) esp_buf_printf(goal, "(inflated r%d)", n);
        const int wish = i < changed ? between(rng, 1, 4) : 0;
        if (wish >= 2) esp_buf_printf(goal, "(on r%d the-hub%d)", n, n);
        if (wish && wish != 2) esp_buf_printf(goal, "(in w%d boot)", n);
    }
}

static const pddl_family families[] = {
    {"gripper", 0x5970F7AA7B60F62C, write_gripper, .misworded = "carry"},
    {"blockworld", 0x5275F0A3F2D52A63, write_blockworld},
    {"barman", 0xF71B9B09F73C319D, write_barman, .shows_changes = true, .misworded = "used"},
    {"tyreworld", 0x98EB0A4D825E968D, write_tyreworld, .shows_changes = true},
};

const pddl_family *esp_pddl_family(const pddl_domain *domain) {
    for (size_t i = 0; i < ESP_COUNT(families); i++)
        if (families[i].fingerprint == domain->fingerprint) return &families[i];
    return NULL;
}

static bool is_solved(const pddl_problem *problem) {
    size_t met = 0;
    for (size_t i = 0; i < problem->goal.len; i++)
        for (size_t k = 0; k < problem->init.len; k++)
            met += esp_str_equal(pddl_key(&problem->goal.items[i].atom),
                                 pddl_key(&problem->init.items[k].atom));
    return met == problem->goal.len;
}

static esp_status draw(esp_arena *arena, const pddl_domain *domain, esp_rng rng, pddl_problem *out,
                       esp_error *err) {
    esp_buf text = {arena}, init = {arena}, goal = {arena};
    esp_str all;
    esp_buf_text(&text, "(define (problem new) (:objects ");
    esp_buf_text(&init, ") (:init ");
    esp_buf_text(&goal, ") (:goal (and ");
    esp_pddl_family(domain)->write(&rng, &text, &init, &goal);
    ESP_NEED(!init.failed && !goal.failed);
    esp_buf_printf(&text, "%.*s%.*s)))", ESP_STR_ARG(init), ESP_STR_ARG(goal));
    ESP_TRY(esp_buf_finish(&text, &all, err));
    return esp_pddl_parse_problem(arena, domain, all, out, err);
}

static esp_status judge(esp_arena *scratch, const pddl_domain *domain, const esp_set *given,
                        esp_split split, esp_rng rng, bool *fits, esp_error *err) {
    pddl_problem problem;
    uint64_t shape;
    ESP_TRY(draw(scratch, domain, rng, &problem, err));
    ESP_TRY(esp_pddl_shape(scratch, &problem, &shape, err));
    *fits = (shape % DEV_SHARE == 0) == (split == ESP_SPLIT_DEV) && !is_solved(&problem) &&
            esp_set_find(given, pddl_shape_key(&shape)) < 0;
    return ESP_OK;
}

esp_status esp_pddl_generate(esp_arena *arena, const pddl_domain *domain, const esp_set *given,
                             esp_split split, int64_t index, pddl_problem *out, esp_error *err) {
    const esp_rng task = esp_rng_fork(esp_rng_seed(domain->fingerprint + split), (uint64_t)index);
    for (uint64_t i = 0; i < MOST_DRAWS; i++) {
        bool fits = false;
        ESP_TRY(ESP_WITH_ARENA(judge, domain, given, split, esp_rng_fork(task, i), &fits, err));
        if (fits) return draw(arena, domain, esp_rng_fork(task, i), out, err);
    }
    return esp_fail(err, ESP_ERR_INPUT,
                    "the given problems leave no new %s problem; put some in a folder of that name",
                    esp_split_name(split));
}
