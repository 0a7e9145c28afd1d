#include "text/jinja/builtins.h"

const jinja_builtin *esp_jinja_find_builtin(const jinja_builtin *table, size_t count,
                                            esp_str name) {
    for (size_t i = 0; name.len && i < count; i++)
        if (table[i].name[0] == name.ptr[0] && esp_str_equal(esp_cstr(table[i].name), name))
            return &table[i];
    return NULL;
}

static esp_status bind_arguments(jinja_call *call) {
    const jinja_builtin *builtin = call->builtin;
    const jinja_args *args = call->args;
    size_t count = 0;
    while (count < JINJA_MAX_PARAMETERS && builtin->parameters[count]) count++;
    if (args->positional.len > count)
        return jinja_fail(call->run, "too many arguments for '%s'", builtin->name);
    for (size_t i = 0; i < args->positional.len; i++) call->arg[i] = args->positional.items[i];
    for (size_t i = 0; i < args->named.len; i++) {
        esp_str name = args->named.items[i].key.str;
        size_t at = args->positional.len;
        while (at < count && !esp_str_equal(esp_cstr(builtin->parameters[at]), name)) at++;
        if (at == count)
            return jinja_fail(call->run, "unexpected argument '%.*s' for '%s'", ESP_STR_BRIEF(name),
                              builtin->name);
        call->arg[at] = args->named.items[i].value;
    }
    for (size_t i = 0; i < builtin->required; i++)
        if (call->arg[i].kind == JINJA_ABSENT)
            return jinja_fail(call->run, "too few arguments for '%s'", builtin->name);
    return ESP_OK;
}

esp_status esp_jinja_call(jinja_run *run, const jinja_builtin *builtin, jinja_value self,
                          const jinja_args *args, jinja_value *out) {
    if (!builtin->function) return jinja_unsupported(run->err, "calling '%s'", builtin->name);
    jinja_call call = {run, builtin, self, .args = args};
    if (!builtin->variadic) ESP_TRY(bind_arguments(&call));
    ESP_TRY(jinja_step(run, 1));
    return builtin->function(&call, out);
}

static esp_status wrong_argument(const jinja_call *call, const char *wanted, jinja_value arg) {
    return jinja_fail(call->run, "'%s' needs %s, not %s", call->builtin->name, wanted,
                      esp_jinja_kind_name(arg));
}

esp_status esp_jinja_string_arg(const jinja_call *call, jinja_value arg, esp_str *out) {
    if (arg.kind == JINJA_ABSENT) return ESP_OK;
    if (arg.kind != JINJA_STRING) return wrong_argument(call, "a string", arg);
    *out = arg.str;
    return ESP_OK;
}

esp_status esp_jinja_int_arg(const jinja_call *call, jinja_value arg, int64_t *out) {
    if (arg.kind == JINJA_ABSENT) return ESP_OK;
    if (!jinja_is_whole(arg)) return wrong_argument(call, "an integer", arg);
    *out = arg.integer;
    return ESP_OK;
}
