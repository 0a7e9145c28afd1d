/* What expressions, statements and loops share as they run. */
#pragma once

#include "text/jinja/builtins.h"
#include "text/jinja/syntax.h"

/* Of blocks and expressions being evaluated. A macro that calls itself adds several each time. */
enum { JINJA_MAX_DEPTH = 512 };

typedef struct {
    size_t symbol;
    jinja_value value;
} jinja_binding;

/* The top level has no parent, and a binding for each symbol at that symbol's index. */
struct jinja_scope {
    jinja_scope *parent;
    ESP_VEC(jinja_binding) bindings;
    jinja_value captured; /* the text of a block, for its filters */
};

/* Counts a step and a level, until the matching jinja_leave. */
static inline esp_status jinja_enter(jinja_run *run) {
    if (++run->depth > JINJA_MAX_DEPTH)
        return jinja_over_limit(run->err, "512 levels of nesting across macro calls");
    return jinja_step(run, 1);
}

/* The innermost node that fails gives the line. */
static inline esp_status jinja_leave(jinja_run *run, const jinja_node *node, esp_status status) {
    run->depth--;
    if (status != ESP_OK && !run->failed_line) run->failed_line = node->line;
    return status;
}

esp_status esp_jinja_eval(jinja_run *run, jinja_scope *scope, const jinja_node *node,
                          jinja_value *out);
esp_status esp_jinja_new_scope(jinja_run *run, jinja_scope *parent, jinja_scope **out);
esp_status esp_jinja_assign(jinja_run *run, jinja_scope *scope, const jinja_node *target,
                            jinja_value value);
esp_status esp_jinja_call_macro(jinja_run *run, jinja_value macro, const jinja_args *args,
                                jinja_value *out);

/* Starts the loop of a NODE_FOR. */
esp_status esp_jinja_loop_open(jinja_run *run, jinja_scope *scope, const jinja_node *node,
                               jinja_loop **out);
/* Moves to the next item, which is absent after the last. */
esp_status esp_jinja_loop_next(jinja_run *run, jinja_loop *loop, jinja_value *out);
/* Leaves *out alone for a name that a loop lacks. */
esp_status esp_jinja_loop_attribute(jinja_run *run, jinja_loop *loop, esp_str name,
                                    jinja_value *out);
esp_status esp_jinja_loop_cycle(const jinja_call *call, jinja_value *out);
esp_status esp_jinja_loop_changed(const jinja_call *call, jinja_value *out);
