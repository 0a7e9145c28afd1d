#include "env/python/venv.h"

#include "base/file.h"
#include "base/process.h"

/* The versions that the bridges are tested with. */
static const struct {
    const char *name, *packages;
} bridges[] = {
    {"scienceworld", "scienceworld==1.2.3"},
    {"jericho", "jericho==3.3.1"},
    {"textworld", "textworld==1.8.0 jericho==3.3.1"},
    {"gym", "gymnasium==1.4.0"},
    {"openenv", "websockets==15.0.1"},
};

typedef struct {
    const char *packages, *folder, *interpreter;
    const char *receipt; /* a file that lists the packages, written once they are all there */
} venv;

static esp_status locate(esp_arena *arena, const char *name, venv *out, esp_error *err) {
    esp_error known = {""};
    *out = (venv){0};
    for (size_t i = 0; i < ESP_COUNT(bridges); i++) {
        if (!strcmp(bridges[i].name, name)) out->packages = bridges[i].packages;
        esp_error_set(&known, "%s%s%s", known.message, i ? ", " : "", bridges[i].name);
    }
    if (!out->packages)
        return esp_fail(err, ESP_ERR_INPUT, "there is no bridge \"%.100s\"; name one of %s", name,
                        known.message);
    ESP_TRY(esp_cache_path(arena, "bridges", &out->folder, err));
    ESP_NEED(out->folder = esp_path(arena, out->folder, name));
    ESP_NEED(out->interpreter = esp_path(arena, out->folder, "bin/python"));
    ESP_NEED(out->receipt = esp_path(arena, out->folder, "installed"));
    return ESP_OK;
}

static bool is_installed(esp_arena *arena, const venv *v) {
    esp_str listed;
    esp_error unused;
    return esp_exists(v->interpreter) &&
           !esp_file_read(arena, v->receipt, 4096, &listed, &unused) &&
           esp_str_equal(listed, esp_cstr(v->packages));
}

esp_status esp_venv_find(esp_arena *arena, const char *bridge, const char **interpreter,
                         esp_error *err) {
    venv v;
    ESP_TRY(locate(arena, bridge, &v, err));
    *interpreter = v.interpreter;
    if (is_installed(arena, &v)) return ESP_OK;
    return esp_fail(err, ESP_ERR_INPUT, "the %s bridge is not installed; run: espalier install %s",
                    bridge, bridge);
}

/* Runs a command to its end. `remedy` is the message if it fails. */
static esp_status perform(esp_arena *arena, const char *command, const char *remedy,
                          const esp_monitor *monitor, esp_error *err) {
    const esp_process_limits limits = {86400, 64, "the network's speed", monitor, .echo = true};
    esp_process *process;
    esp_str status;
    ESP_NEED(command);
    ESP_NEED(command = esp_format(arena, "read -r go; %s </dev/null >&2; echo $?", command));
    ESP_TRY_AT(esp_process_start(arena, command, limits, &process, err), err, "the installer");
    ESP_TRY_AT(esp_process_ask(process, ESP_STR("\n"), &status, err), err, "the installer");
    return esp_str_equal(status, ESP_STR("0")) ? ESP_OK : esp_fail(err, ESP_ERR_IO, "%s", remedy);
}

static esp_status install(esp_arena *scratch, const venv *v, const char *python,
                          const esp_monitor *monitor, esp_error *err) {
    const char *folder = esp_shell_quote(scratch, v->folder);
    ESP_NEED(folder && (python = esp_shell_quote(scratch, python)));
    ESP_TRY(esp_folder_make(v->folder, err));
    ESP_TRY(esp_folder_lock(scratch, v->folder, err));
    ESP_TRY(esp_remove(v->receipt, err));
    ESP_TRY(esp_remove(v->interpreter, err)); /* it may link to a Python that is gone */
    esp_note(monitor, "Installing %s in %s", v->packages, v->folder);
    ESP_TRY(perform(scratch, esp_format(scratch, "%s -m venv %s", python, folder),
                    "cannot make a Python environment; install Python 3.10 or newer with its venv "
                    "module (python3-venv on Debian), or name one with --interpreter",
                    monitor, err));
    ESP_TRY(perform(scratch,
                    esp_format(scratch,
                               "%s/bin/python -m pip install --disable-pip-version-check "
                               "--progress-bar off %s",
                               folder, v->packages),
                    "pip failed, as it says above; mend that, and run this command again", monitor,
                    err));
    return esp_file_write(v->receipt, esp_cstr(v->packages), err);
}

esp_status esp_venv_install(esp_arena *arena, const char *bridge, const char *python,
                            const esp_monitor *monitor, const char **interpreter, esp_error *err) {
    venv v;
    ESP_TRY(locate(arena, bridge, &v, err));
    *interpreter = v.interpreter;
    return is_installed(arena, &v) ? ESP_OK : ESP_WITH_ARENA(install, &v, python, monitor, err);
}
