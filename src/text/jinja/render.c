/* Running statements, and the whole template. */
#include "text/jinja/eval.h"

#include "text/jinja/print.h"

typedef enum { FLOW_ON, FLOW_BREAK, FLOW_CONTINUE } flow;

/* Where statements write, and whether one has cut the current pass of a loop short. */
typedef struct {
    esp_buf text;
    flow flow;
} output;

static esp_status execute(jinja_run *run, jinja_scope *scope, const jinja_node *node, output *to);

esp_status esp_jinja_new_scope(jinja_run *run, jinja_scope *parent, jinja_scope **out) {
    JINJA_ALLOC(run, *out, 1);
    (*out)->parent = parent;
    return ESP_OK;
}

static esp_status bind(jinja_run *run, jinja_scope *scope, size_t symbol, jinja_value value) {
    size_t at = scope->parent ? 0 : symbol;
    while (at < scope->bindings.len && scope->bindings.items[at].symbol != symbol) at++;
    if (at < scope->bindings.len)
        scope->bindings.items[at].value = value;
    else
        JINJA_PUSH(run, scope->bindings, (jinja_binding){symbol, value});
    return jinja_step(run, scope->parent ? 1 + at / 16 : 1);
}

static esp_status assign_field(jinja_run *run, jinja_scope *scope, const jinja_node *target,
                               jinja_value value) {
    jinja_value owner;
    ESP_TRY(esp_jinja_eval(run, scope, target->subject, &owner));
    if (owner.kind != JINJA_NAMESPACE) return jinja_misuse(run, "set a field of", owner);
    if (target->name.ptr[0] == '_')
        return jinja_fail(run, "a namespace's field cannot start with an underscore");
    return esp_jinja_dict_set(run, owner.dict, jinja_string(target->name), value);
}

esp_status esp_jinja_assign(jinja_run *run, jinja_scope *scope, const jinja_node *target,
                            jinja_value value) {
    if (target->kind == NODE_NAME) return bind(run, scope, target->symbol, value);
    if (target->kind == NODE_ATTRIBUTE) return assign_field(run, scope, target, value);
    jinja_items parts;
    ESP_TRY(esp_jinja_iterate(run, value, &parts));
    if (parts.len != target->children.len)
        return jinja_fail(run, "cannot unpack %zu values into %zu names", parts.len,
                          target->children.len);
    for (size_t i = 0; i < parts.len; i++)
        ESP_TRY(esp_jinja_assign(run, scope, target->children.items[i], parts.items[i]));
    return ESP_OK;
}

static esp_status bind_parameters(jinja_run *run, jinja_scope *scope, const jinja_node *macro,
                                  const jinja_args *args) {
    size_t used = 0;
    for (size_t i = 0; i < macro->children.len; i++) {
        const jinja_node *parameter = macro->children.items[i];
        jinja_value value = jinja_undefined(parameter->name), *named;
        ESP_TRY(esp_jinja_dict_find(run, &args->named, jinja_string(parameter->name), &named));
        if (i < args->positional.len || named) {
            value = i < args->positional.len ? args->positional.items[i] : *named;
            used++;
        } else if (parameter->subject) {
            ESP_TRY(bind(run, scope, parameter->symbol, value)); /* it hides an outer name */
            ESP_TRY(esp_jinja_eval(run, scope, parameter->subject, &value));
        }
        ESP_TRY(bind(run, scope, parameter->symbol, value));
    }
    if (used == args->positional.len + args->named.len) return ESP_OK;
    return jinja_fail(run, "unexpected arguments for the macro '%.*s'",
                      ESP_STR_BRIEF(macro->target->name));
}

esp_status esp_jinja_call_macro(jinja_run *run, jinja_value macro, const jinja_args *args,
                                jinja_value *out) {
    if (++run->calls > ESP_MAX_NESTING) return jinja_too_deep(run->err);
    jinja_scope *scope;
    output to = {{run->arena}};
    ESP_TRY(esp_jinja_new_scope(run, macro.closure, &scope));
    ESP_TRY(bind_parameters(run, scope, macro.macro, args));
    ESP_TRY(execute(run, scope, macro.macro->body, &to));
    run->calls--;
    return esp_jinja_finish(run, &to.text, out);
}

static esp_status execute_block(jinja_run *run, jinja_scope *scope, const jinja_node *node,
                                output *to) {
    for (size_t i = 0; i < node->children.len && to->flow == FLOW_ON; i++)
        ESP_TRY(execute(run, scope, node->children.items[i], to));
    return ESP_OK;
}

static esp_status execute_if(jinja_run *run, jinja_scope *scope, const jinja_node *node,
                             output *to) {
    for (size_t i = 0; i < node->children.len; i++) {
        const jinja_node *branch = node->children.items[i];
        jinja_value verdict = jinja_bool(true);
        if (branch->condition) ESP_TRY(esp_jinja_eval(run, scope, branch->condition, &verdict));
        if (esp_jinja_truth(verdict)) return execute_block(run, scope, branch, to);
    }
    return ESP_OK;
}

static esp_status execute_for(jinja_run *run, jinja_scope *outer, const jinja_node *node,
                              output *to) {
    jinja_loop *loop;
    jinja_scope *scope;
    ESP_TRY(esp_jinja_loop_open(run, outer, node, &loop));
    ESP_TRY(esp_jinja_new_scope(run, outer, &scope));
    bool completed = false; /* Jinja runs `else` unless some pass reached the end of the body */
    for (flow ended = FLOW_ON; ended != FLOW_BREAK;) {
        jinja_value item;
        scope->bindings.len = 0;
        ESP_TRY(esp_jinja_loop_next(run, loop, &item));
        if (item.kind == JINJA_ABSENT) break;
        ESP_TRY(esp_jinja_assign(run, scope, node->target, item));
        ESP_TRY(bind(run, scope, JINJA_LOOP_SYMBOL, (jinja_value){JINJA_LOOP, .loop = loop}));
        ESP_TRY(execute_block(run, scope, node->body, to));
        ended = to->flow;
        to->flow = FLOW_ON;
        completed |= ended == FLOW_ON;
    }
    if (completed || !node->otherwise) return ESP_OK;
    scope->bindings.len = 0;
    return execute_block(run, scope, node->otherwise, to);
}

static esp_status execute_capture(jinja_run *run, jinja_scope *outer, const jinja_node *node,
                                  output *to) {
    jinja_scope *scope;
    output inner = {{run->arena}};
    ESP_TRY(esp_jinja_new_scope(run, outer, &scope));
    ESP_TRY(execute_block(run, scope, node->body, &inner));
    to->flow = inner.flow;
    if (inner.flow != FLOW_ON) return ESP_OK;
    ESP_TRY(esp_jinja_finish(run, &inner.text, &scope->captured));
    jinja_value value = scope->captured;
    if (node->subject) ESP_TRY(esp_jinja_eval(run, scope, node->subject, &value));
    if (node->target) return esp_jinja_assign(run, outer, node->target, value);
    if (value.kind != JINJA_STRING) return jinja_misuse(run, "end a filter block with", value);
    return esp_jinja_print(run, &to->text, value);
}

static esp_status execute_scope(jinja_run *run, jinja_scope *outer, const jinja_node *node,
                                output *to) {
    jinja_scope *scope;
    ESP_TRY(esp_jinja_new_scope(run, outer, &scope));
    for (size_t i = 0; i < node->children.len; i++) {
        jinja_value value;
        ESP_TRY(esp_jinja_eval(run, outer, node->children.items[i]->subject, &value));
        ESP_TRY(esp_jinja_assign(run, scope, node->children.items[i]->target, value));
    }
    return execute_block(run, scope, node->body, to);
}

static esp_status execute_node(jinja_run *run, jinja_scope *scope, const jinja_node *node,
                               output *to) {
    jinja_value value;
    switch (node->kind) {
    case NODE_TEXT: return esp_jinja_print(run, &to->text, node->value);
    case NODE_PRINT:
        ESP_TRY(esp_jinja_eval(run, scope, node->subject, &value));
        return esp_jinja_print(run, &to->text, value);
    case NODE_SET:
        ESP_TRY(esp_jinja_eval(run, scope, node->subject, &value));
        return esp_jinja_assign(run, scope, node->target, value);
    case NODE_MACRO:
        value = (jinja_value){JINJA_MACRO, .macro = node, .closure = scope};
        return esp_jinja_assign(run, scope, node->target, value);
    case NODE_IF: return execute_if(run, scope, node, to);
    case NODE_FOR: return execute_for(run, scope, node, to);
    case NODE_CAPTURE: return execute_capture(run, scope, node, to);
    case NODE_SCOPE: return execute_scope(run, scope, node, to);
    case NODE_BREAK: to->flow = FLOW_BREAK; return ESP_OK;
    case NODE_CONTINUE: to->flow = FLOW_CONTINUE; return ESP_OK;
    default: return execute_block(run, scope, node, to);
    }
}

static esp_status execute(jinja_run *run, jinja_scope *scope, const jinja_node *node, output *to) {
    esp_status status = jinja_enter(run);
    if (status == ESP_OK) status = execute_node(run, scope, node, to);
    return jinja_leave(run, node, status);
}

static esp_status bind_globals(jinja_run *run, const jinja_program *program,
                               const jinja_dict *variables, jinja_scope *top) {
    top->bindings.len = top->bindings.cap = program->symbols.len;
    JINJA_ALLOC(run, top->bindings.items, program->symbols.len);
    for (size_t i = 0; i < program->symbols.len; i++) {
        const jinja_symbol *symbol = &program->symbols.items[i];
        jinja_binding *binding = &top->bindings.items[i];
        *binding = (jinja_binding){i, jinja_undefined(symbol->name)};
        if (symbol->hides_variable) continue;
        jinja_value *given;
        ESP_TRY(esp_jinja_dict_find(run, variables, jinja_string(symbol->name), &given));
        if (given)
            binding->value = *given;
        else if (symbol->function)
            binding->value = (jinja_value){JINJA_FUNCTION, .function = symbol->function};
    }
    return ESP_OK;
}

esp_status esp_jinja_render(jinja_run *run, const jinja_program *program,
                            const jinja_dict *variables, esp_str *out) {
    jinja_scope top = {0};
    output to = {{run->arena}};
    ESP_TRY_AT(bind_globals(run, program, variables, &top), run->err, "%s", program->origin);
    ESP_TRY_AT(execute(run, &top, program->body, &to), run->err, "%s, line %d", program->origin,
               run->failed_line);
    return esp_buf_finish(&to.text, out, run->err);
}
