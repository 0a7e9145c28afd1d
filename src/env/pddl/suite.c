#include "env/pddl/suite.h"

#include "base/encoding.h"
#include "env/half.h"

#include <assert.h>
#include <inttypes.h>
#include <stdlib.h>

#define DOMAIN_FILE "domain.pddl"
#define WORDING_FILE "wording.json"
enum { LARGEST_FILE = 4 << 20 };

typedef struct {
    esp_arena *arena, *scratch;
    const esp_monitor *monitor;
    const char *wording;
    esp_hash *hash;
    pddl_suite *suite;
} loader;

static esp_status read_file(const loader *l, const char *path, esp_str *out, esp_error *err) {
    ESP_TRY(esp_check_stop(l->monitor, err));
    esp_arena_clear(l->scratch);
    ESP_TRY(esp_file_read(l->scratch, path, LARGEST_FILE, out, err));
    esp_hash_add(l->hash, *out);
    ESP_TRY(esp_text_decode(l->scratch, path, *out, l->monitor, out, err));
    /* Text from a web page has no-break spaces. */
    for (size_t at = 0; (at = esp_str_find(*out, ESP_STR("\u00A0"), at)) != ESP_NOT_FOUND;)
        memset((char *)out->ptr + at, ' ', 2);
    return ESP_OK;
}

static esp_status read_wording(const loader *l, pddl_folder *folder, esp_error *err) {
    const char *path = l->wording;
    json_object *table = NULL;
    if (!path) {
        ESP_NEED(path = esp_path(l->arena, folder->path, WORDING_FILE));
        if (!esp_exists(path))
            ESP_NEED(path = esp_path(l->arena, folder->path, "../" WORDING_FILE));
    }
    if (l->wording ? strcmp(path, "plain") != 0 : esp_exists(path)) {
        ESP_TRY(esp_json_load(l->arena, path, &table, err));
        ESP_TRY(esp_hash_add_file(l->hash, path, err));
    }
    ESP_TRY_AT(esp_pddl_wording(l->arena, &folder->domain, table, l->suite->board.corrected,
                                &folder->wording, err),
               err, "%s", path);
    return ESP_OK;
}

static esp_status read_problem(const loader *l, pddl_folder *folder, esp_str text,
                               pddl_problem *out, int32_t *shape_number, esp_error *err) {
    pddl_world world;
    uint64_t shape;
    ESP_TRY(esp_pddl_parse_problem(l->arena, &folder->domain, text, out, err));
    ESP_TRY(esp_pddl_ground(l->scratch, out, &world, err));
    if (pddl_all_hold(world.start, world.goal))
        return esp_fail(err, ESP_ERR_INPUT,
                        "the goal holds from the start; change it, or remove the file");
    ESP_TRY(esp_pddl_shape(l->scratch, out, &shape, err));
    return esp_set_add(&folder->shapes, l->arena, pddl_shape_key(&shape), shape_number, err);
}

/* The folder's first `trained` shapes are those of its training problems. */
static esp_status read_split(const loader *l, pddl_folder *folder, esp_split split, size_t trained,
                             esp_error *err) {
    bool has_warned = false;
    const char *path = folder->path;
    if (split != ESP_SPLIT_TEST) ESP_NEED(path = esp_path(l->arena, path, esp_split_name(split)));
    if (!esp_is_folder(path)) return ESP_OK;
    esp_names names = {0};
    ESP_TRY(esp_folder_list(l->arena, path, &names, err));
    esp_hash_add(l->hash, esp_cstr(esp_split_name(split)));
    for (size_t i = 0; i < names.len; i++) {
        const char *name = names.items[i], *ending = strrchr(name, '.');
        if (*name == '.' || !ending || !esp_caseless_same(ending, ".pddl") ||
            esp_caseless_same(name, DOMAIN_FILE))
            continue;
        pddl_task task = {folder, esp_path(l->arena, path, name)};
        esp_str text;
        int32_t shape = 0;
        ESP_NEED(task.path);
        ESP_TRY(read_file(l, task.path, &text, err));
        ESP_TRY_AT(read_problem(l, folder, text, &task.problem, &shape, err), err, "%s", task.path);
        if ((size_t)shape < trained && !has_warned) {
            esp_warn(l->monitor,
                     "%s looks like a problem in %s/train, perhaps with its objects renamed; "
                     "remove one to hold it out",
                     task.path, folder->path);
            has_warned = true;
        }
        ESP_PUSH(l->arena, folder->splits[split], task);
    }
    return ESP_OK;
}

/* Adds the folder if it has a domain. */
static esp_status read_folder(const loader *l, const char *path, const char *name, esp_error *err) {
    const char *file = esp_path(l->arena, path, DOMAIN_FILE);
    ESP_NEED(file);
    if (!esp_exists(file)) return ESP_OK;
    pddl_folder *folder;
    esp_str text;
    ESP_ALLOC(l->arena, folder, 1);
    *folder = (pddl_folder){path, name};
    ESP_TRY(read_file(l, file, &text, err));
    ESP_TRY_AT(esp_pddl_parse_domain(l->arena, text, &folder->domain, err), err, "%s", file);
    folder->family = esp_pddl_family(&folder->domain);
    ESP_TRY(read_wording(l, folder, err));
    pddl_tasks *splits = folder->splits;
    ESP_TRY(read_split(l, folder, ESP_SPLIT_TRAIN, 0, err));
    const size_t trained = folder->shapes.keys.len;
    ESP_TRY(read_split(l, folder, ESP_SPLIT_DEV, trained, err));
    ESP_TRY(read_split(l, folder, ESP_SPLIT_TEST, trained, err));
    folder->unsplit = !folder->family && !splits[ESP_SPLIT_TRAIN].len && !splits[ESP_SPLIT_DEV].len;
    if (folder->unsplit) splits[ESP_SPLIT_TRAIN] = splits[ESP_SPLIT_DEV] = splits[ESP_SPLIT_TEST];
    if (folder->unsplit && !splits[ESP_SPLIT_TEST].len)
        return esp_fail(err, ESP_ERR_INPUT, "%s has no problem; put .pddl files beside its domain",
                        path);
    ESP_PUSH(l->arena, l->suite->folders, folder);
    return ESP_OK;
}

/* AgentBoard's domains in its order, so that its task numbers hold, and then the rest by name. */
static int by_rank(const void *left, const void *right) {
    const pddl_folder *a = *(pddl_folder *const *)left, *b = *(pddl_folder *const *)right;
    if (a->family == b->family) return strcmp(a->path, b->path);
    if (!a->family || !b->family) return a->family ? -1 : 1;
    return a->family < b->family ? -1 : 1;
}

/* A task file has no problems, so the nth task of a domain takes that domain's nth problem. */
static esp_status match_task(const loader *l, const esp_agentboard_task *given, size_t *taken,
                             esp_error *err) {
    pddl_suite *suite = l->suite;
    esp_str subtask = {0};
    ESP_TRY(esp_json_text(given->info, "subtask", &subtask, err));
    if (!subtask.len)
        return esp_fail(err, ESP_ERR_INPUT,
                        "the task needs its domain, as \"subtask\" in \"additional_info\"");
    for (size_t i = 0; i < suite->folders.len; i++) {
        const pddl_folder *folder = suite->folders.items[i];
        if (!esp_str_equal(subtask, esp_cstr(folder->name)) &&
            !(folder->family && esp_str_equal(subtask, esp_cstr(folder->family->name))))
            continue;
        const pddl_tasks *problems = &folder->splits[ESP_SPLIT_TEST];
        if (taken[i] == problems->len)
            return esp_fail(err, ESP_ERR_INPUT,
                            "%s has only %zu problems, and none for this task; add the rest",
                            folder->path, problems->len);
        pddl_task task = problems->items[taken[i]++];
        const pddl_problem *problem = &task.problem;
        bool same = esp_subgoals_count(&given->subgoals) == problem->goal.len;
        for (size_t k = 0; same && k < problem->goal.len; k++) {
            const pddl_atom *atom = &problem->goal.items[k].atom;
            for (int a = 0; a < folder->domain.predicates.values.items[atom->name]; a++)
                same &= esp_str_find(given->goal, problem->objects.names.keys.items[atom->args[a]],
                                     0) != ESP_NOT_FOUND;
        }
        if (!same)
            return esp_fail(err, ESP_ERR_INPUT,
                            "the goal is not that of %s; keep a domain's tasks in the order of its "
                            "problems' file names",
                            task.path);
        task.difficulty = given->difficulty;
        ESP_PUSH(l->arena, suite->test, task);
        return ESP_OK;
    }
    if (!suite->folders.items[0]->name) return ESP_OK; /* one domain was asked for */
    return esp_fail(err, ESP_ERR_INPUT, "%s has no domain \"%.*s\"; add its folder", suite->path,
                    ESP_STR_BRIEF(subtask));
}

static esp_status choose_tests(const loader *l, esp_error *err) {
    pddl_suite *suite = l->suite;
    const esp_agentboard *board = &suite->board;
    if (!board->records) {
        for (size_t i = 0; i < suite->folders.len; i++) {
            const pddl_tasks *tasks = &suite->folders.items[i]->splits[ESP_SPLIT_TEST];
            ESP_EXTEND(l->arena, suite->test, tasks->items, tasks->len);
        }
        return ESP_OK;
    }
    size_t *taken;
    ESP_ALLOC(l->scratch, taken, suite->folders.len);
    for (size_t i = 0; i < board->tasks.len; i++)
        ESP_TRY(esp_records_blame(board->records, i,
                                  match_task(l, &board->tasks.items[i], taken, err), err));
    if (!suite->test.len)
        return esp_fail(err, ESP_ERR_INPUT,
                        "no AgentBoard task is for the domain in %s; leave out --agentboard.tasks",
                        suite->path);
    return esp_records_hash(board->records, l->hash, l->monitor, err);
}

static esp_status load(esp_arena *scratch, loader *l, esp_error *err) {
    pddl_suite *suite = l->suite;
    l->scratch = scratch;
    ESP_TRY(esp_hash_new(l->arena, ESP_SHA256, &l->hash, err));
    ESP_TRY(read_folder(l, suite->path, NULL, err));
    esp_names names = {0};
    if (!suite->folders.len && esp_is_folder(suite->path))
        ESP_TRY(esp_folder_list(l->arena, suite->path, &names, err));
    for (size_t i = 0; i < names.len; i++) {
        const char *path = esp_path(l->arena, suite->path, names.items[i]);
        ESP_NEED(path);
        ESP_TRY(read_folder(l, path, names.items[i], err));
    }
    if (!suite->folders.len)
        return esp_fail(err, ESP_ERR_INPUT,
                        "%s is no folder with a " DOMAIN_FILE "; name one, or a folder of them",
                        suite->path);
    qsort(suite->folders.items, suite->folders.len, sizeof(pddl_folder *), by_rank);
    ESP_TRY(choose_tests(l, err));
    suite->digest = esp_hash_finish(l->hash);
    return ESP_OK;
}

esp_status esp_pddl_open(esp_arena *arena, const esp_env_args *args, const char *wording,
                         pddl_suite *out, esp_error *err) {
    *out = (pddl_suite){args->argument, args->half};
    ESP_TRY(esp_agentboard_open(arena, args, "pddl", ESP_SUBGOAL_WORDS, &out->board, err));
    loader l = {arena, .monitor = args->monitor, .wording = wording, .suite = out};
    return ESP_WITH_ARENA(load, &l, err);
}

static bool is_endless(const pddl_folder *folder, esp_split split) {
    return folder->family && split != ESP_SPLIT_TEST && !folder->splits[split].len;
}

esp_status esp_pddl_count(const pddl_suite *suite, esp_split split, int64_t *out, esp_error *err) {
    *out = split == ESP_SPLIT_TEST ? (int64_t)suite->test.len : 0;
    for (size_t i = 0; split != ESP_SPLIT_TEST && i < suite->folders.len; i++) {
        *out += (int64_t)suite->folders.items[i]->splits[split].len;
        if (!is_endless(suite->folders.items[i], split)) continue;
        *out = 0;
        return ESP_OK;
    }
    if (*out) return ESP_OK;
    return esp_fail(err, ESP_ERR_INPUT,
                    "%s has no %s problems; put some %s " DOMAIN_FILE ", or use another split",
                    suite->path, esp_split_name(split),
                    split == ESP_SPLIT_TEST ? "beside" : "in a folder of that name beside");
}

/* In a split without end, the domains that have a part in it take turns. */
static esp_status endless_task(const pddl_suite *suite, esp_task task, esp_arena *arena,
                               pddl_task *out, esp_error *err) {
    ESP_VEC(const pddl_folder *) parts = {0};
    for (size_t i = 0; i < suite->folders.len; i++) {
        const pddl_folder *folder = suite->folders.items[i];
        if (folder->family || folder->splits[task.split].len) ESP_PUSH(arena, parts, folder);
    }
    assert(parts.len);
    const pddl_folder *folder = parts.items[(size_t)task.index % parts.len];
    const size_t index = (size_t)task.index / parts.len;
    const pddl_tasks *given = &folder->splits[task.split];
    if (given->len) { /* they recur, so each half must keep to its own */
        const esp_half half = task.split == ESP_SPLIT_TRAIN ? suite->half : ESP_BOTH_HALVES;
        int64_t count;
        ESP_TRY(esp_half_count(half, (int64_t)given->len, folder->path, &count, err));
        *out = given->items[esp_half_task(half, (int64_t)index % count)];
        return ESP_OK;
    }
    *out = (pddl_task){folder, folder->path};
    return esp_pddl_generate(arena, &folder->domain, &folder->shapes, task.split, (int64_t)index,
                             &out->problem, err);
}

static const pddl_task *given_task(const pddl_suite *suite, esp_split split, size_t index) {
    if (split == ESP_SPLIT_TEST) return &suite->test.items[index];
    pddl_folder *const *folder = suite->folders.items;
    for (; index >= (*folder)->splits[split].len; folder++) index -= (*folder)->splits[split].len;
    return &(*folder)->splits[split].items[index];
}

esp_status esp_pddl_task(const pddl_suite *suite, esp_task task, esp_arena *arena, pddl_task *out,
                         esp_error *err) {
    int64_t count;
    ESP_TRY(esp_pddl_count(suite, task.split, &count, err));
    if (task.index < 0 || (count && task.index >= count))
        return esp_fail(err, ESP_ERR_INPUT,
                        "%s has no %s task %" PRId64 "; use one from 0 to %" PRId64, suite->path,
                        esp_split_name(task.split), task.index, count ? count - 1 : INT64_MAX);
    if (count) *out = *given_task(suite, task.split, (size_t)task.index);
    if (!count) ESP_TRY(endless_task(suite, task, arena, out, err));
    if (!out->difficulty.len) out->difficulty = esp_cstr(out->folder->name);
    return ESP_OK;
}
