/* Evaluating expressions. */
#include "text/jinja/eval.h"

static esp_status look_up(jinja_run *run, const jinja_scope *scope, size_t symbol,
                          jinja_value *out) {
    for (; scope->parent; scope = scope->parent) {
        ESP_TRY(jinja_step(run, scope->bindings.len / 16));
        for (size_t i = 0; i < scope->bindings.len; i++) {
            if (scope->bindings.items[i].symbol != symbol) continue;
            *out = scope->bindings.items[i].value;
            return ESP_OK;
        }
    }
    *out = scope->bindings.items[symbol].value;
    return ESP_OK;
}

static esp_status eval_children(jinja_run *run, jinja_scope *scope, const jinja_node *node,
                                jinja_items *out) {
    *out = (jinja_items){0};
    if (!node->children.len) return ESP_OK;
    jinja_value *items;
    JINJA_ALLOC(run, items, node->children.len);
    for (size_t i = 0; i < node->children.len; i++)
        ESP_TRY(esp_jinja_eval(run, scope, node->children.items[i], &items[i]));
    *out = (jinja_items){items, node->children.len};
    return ESP_OK;
}

static esp_status eval_dict(jinja_run *run, jinja_scope *scope, const jinja_node *node,
                            jinja_value *out) {
    jinja_items parts;
    ESP_TRY(eval_children(run, scope, node, &parts));
    ESP_TRY(esp_jinja_new_dict(run, out));
    for (size_t i = 0; i + 1 < parts.len; i += 2)
        ESP_TRY(esp_jinja_dict_set(run, out->dict, parts.items[i], parts.items[i + 1]));
    return ESP_OK;
}

static esp_status add_named(jinja_run *run, jinja_dict *named, jinja_value name,
                            jinja_value value) {
    if (name.kind != JINJA_STRING || !name.str.len)
        return jinja_misuse(run, "name an argument with", name);
    size_t before = named->len;
    ESP_TRY(esp_jinja_dict_set(run, named, name, value));
    if (named->len > before) return ESP_OK;
    return jinja_fail(run, "the argument '%.*s' is passed twice", ESP_STR_BRIEF(name.str));
}

/* Any argument but a plain one. */
static esp_status add_argument(jinja_run *run, const jinja_node *node, jinja_value v,
                               jinja_args *args) {
    if (node->passing == PASS_NAMED)
        return add_named(run, &args->named, jinja_string(node->keyword), v);
    if (node->passing == PASS_ENTRIES) {
        if (v.kind != JINJA_DICT) return jinja_misuse(run, "apply ** to", v);
        for (size_t i = 0; i < v.dict->len; i++)
            ESP_TRY(add_named(run, &args->named, v.dict->items[i].key, v.dict->items[i].value));
        return ESP_OK;
    }
    jinja_value all = {JINJA_LIST, .list = args->positional}, more = {JINJA_LIST};
    ESP_TRY(esp_jinja_iterate(run, v, &more.list));
    ESP_TRY(esp_jinja_compute(run, JINJA_ADD, all, more, &all));
    args->positional = all.list;
    return ESP_OK;
}

static esp_status eval_arguments(jinja_run *run, jinja_scope *scope, const jinja_node *node,
                                 jinja_args *out) {
    jinja_items all;
    ESP_TRY(eval_children(run, scope, node, &all));
    size_t plain = 0;
    while (plain < all.len && node->children.items[plain]->passing == PASS_ONE) plain++;
    *out = (jinja_args){.positional = {all.items, plain}};
    for (size_t i = plain; i < all.len; i++)
        ESP_TRY(add_argument(run, node->children.items[i], all.items[i], out));
    return ESP_OK;
}

/* A call, a filter or a test; *v is its subject, and then its result. */
static esp_status apply_call(jinja_run *run, jinja_scope *scope, const jinja_node *node,
                             jinja_value *v) {
    jinja_args args;
    ESP_TRY(eval_arguments(run, scope, node, &args));
    if (node->builtin) return esp_jinja_call(run, node->builtin, *v, &args, v);
    if (node->kind != NODE_CALL)
        return jinja_unsupported(run->err, "the %s '%.*s'",
                                 node->kind == NODE_TEST ? "test" : "filter",
                                 ESP_STR_BRIEF(node->name));
    if (v->kind == JINJA_MACRO) return esp_jinja_call_macro(run, *v, &args, v);
    if (v->kind != JINJA_FUNCTION) return jinja_misuse(run, "call", *v);
    return esp_jinja_call(run, v->function, v->self ? *v->self : jinja_none(), &args, v);
}

static esp_status eval_postfix(jinja_run *run, jinja_scope *scope, const jinja_node *node,
                               jinja_value *out) {
    if (node->subject)
        ESP_TRY(esp_jinja_eval(run, scope, node->subject, out));
    else
        *out = scope->captured;
    jinja_value key = {0};
    jinja_items bounds;
    switch (node->kind) {
    case NODE_ATTRIBUTE: return esp_jinja_attribute(run, *out, node->name, out);
    case NODE_ITEM:
        ESP_TRY(esp_jinja_eval(run, scope, node->operand, &key));
        return esp_jinja_item(run, *out, key, out);
    case NODE_SLICE:
        ESP_TRY(eval_children(run, scope, node, &bounds));
        return esp_jinja_slice(run, *out, bounds.items, out);
    default: return apply_call(run, scope, node, out);
    }
}

static esp_status eval_chain(jinja_run *run, jinja_scope *scope, const jinja_node *node,
                             jinja_value *out) {
    ESP_TRY(esp_jinja_eval(run, scope, node->children.items[0], out));
    bool holds = true;
    for (size_t i = 1; i < node->children.len && holds; i++) {
        const jinja_node *operand = node->children.items[i];
        jinja_op op = operand->joined_by;
        if (node->kind == NODE_LOGIC && esp_jinja_truth(*out) == (op == JINJA_OR)) break;
        jinja_value left = *out;
        ESP_TRY(esp_jinja_eval(run, scope, operand, out));
        if (node->kind == NODE_ARITHMETIC) ESP_TRY(esp_jinja_compute(run, op, left, *out, out));
        if (node->kind == NODE_COMPARISON) ESP_TRY(esp_jinja_compare(run, op, left, *out, &holds));
    }
    if (node->kind == NODE_COMPARISON) *out = jinja_bool(holds);
    return ESP_OK;
}

static esp_status eval_conditional(jinja_run *run, jinja_scope *scope, const jinja_node *node,
                                   jinja_value *out) {
    ESP_TRY(esp_jinja_eval(run, scope, node->condition, out));
    const jinja_node *chosen = esp_jinja_truth(*out) ? node->subject : node->otherwise;
    *out = jinja_undefined(ESP_STR(""));
    return chosen ? esp_jinja_eval(run, scope, chosen, out) : ESP_OK;
}

static esp_status eval_node(jinja_run *run, jinja_scope *scope, const jinja_node *node,
                            jinja_value *out) {
    switch (node->kind) {
    case NODE_CONSTANT: *out = node->value; return ESP_OK;
    case NODE_NAME: return look_up(run, scope, node->symbol, out);
    case NODE_LIST:
    case NODE_TUPLE:
        *out = (jinja_value){node->kind == NODE_LIST ? JINJA_LIST : JINJA_TUPLE};
        return eval_children(run, scope, node, &out->list);
    case NODE_DICT: return eval_dict(run, scope, node, out);
    case NODE_NOT:
        ESP_TRY(esp_jinja_eval(run, scope, node->subject, out));
        *out = jinja_bool(!esp_jinja_truth(*out));
        return ESP_OK;
    case NODE_MINUS:
    case NODE_PLUS:
        ESP_TRY(esp_jinja_eval(run, scope, node->subject, out));
        return esp_jinja_sign(run, *out, node->kind == NODE_MINUS, out);
    case NODE_LOGIC:
    case NODE_COMPARISON:
    case NODE_ARITHMETIC: return eval_chain(run, scope, node, out);
    case NODE_CONDITIONAL: return eval_conditional(run, scope, node, out);
    default: return eval_postfix(run, scope, node, out);
    }
}

esp_status esp_jinja_eval(jinja_run *run, jinja_scope *scope, const jinja_node *node,
                          jinja_value *out) {
    esp_status status = jinja_enter(run);
    if (status == ESP_OK) status = eval_node(run, scope, node, out);
    return jinja_leave(run, node, status);
}
