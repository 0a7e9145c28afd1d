#include "env/team/coding/sandbox.h"

#include "base/file.h"
#include "base/json_values.h"
#include "base/process.h"
#include "env/python/sources.h"

#include <unistd.h>

enum { WORK_BYTES = 16 << 20, MOST_TESTS = 64 /* that may each take nearly all their time */ };

/* The runner is process 1, which the program cannot signal, and whose end takes all others along.
 */
#define COMMAND                                                                                    \
    "exec bwrap --unshare-all --cap-drop ALL --die-with-parent --new-session --as-pid-1 "          \
    "--clearenv --setenv PYTHONHASHSEED 0 --setenv OPENBLAS_NUM_THREADS 1 --ro-bind /usr /usr "    \
    "--ro-bind-try /lib /lib --ro-bind-try /lib64 /lib64 "                                         \
    "--dev-bind /dev/null /dev/null --size %d --tmpfs /tmp "                                       \
    "--ro-bind %s %s --ro-bind-try %s/lib %s/lib --ro-bind-try %s/lib64 %s/lib64 "                 \
    "--remount-ro / --chdir /tmp %s -B -s "                                                        \
    "-c 'import json; request = json.loads(input()); exec(request.pop(\"runner\")); "              \
    "main(request)'"

static void put_request(const esp_sandbox *s, esp_program p, esp_buf *b) {
    static const char *const keys[] = {"test", "test_list", "test_imports"};
    esp_put_open(b, NULL, '{');
    for (const esp_embedded *source = esp_python_sources; source->path; source++)
        if (!strcmp(source->path, "espalier/runner.py")) esp_put_text(b, "runner", source->text);
    esp_put_str(b, "preamble", p.preamble);
    esp_put_str(b, "aux", p.aux);
    esp_put_str(b, "main", p.main);
    esp_put_str(b, "name", p.name);
    for (size_t i = 0; i < ESP_COUNT(keys); i++) {
        json_object *value = esp_json_get(p.problem, keys[i]);
        if (value) esp_put_value(b, keys[i], value);
    }
    esp_put_real(b, "seconds", s->config.timeout);
    esp_put_int(b, "memory", (int64_t)s->config.memory);
    esp_buf_text(b, "}\n");
}

static esp_status read_trial(json_object *reply, esp_arena *arena, esp_trial *out, esp_error *err) {
    const json_object *tests = esp_json_get(reply, "tests");
    const esp_str error = esp_json_str(esp_json_get(reply, "error"));
    if (error.ptr) return esp_fail(err, ESP_ERR_IO, "says: %.*s", ESP_STR_ARG(error));
    *out = (esp_trial){esp_json_str(esp_json_get(reply, "syntax_error"))};
    for (size_t i = 0; i < esp_json_len(tests); i++) {
        const json_object *test = json_object_array_get_idx(tests, i);
        ESP_PUSH(arena, out->tests,
                 (esp_test_result){esp_json_str(esp_json_get(test, "text")),
                                   esp_json_str(esp_json_get(test, "error"))});
    }
    ESP_TRY(esp_json_bool(reply, "calls_aux", &out->calls_aux, err));
    ESP_TRY(esp_json_bool(reply, "is_wrapper", &out->is_wrapper, err));
    return esp_json_bool(reply, "discards", &out->discards, err);
}

static esp_status run(esp_arena *scratch, const esp_sandbox *s, esp_program program,
                      esp_arena *arena, esp_trial *out, esp_error *err) {
    const esp_process_limits limits = {30 + MOST_TESTS * s->config.timeout, ESP_MAX_RECORD,
                                       "--coding.timeout", s->monitor};
    esp_buf b = {scratch};
    esp_str request, line;
    esp_process *process;
    json_object *reply;
    put_request(s, program, &b);
    ESP_TRY(esp_buf_finish(&b, &request, err));
    ESP_TRY(esp_process_start(scratch, s->command, limits, &process, err));
    const esp_status status = esp_process_ask(process, request, &line, err);
    if (status) esp_process_abandon(process, err);
    ESP_TRY(status);
    ESP_TRY(esp_json_parse(arena, line, &reply, err));
    return read_trial(reply, arena, out, err);
}

/* Few run at once, since a test that waits for a processor could run out of time. */
esp_status esp_sandbox_try(esp_sandbox *s, esp_program program, esp_arena *arena, esp_trial *out,
                           esp_error *err) {
    while (sem_wait(&s->places)) continue;
    const esp_status status = ESP_WITH_ARENA(run, s, program, arena, out, err);
    sem_post(&s->places);
    if (!status || status == ESP_ERR_INTERRUPTED) return status;
    return esp_fail(err, status, "the sandbox %.900s", err->message);
}

static esp_status check(esp_arena *scratch, esp_sandbox *s, esp_error *err) {
    json_object *problem;
    esp_trial trial;
    ESP_TRY(
        esp_json_parse(scratch, ESP_STR("{\"test_list\": [\"assert f() == 1\"]}"), &problem, err));
    const esp_program program = {
        .main = ESP_STR("def f(): return 1"), .name = ESP_STR("f"), .problem = problem};
    ESP_TRY_AT(
        esp_sandbox_try(s, program, scratch, &trial, err), err,
        "a model's code runs only under bubblewrap 0.7 or newer, with user namespaces allowed");
    if (trial.tests.len && !trial.tests.items->error.ptr) return ESP_OK;
    return esp_fail(err, ESP_ERR_INPUT,
                    "even a program that does nothing fails in the sandbox; raise --coding.memory "
                    "or --coding.timeout");
}

esp_status esp_sandbox_open(esp_arena *arena, esp_sandbox_config config, const esp_monitor *monitor,
                            esp_sandbox *s, esp_error *err) {
    const char *python;
    ESP_TRY_AT(esp_path_absolute(arena, config.interpreter, &python, err), err,
               "--coding.interpreter must be the path of a Python");
    const size_t bin = esp_str_find_last(esp_cstr(python), ESP_STR("/bin/"));
    const char *home =
        bin && bin != ESP_NOT_FOUND ? esp_strdup(arena, (esp_str){python, bin}) : "/usr";
    ESP_NEED(home && (home = esp_shell_quote(arena, home)) &&
             (python = esp_shell_quote(arena, python)));
    *s = (esp_sandbox){
        config,
        esp_format(arena, COMMAND, WORK_BYTES, python, python, home, home, home, home, python),
        monitor};
    ESP_NEED(s->command);
    sem_init(&s->places, 0,
             (unsigned)(config.workers ? config.workers : sysconf(_SC_NPROCESSORS_ONLN)));
    return ESP_WITH_ARENA(check, s, err);
}
