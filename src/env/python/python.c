/* python:FILE.py:Name and the bridges: workers that run the Python package in python/espalier. */
#include "env/python/sources.h"
#include "env/python/venv.h"
#include "env/worker/worker.h"

#include "base/json_values.h"

/* Reads the greeting, and runs espalier/boot.py from it. The current folder leaves the path first,
 * since a file there could take the place of a module. */
#define BOOT                                                                                       \
    "import sys; sys.path[:] = filter(None, sys.path); import json; "                              \
    "greeting = json.loads(sys.stdin.buffer.readline()); "                                         \
    "exec(greeting[\"sources\"][\"espalier/boot.py\"]); boot(**greeting)"

enum { GAME_TURNS = 100, GLIDER_TURNS = 50 };
enum { PROTOCOL_SIMULATOR, PROTOCOL_GLIDER };

typedef struct {
    int64_t workers;
    const char *interpreter, *simplify;
    int protocol;
    bool echo;
} python_config;

#define FIELD(f) ESP_FIELD(python_config, f)
#define WORKERS(usual) ESP_WORKERS_OPTION(python_config, usual)
#define INTERPRETER                                                                                \
    {                                                                                              \
        FIELD(interpreter),                                                                        \
            .value = "PROGRAM", .incidental = true,                                                \
            .help = "A Python that has the packages, in place of what `espalier install` makes."   \
    }
#define GROUP(name, table) &(const esp_option_group)ESP_GROUP(name, name, python_config, table)

static const esp_option python_options[] = {
    WORKERS(16),
    {FIELD(interpreter), .initial = "python3", .value = "PROGRAM", .incidental = true,
     .help = "The Python that runs the file."},
    ESP_ECHO_OPTION(python_config),
};
static const esp_option bridge_options[] = {WORKERS(16), INTERPRETER};
static const esp_option openenv_options[] = {WORKERS(1), INTERPRETER}; /* a server's usual limit */
static const esp_option scienceworld_options[] = {
    WORKERS(4), /* a JVM each */
    INTERPRETER,
    {FIELD(simplify), .initial = "", .value = "LIST", .inherited = true,
     .help = "ScienceWorld's simplifications, such as easy or openDoors,teleportAction."},
    {FIELD(protocol), .initial = "simulator", .choices = "simulator|glider",
     .help = "The tasks and the scoring: all of the simulator's variations and the best score, or "
             "GLIDER's selection, 50 turns and the final score."},
};

static void put_settings(esp_buf *b, const esp_env_args *args, const esp_agentboard *board) {
    const python_config *config = args->config;
    esp_put_open(b, "settings", '{');
    if (config->simplify) { /* only ScienceWorld's is set */
        esp_put_text(b, "simplify", config->simplify);
        esp_put_bool(b, "glider", config->protocol == PROTOCOL_GLIDER);
        esp_put_int(b, "half", args->half);
    }
    if (board) {
        esp_put_bool(b, "corrected", board->corrected);
        esp_put_open(b, "labelled", '[');
        for (size_t i = 0; i < board->tasks.len; i++)
            esp_put_value(b, NULL, board->tasks.items[i].info);
        esp_put_close(b, ']');
    }
    esp_put_close(b, '}');
}

static esp_status write_greeting(esp_arena *arena, const char *kind, const esp_env_args *args,
                                 const esp_agentboard *board, esp_str *out, esp_error *err) {
    esp_buf b = {arena};
    esp_put_open(&b, NULL, '{');
    esp_put_open(&b, "sources", '{');
    for (const esp_embedded *s = esp_python_sources; s->path; s++)
        esp_put_text(&b, s->path, s->text);
    esp_put_close(&b, '}');
    esp_put_text(&b, "kind", kind);
    esp_put_text(&b, "argument", args->argument);
    put_settings(&b, args, board);
    esp_buf_text(&b, "}\n");
    return esp_buf_finish(&b, out, err);
}

/* Fills in the rest of `worker`. */
static esp_status launch(esp_arena *arena, const char *kind, const esp_env_args *args,
                         esp_worker_env_config worker, int64_t turns, esp_env **out,
                         esp_error *err) {
    const python_config *config = args->config;
    const char *interpreter = config->interpreter;
    if (!interpreter) ESP_TRY(esp_venv_find(arena, kind, &interpreter, err));
    ESP_NEED(interpreter = esp_shell_quote(arena, interpreter));
    /* A set of texts then has the same order in every worker. */
    worker.pool.command =
        esp_format(arena, "export PYTHONHASHSEED=\"${PYTHONHASHSEED:-0}\"; exec %s -c '" BOOT "'",
                   interpreter);
    worker.pool.name = esp_format(arena, "%s:%s", kind, args->argument);
    ESP_NEED(worker.pool.command && worker.pool.name);
    worker.pool.size = (size_t)config->workers;
    worker.pool.limits = (esp_process_limits){args->timeout, ESP_MAX_RECORD, "--env-timeout",
                                              args->monitor, config->echo};
    ESP_TRY(write_greeting(arena, kind, args, worker.board, &worker.pool.greeting, err));
    ESP_TRY(esp_worker_env_open(arena, worker, out, err));
    (*out)->max_turns = worker.board ? ESP_AGENTBOARD_TURNS : turns;
    return ESP_OK;
}

#define OPENER(kind, turns)                                                                        \
    static esp_status open_##kind(esp_arena *arena, const esp_env_args *args, esp_env **out,       \
                                  esp_error *err) {                                                \
        return launch(arena, #kind, args, (esp_worker_env_config){0}, turns, out, err);            \
    }
OPENER(python, 0)
OPENER(textworld, GAME_TURNS)
OPENER(gym, 0)
OPENER(openenv, 0)

static esp_status open_jericho(esp_arena *arena, const esp_env_args *args, esp_env **out,
                               esp_error *err) {
    esp_agentboard *board;
    ESP_ALLOC(arena, board, 1);
    ESP_TRY(esp_agentboard_open(arena, args, "jericho", ESP_SUBGOAL_WORDS, board, err));
    const esp_worker_env_config worker = {.board = board->records ? board : NULL,
                                          .one_subgoal_a_step = true};
    return launch(arena, "jericho", args, worker, GAME_TURNS, out, err);
}

/* One of AgentBoard's patterns starts with a stray comma, and so is never met. */
static esp_status mend_commas(esp_arena *arena, esp_agentboard *board, size_t task,
                              esp_error *err) {
    json_object *record;
    ESP_TRY(esp_records_get(board->records, task, arena, &record, err));
    const json_object *patterns = esp_json_get(record, "subgoals");
    for (size_t i = 0; i < esp_json_len(patterns); i++) {
        const esp_str pattern = esp_json_str(json_object_array_get_idx(patterns, i));
        if (esp_str_starts(pattern, ESP_STR(",You")))
            ESP_TRY(esp_subgoals_add(&board->tasks.items[task].subgoals, arena, i,
                                     esp_str_from(pattern, 1), err));
    }
    return ESP_OK;
}

static esp_status read_science_task(const json_object *info, esp_str *name, esp_error *err) {
    int64_t variation = -1;
    ESP_TRY(esp_json_text(info, "env_name", name, err));
    ESP_TRY(esp_json_int(info, "var", 0, INT32_MAX, &variation, err));
    if (name->len && variation >= 0) return ESP_OK;
    return esp_fail(err, ESP_ERR_INPUT,
                    "the task needs \"additional_info\" with \"env_name\" and \"var\"");
}

/* Keeps those of AgentBoard's tasks whose type is in `names`, a list with commas. */
static esp_status select_science_tasks(esp_arena *arena, const char *names, esp_agentboard *board,
                                       esp_error *err) {
    const char *list = esp_format(arena, ",%s,", names);
    size_t kept = 0;
    for (size_t i = 0; i < board->tasks.len; i++) {
        esp_str name = {0};
        ESP_TRY(esp_records_blame(board->records, i,
                                  read_science_task(board->tasks.items[i].info, &name, err), err));
        if (board->corrected) ESP_TRY(mend_commas(arena, board, i, err));
        const char *item = esp_format(arena, ",%.*s,", ESP_STR_ARG(name));
        ESP_NEED(list && item);
        if (!strcmp(names, "all") || strstr(list, item))
            board->tasks.items[kept++] = board->tasks.items[i];
    }
    board->tasks.len = kept;
    return ESP_OK;
}

static esp_status open_scienceworld(esp_arena *arena, const esp_env_args *args, esp_env **out,
                                    esp_error *err) {
    const bool glider = ((const python_config *)args->config)->protocol == PROTOCOL_GLIDER;
    if (glider && args->agentboard && args->agentboard->tasks)
        return esp_fail(err, ESP_ERR_INPUT,
                        "--scienceworld.protocol glider and --agentboard.tasks each choose the "
                        "test tasks and their scoring; leave one out");
    esp_agentboard *board;
    ESP_ALLOC(arena, board, 1);
    ESP_TRY(esp_agentboard_open(arena, args, "scienceworld", ESP_SUBGOAL_REGEX, board, err));
    ESP_TRY(select_science_tasks(arena, args->argument, board, err));
    const esp_worker_env_config worker = {.board = board->records ? board : NULL};
    return launch(arena, "scienceworld", args, worker, glider ? GLIDER_TURNS : GAME_TURNS, out,
                  err);
}

const esp_env_kind esp_env_python = {
    .name = "python",
    .argument = "FILE.py:NAME",
    .help = "An environment or a reward function of yours, in Python.",
    .options = GROUP("python", python_options),
    .open = open_python,
    .needs = "Python 3.9 or newer.",
};

const esp_env_kind esp_env_scienceworld = {
    .name = "scienceworld",
    .argument = "TASKS",
    .help = "ScienceWorld's experiments: all, or a list such as boil,melt.",
    .options = GROUP("scienceworld", scienceworld_options),
    .open = open_scienceworld,
    .needs = "Java 8 or newer, and `espalier install scienceworld`.",
    .halves_itself = true,
};

const esp_env_kind esp_env_jericho = {
    .name = "jericho",
    .argument = "PATH",
    .help = "Interactive fiction: a Z-machine story file, or a folder of them.",
    .options = GROUP("jericho", bridge_options),
    .open = open_jericho,
    .needs = "`espalier install jericho`, and story files: those that Jericho scores are in "
             "jericho-game-suite at github.com/BYU-PCCL/z-machine-games.",
};

const esp_env_kind esp_env_textworld = {
    .name = "textworld",
    .argument = "PATH",
    .help = "A game made by TextWorld, or a folder of them.",
    .options = GROUP("textworld", bridge_options),
    .open = open_textworld,
    .needs = "`espalier install textworld`, and games from the tw-make that it brings.",
};

const esp_env_kind esp_env_gym = {
    .name = "gym",
    .argument = "ID",
    .help = "A Gymnasium environment with text or numbered actions.",
    .options = GROUP("gym", bridge_options),
    .open = open_gym,
    .needs = "`espalier install gym`, or --gym.interpreter with a Python that has the environment.",
};

const esp_env_kind esp_env_openenv = {
    .name = "openenv",
    .argument = "URL",
    .help = "An environment on an OpenEnv server.",
    .options = GROUP("openenv", openenv_options),
    .open = open_openenv,
    .needs = "`espalier install openenv`, and a running server.",
};
