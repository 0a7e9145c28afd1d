/* Planning problems as an environment: pddl:FOLDER. */
#include "env/pddl/search.h"
#include "env/pddl/suite.h"

#include <stdatomic.h>

enum { USUAL_TURNS = 100 };

typedef struct {
    const char *wording;
} pddl_config;

static const esp_option pddl_options[] = {
    {ESP_FIELD(pddl_config, wording), .inherited = true, .value = "FILE",
     .help = "The formats of facts and actions, or plain for none. By default, the wording.json "
             "in a domain's folder or in the one above."},
};
static const esp_option_group pddl_group = ESP_GROUP("PDDL", "pddl", pddl_config, pddl_options);

typedef struct {
    esp_env base;
    pddl_suite suite;
    const esp_monitor *monitor;
    atomic_bool has_warned;
} pddl_env;

/* An episode and its snapshots share their world, which lasts until the last of them ends. */
typedef struct {
    esp_arena *arena; /* holds all of this */
    atomic_int users;
    pddl_task task;
    pddl_world world;
    const esp_monitor *monitor;
} shared_world;

typedef struct {
    shared_world *shared;
    pddl_view view;
    size_t most_met; /* of the goal's conditions, at any one time */
    bool stuck;      /* the expert has proved that the goal is out of reach */
    esp_arena *plan_arena;
    esp_ids plan; /* the expert's, while the player keeps to it */
    size_t plan_at;
} pddl_episode;

static esp_status count_tasks(esp_env *base, esp_split split, int64_t *out, esp_error *err) {
    pddl_env *env = (pddl_env *)base;
    for (size_t i = 0; split != ESP_SPLIT_TRAIN && i < env->suite.folders.len; i++) {
        const pddl_folder *folder = env->suite.folders.items[i];
        if (folder->unsplit && !atomic_exchange(&env->has_warned, true))
            esp_warn(env->monitor,
                     "%s has no train folder, so its %s problems are its training problems",
                     folder->path, esp_split_name(split));
    }
    return esp_pddl_count(&env->suite, split, out, err);
}

static void leave_world(void *handle) {
    shared_world *shared = handle;
    if (atomic_fetch_sub(&shared->users, 1) == 1) esp_arena_free(shared->arena);
}

static esp_status enter_world(esp_arena *arena, shared_world *shared, esp_error *err) {
    atomic_fetch_add(&shared->users, 1);
    return esp_arena_defer(arena, leave_world, shared, err);
}

/* Gives the episode a state and a plan of its own, as copies of those that it points to. */
static esp_status detach(esp_arena *arena, pddl_episode *e, esp_error *err) {
    const esp_ids plan = e->plan;
    e->plan = (esp_ids){0};
    e->view.state = esp_arena_copy(arena, e->view.state, e->view.world->words, sizeof(uint64_t));
    ESP_NEED(e->view.state);
    ESP_TRY(esp_arena_child(arena, &e->plan_arena, err));
    if (plan.len) ESP_EXTEND(e->plan_arena, e->plan, plan.items, plan.len);
    return ESP_OK;
}

static void score(pddl_episode *e) {
    const size_t met = pddl_count_held(e->view.state, e->view.world->goal);
    e->most_met = ESP_MAX(e->most_met, met);
}

static bool is_won(const pddl_episode *e) { return e->most_met == e->view.world->goal.len; }

static esp_status begin(esp_env *base, esp_task task, esp_arena *arena, void **handle,
                        esp_opening *out, esp_error *err) {
    esp_arena *own = esp_arena_new();
    shared_world *shared = own ? esp_arena_alloc(own, 1, sizeof *shared) : NULL;
    if (!shared) esp_arena_free(own);
    ESP_NEED(shared);
    shared->arena = own;
    shared->monitor = ((const pddl_env *)base)->monitor;
    ESP_TRY(enter_world(arena, shared, err));
    ESP_TRY(esp_pddl_task(&((const pddl_env *)base)->suite, task, own, &shared->task, err));
    ESP_TRY(esp_pddl_ground(own, &shared->task.problem, &shared->world, err));

    const pddl_wording *wording = &shared->task.folder->wording;
    pddl_episode *e;
    ESP_ALLOC(arena, e, 1);
    *e = (pddl_episode){shared, {wording, &shared->world, shared->world.start}};
    ESP_TRY(detach(arena, e, err));
    if (!wording->faithful) score(e);
    *handle = e;

    esp_buf goal = {arena}, facts = {arena};
    *out = (esp_opening){wording->instructions, .difficulty = shared->task.difficulty};
    ESP_TRY(esp_pddl_write_goal(&e->view, &goal, err));
    ESP_TRY(esp_pddl_write_facts(&e->view, NULL, &facts, err));
    ESP_TRY(esp_buf_finish(&goal, &out->goal, err));
    return esp_buf_finish(&facts, &out->observation, err);
}

static esp_status check_running(const pddl_episode *e, esp_error *err) {
    if (!is_won(e)) return ESP_OK;
    return esp_fail(err, ESP_ERR_INPUT, "this PDDL episode is over; begin another");
}

static esp_status make_move(pddl_episode *e, int32_t move, esp_buf *answer, esp_error *err) {
    const pddl_view *view = &e->view;
    const uint64_t *before = NULL;
    if (view->wording->shows_changes)
        ESP_NEED(before = esp_arena_copy(answer->arena, view->state, view->world->words,
                                         sizeof *before));
    pddl_apply(view->state, view->world->moves.items[move].effects);
    score(e);
    const bool as_planned = e->plan_at < e->plan.len && e->plan.items[e->plan_at] == move;
    e->plan_at = as_planned ? e->plan_at + 1 : e->plan.len;
    ESP_TRY(esp_pddl_write_facts(view, before, answer, err));
    if (is_won(e)) esp_buf_text(answer, " The goal is satisfied.");
    return ESP_OK;
}

#define REFUSAL "The action is not valid and therefore takes no effect. Please "

static esp_status step(void *handle, esp_str action, esp_arena *arena, esp_step *out,
                       esp_error *err) {
    pddl_episode *e = handle;
    esp_buf answer = {arena};
    int32_t move;
    ESP_TRY(check_running(e, err));
    ESP_TRY(esp_pddl_read(arena, &e->view, action, &move, err));
    if (move >= 0) ESP_TRY(make_move(e, move, &answer, err));
    if (move == PDDL_CHECK) ESP_TRY(esp_pddl_write_valid(&e->view, &answer, err));
    if (move == PDDL_LOOK) ESP_TRY(esp_pddl_write_facts(&e->view, NULL, &answer, err));
    if (move == PDDL_UNKNOWN) esp_buf_text(&answer, REFUSAL "check valid actions.");
    if (move == PDDL_FORBIDDEN)
        esp_buf_text(&answer, REFUSAL "remember to satisfy the restriction of actions. You can "
                                      "also check valid actions.");
    *out = (esp_step){
        .reward = is_won(e),
        .progress = (double)e->most_met / (double)e->view.world->goal.len,
        .success = is_won(e),
        .rejected = move == PDDL_UNKNOWN || move == PDDL_FORBIDDEN,
        .state = is_won(e) ? ESP_TERMINATED : ESP_RUNNING,
    };
    return esp_buf_finish(&answer, &out->observation, err);
}

static esp_status snapshot(void *handle, esp_arena *arena, void **copy, esp_error *err) {
    pddl_episode *e = *copy = esp_arena_copy(arena, handle, 1, sizeof *e);
    ESP_NEED(e);
    ESP_TRY(enter_world(arena, e->shared, err));
    return detach(arena, e, err);
}

static esp_status actions(void *handle, esp_arena *arena, esp_names *out, esp_error *err) {
    const pddl_episode *e = handle;
    *out = (esp_names){0};
    return is_won(e) ? ESP_OK : esp_pddl_commands(&e->view, arena, out, err);
}

static esp_status replan(pddl_episode *e, esp_error *err) {
    const pddl_world *world = e->view.world;
    e->plan_at = 0;
    ESP_TRY(esp_pddl_plan(world, e->view.state, e->shared->monitor, e->plan_arena, &e->plan, err));
    if (!e->plan.len && !memcmp(e->view.state, world->start, world->words * sizeof(uint64_t)))
        return esp_fail(err, ESP_ERR_INPUT, "no plan reaches the goal; mend the problem");
    e->stuck = !e->plan.len;
    return ESP_OK;
}

/* A dead end that a player walked into is a lost game, not a broken one, so the expert waits. */
static esp_status expert(void *handle, esp_arena *arena, esp_str *action, esp_error *err) {
    pddl_episode *e = handle;
    ESP_TRY(check_running(e, err));
    if (!e->stuck && e->plan_at == e->plan.len)
        ESP_TRY_AT(replan(e, err), err, "%s", e->shared->task.path);
    *action = ESP_STR(PDDL_CHECK_COMMAND);
    if (e->stuck) return ESP_OK;
    return esp_pddl_command(&e->view, e->plan.items[e->plan_at], arena, action, err);
}

/* By names, so that a fact is the same feature in every problem. */
static uint64_t name_fact(const pddl_world *world, size_t fact, uint64_t kind, int arguments) {
    const pddl_atom *atom = pddl_fact(world, fact);
    const pddl_symbols *predicates = &world->problem->domain->predicates;
    uint64_t hash = esp_mix(esp_fingerprint(predicates->names.keys.items[atom->name]), kind);
    for (int i = 0; i < ESP_MIN(arguments, predicates->values.items[atom->name]); i++)
        hash =
            esp_mix(hash, esp_fingerprint(world->problem->objects.names.keys.items[atom->args[i]]));
    return hash;
}

/* The facts that hold, and each condition of the goal as met or unmet. The unmet ones come again
 * without their objects, which counts them. */
static esp_status features(void *handle, esp_arena *arena, esp_ids *out, esp_error *err) {
    enum { HOLDS, UNMET, MET, DENIED = 4, ALL = PDDL_MOST_ARGUMENTS };
    const pddl_view *view = &((const pddl_episode *)handle)->view;
    const pddl_world *world = view->world;
    *out = (esp_ids){0};
    for (size_t i = 0; i < world->facts.keys.len; i++)
        if (pddl_holds(view->state, (int32_t)(2 * i)))
            ESP_PUSH(arena, *out, esp_feature(name_fact(world, i, HOLDS, ALL)));
    for (size_t i = 0; i < world->goal.len; i++) {
        const int32_t claim = world->goal.items[i];
        const bool met = pddl_holds(view->state, claim);
        const uint64_t kind = (met ? MET : UNMET) + DENIED * (claim & 1);
        ESP_PUSH(arena, *out, esp_feature(name_fact(world, (size_t)claim / 2, kind, ALL)));
        if (!met) ESP_PUSH(arena, *out, esp_feature(name_fact(world, (size_t)claim / 2, kind, 0)));
    }
    return ESP_OK;
}

static esp_status hash_tasks(esp_env *base, esp_hash *hash, esp_error *err) {
    (void)err;
    esp_hash_add(hash, esp_cstr(((const pddl_env *)base)->suite.digest.hex));
    return ESP_OK;
}

static esp_status open_folder(esp_arena *arena, const esp_env_args *args, esp_env **out,
                              esp_error *err) {
    static const esp_env_ops ops = {sizeof ops, count_tasks, begin,
                                    step,       snapshot,    actions,
                                    expert,     hash_tasks,  .features = features};
    const pddl_config *config = args->config;
    pddl_env *env;
    ESP_ALLOC(arena, env, 1);
    ESP_TRY(esp_pddl_open(arena, args, config ? config->wording : NULL, &env->suite, err));
    env->monitor = args->monitor;
    env->base =
        (esp_env){&ops, .max_turns = env->suite.board.records ? ESP_AGENTBOARD_TURNS : USUAL_TURNS};
    *out = &env->base;
    return ESP_OK;
}

const esp_env_kind esp_env_pddl = {
    .name = "pddl",
    .argument = "FOLDER",
    .help =
        "Planning problems in any typed STRIPS domain, with endless ones for AgentBoard's four.",
    .options = &pddl_group,
    .open = open_folder,
    .needs =
        "A folder with domain.pddl and its problems, or a folder of such folders. AgentBoard's "
        "are in its repository, hkust-nlp/AgentBoard, and docs/pddl.md says how to lay them out.",
};
