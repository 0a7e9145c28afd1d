#include "env/team/coding/problem.h"

#include "env/team/coding/source.h"

static esp_status find_function(esp_problem *p, esp_str code, const char *key, esp_str *out,
                                esp_error *err) {
    *out = esp_source_function(code, p->name);
    p->signature = esp_source_signature(*out);
    if (out->ptr) return ESP_OK;
    return esp_fail(err, ESP_ERR_INPUT,
                    "\"%s\" defines no function %.*s; correct it or \"entry_point\"", key,
                    ESP_STR_BRIEF(p->name));
}

static esp_status read_stub(esp_problem *p, esp_str prompt, esp_arena *arena, esp_error *err) {
    esp_str stub, body = {0};
    esp_buf b = {arena};
    ESP_TRY(find_function(p, prompt, "prompt", &stub, err));
    ESP_TRY(esp_json_text(p->record, "canonical_solution", &body, err));
    p->preamble = esp_str_slice(prompt, 0, (size_t)(stub.ptr - prompt.ptr));
    p->text = esp_str_trim(prompt);
    if (!body.len) return ESP_OK;
    esp_buf_printf(&b, "%.*s\n%.*s", ESP_STR_ARG(stub), ESP_STR_ARG(body));
    return esp_buf_finish(&b, &p->solution, err);
}

/* The prose has no signature, so that and the imports are the reference's. */
static esp_status read_prose(esp_problem *p, esp_str prompt, esp_arena *arena, esp_error *err) {
    esp_str code = {0};
    esp_buf b = {arena};
    ESP_TRY(esp_json_text(p->record, "code", &code, err));
    ESP_TRY(find_function(p, code, "code", &p->solution, err));
    for (size_t at = 0, end; at < code.len; at = end + 1) {
        end = ESP_MIN(esp_str_find(code, ESP_STR("\n"), at), code.len);
        const esp_str line = esp_str_slice(code, at, end);
        if (esp_str_starts(line, ESP_STR("import ")) || esp_str_starts(line, ESP_STR("from ")))
            esp_buf_printf(&b, "%.*s\n", ESP_STR_ARG(esp_str_trim(line)));
    }
    const size_t imports = b.len;
    esp_buf_printf(&b, "%.*s\n    \"\"\"%.*s\"\"\"", ESP_STR_ARG(p->signature),
                   ESP_STR_ARG(prompt));
    ESP_TRY(esp_buf_finish(&b, &p->text, err));
    p->preamble = esp_str_slice(p->text, 0, imports);
    return ESP_OK;
}

esp_status esp_problem_read(const json_object *record, esp_arena *arena, esp_problem *out,
                            esp_error *err) {
    esp_str prompt = {0}, test = {0};
    *out = (esp_problem){record};
    ESP_TRY(esp_json_text(record, "prompt", &prompt, err));
    ESP_TRY(esp_json_text(record, "entry_point", &out->name, err));
    ESP_TRY(esp_json_text(record, "test", &test, err));
    if (!prompt.len || !out->name.len ||
        !(test.len || esp_json_len(esp_json_get(record, "test_list"))))
        return esp_fail(err, ESP_ERR_INPUT,
                        "a problem needs \"prompt\", \"entry_point\", and either \"test\" or "
                        "\"test_list\" with \"code\"");
    if (esp_str_equal(out->name, ESP_STR("aux")))
        return esp_fail(err, ESP_ERR_INPUT, "aux is the helper's name; rename the function");
    return (test.len ? read_stub : read_prose)(out, prompt, arena, err);
}
