/* What follows `is`. */
#include "text/jinja/builtins.h"

#include "text/jinja/operators.h"

#define KIND(name) (1 << JINJA_##name)

enum {
    NUMBERS = KIND(BOOL) | KIND(INT) | KIND(FLOAT),
    /* Jinja asks only for a length and subscripts, which mappings and undefined values have. */
    SEQUENCES =
        KIND(UNDEFINED) | KIND(STRING) | KIND(LIST) | KIND(TUPLE) | KIND(RANGE) | KIND(DICT),
    ITERABLES = SEQUENCES | KIND(VIEW) | KIND(GENERATOR) | KIND(LOOP),
    CALLABLES = KIND(UNDEFINED) | KIND(LOOP) | KIND(MACRO) | KIND(FUNCTION),
    DEFINED = INT32_MAX & ~KIND(UNDEFINED),
};

static esp_status test_kind(const jinja_call *call, jinja_value *out) {
    *out = jinja_bool(call->builtin->variant & (1 << call->self.kind));
    return ESP_OK;
}

static esp_status test_boolean(const jinja_call *call, jinja_value *out) {
    *out =
        jinja_bool(call->self.kind == JINJA_BOOL && call->self.integer == call->builtin->variant);
    return ESP_OK;
}

static esp_status test_compare(const jinja_call *call, jinja_value *out) {
    bool holds;
    ESP_TRY(esp_jinja_compare(call->run, (jinja_op)call->builtin->variant, call->self, call->arg[0],
                              &holds));
    *out = jinja_bool(holds);
    return ESP_OK;
}

static esp_status test_remainder(const jinja_call *call, jinja_value *out) {
    jinja_value divisor = call->arg[0].kind == JINJA_ABSENT ? jinja_int(2) : call->arg[0];
    ESP_TRY(esp_jinja_compute(call->run, JINJA_MODULO, call->self, divisor, out));
    *out = jinja_bool(jinja_is_number(*out) && jinja_real(*out) == call->builtin->variant);
    return ESP_OK;
}

static esp_status test_sameas(const jinja_call *call, jinja_value *out) {
    jinja_value a = call->self, b = call->arg[0];
    if (a.kind != b.kind || a.kind == JINJA_NONE)
        *out = jinja_bool(a.kind == b.kind);
    else if (a.kind == JINJA_BOOL)
        *out = jinja_bool(a.integer == b.integer);
    else if (a.kind == JINJA_DICT || a.kind == JINJA_NAMESPACE)
        *out = jinja_bool(a.dict == b.dict);
    else /* the answer would depend on which objects Python happens to share */
        return jinja_unsupported(call->run->err, "'sameas' on %s", esp_jinja_kind_name(a));
    return ESP_OK;
}

static const jinja_builtin tests[] = {
    {"boolean", test_kind, .variant = KIND(BOOL)},
    {"callable", test_kind, .variant = CALLABLES},
    {"defined", test_kind, .variant = DEFINED},
    {"float", test_kind, .variant = KIND(FLOAT)},
    {"integer", test_kind, .variant = KIND(INT)},
    {"iterable", test_kind, .variant = ITERABLES},
    {"mapping", test_kind, .variant = KIND(DICT)},
    {"none", test_kind, .variant = KIND(NONE)},
    {"number", test_kind, .variant = NUMBERS},
    {"sequence", test_kind, .variant = SEQUENCES},
    {"string", test_kind, .variant = KIND(STRING)},
    {"undefined", test_kind, .variant = KIND(UNDEFINED)},
    {"false", test_boolean, .variant = false},
    {"true", test_boolean, .variant = true},
    {"divisibleby", test_remainder, {"num"}, 1, 0},
    {"even", test_remainder, .variant = 0},
    {"odd", test_remainder, .variant = 1},
    {"sameas", test_sameas, {"other"}, 1},
    {"in", test_compare, {"seq"}, 1, JINJA_IN},
    {"==", test_compare, {""}, 1, JINJA_EQ},
    {"eq", test_compare, {""}, 1, JINJA_EQ},
    {"equalto", test_compare, {""}, 1, JINJA_EQ},
    {"!=", test_compare, {""}, 1, JINJA_NE},
    {"ne", test_compare, {""}, 1, JINJA_NE},
    {"<", test_compare, {""}, 1, JINJA_LT},
    {"lt", test_compare, {""}, 1, JINJA_LT},
    {"lessthan", test_compare, {""}, 1, JINJA_LT},
    {"<=", test_compare, {""}, 1, JINJA_LE},
    {"le", test_compare, {""}, 1, JINJA_LE},
    {">", test_compare, {""}, 1, JINJA_GT},
    {"gt", test_compare, {""}, 1, JINJA_GT},
    {"greaterthan", test_compare, {""}, 1, JINJA_GT},
    {">=", test_compare, {""}, 1, JINJA_GE},
    {"ge", test_compare, {""}, 1, JINJA_GE},
};

const jinja_builtin *esp_jinja_find_test(esp_str name) {
    return esp_jinja_find_builtin(tests, ESP_COUNT(tests), name);
}
