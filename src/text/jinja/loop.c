/* The state of a `for`, and the `loop` variable that shows it. */
#include "text/jinja/eval.h"

struct jinja_loop {
    const jinja_node *node;
    jinja_items items; /* those known to pass the condition */
    size_t taken;      /* the current item is number `taken`, counting from 1 */
    jinja_value last_changed;

    /* Only for a loop with a condition. */
    jinja_items untested;
    jinja_values passed;
    jinja_scope *test_scope;
};

esp_status esp_jinja_loop_open(jinja_run *run, jinja_scope *scope, const jinja_node *node,
                               jinja_loop **out) {
    jinja_value source;
    jinja_loop *loop;
    ESP_TRY(esp_jinja_eval(run, scope, node->subject, &source));
    JINJA_ALLOC(run, loop, 1);
    loop->node = node;
    ESP_TRY(esp_jinja_iterate(run, source, node->condition ? &loop->untested : &loop->items));
    if (node->condition) ESP_TRY(esp_jinja_new_scope(run, scope, &loop->test_scope));
    *out = loop;
    return ESP_OK;
}

/* Tests items until `count` have passed. As in Jinja, none is tested before it is needed, since
 * the condition may read a namespace that the body changes. */
static esp_status look_ahead(jinja_run *run, jinja_loop *loop, size_t count) {
    while (loop->items.len < count && loop->untested.len) {
        jinja_value item = *loop->untested.items++, verdict;
        loop->untested.len--;
        ESP_TRY(esp_jinja_assign(run, loop->test_scope, loop->node->target, item));
        ESP_TRY(esp_jinja_eval(run, loop->test_scope, loop->node->condition, &verdict));
        if (!esp_jinja_truth(verdict)) continue;
        JINJA_PUSH(run, loop->passed, item);
        loop->items = (jinja_items){loop->passed.items, loop->passed.len};
    }
    return ESP_OK;
}

esp_status esp_jinja_loop_next(jinja_run *run, jinja_loop *loop, jinja_value *out) {
    ESP_TRY(look_ahead(run, loop, loop->taken + 1));
    *out = loop->taken < loop->items.len ? loop->items.items[loop->taken++]
                                         : (jinja_value){JINJA_ABSENT};
    return ESP_OK;
}

#define NAMED(text) (name.len == sizeof(text) - 1 && !memcmp(name.ptr, text, name.len))

esp_status esp_jinja_loop_attribute(jinja_run *run, jinja_loop *loop, esp_str name,
                                    jinja_value *out) {
    size_t taken = loop->taken;
    if (NAMED("index") || NAMED("index0")) {
        *out = jinja_int((int64_t)taken - NAMED("index0"));
    } else if (NAMED("first")) {
        *out = jinja_bool(taken == 1);
    } else if (NAMED("last")) {
        ESP_TRY(look_ahead(run, loop, taken + 1));
        *out = jinja_bool(taken == loop->items.len);
    } else if (NAMED("previtem")) {
        if (taken > 1) *out = loop->items.items[taken - 2];
    } else if (NAMED("nextitem")) {
        ESP_TRY(look_ahead(run, loop, taken + 1));
        if (taken < loop->items.len) *out = loop->items.items[taken];
    } else if (NAMED("length")) {
        ESP_TRY(look_ahead(run, loop, SIZE_MAX));
        *out = jinja_int((int64_t)loop->items.len);
    } else if (NAMED("revindex") || NAMED("revindex0")) {
        ESP_TRY(look_ahead(run, loop, SIZE_MAX));
        *out = jinja_int((int64_t)(loop->items.len - taken) + NAMED("revindex"));
    } else if (NAMED("depth") || NAMED("depth0")) {
        *out = jinja_int(NAMED("depth")); /* only recursive loops go deeper */
    }
    return ESP_OK;
}

esp_status esp_jinja_loop_cycle(const jinja_call *call, jinja_value *out) {
    jinja_items choices = call->args->positional;
    if (!choices.len || call->args->named.len)
        return jinja_fail(call->run, "'cycle' needs values to cycle through");
    *out = choices.items[(call->self.loop->taken - 1) % choices.len];
    return ESP_OK;
}

esp_status esp_jinja_loop_changed(const jinja_call *call, jinja_value *out) {
    if (call->args->named.len) return jinja_fail(call->run, "'changed' takes no named arguments");
    jinja_value now = {JINJA_TUPLE, .list = call->args->positional};
    bool same;
    ESP_TRY(esp_jinja_equal(call->run, call->self.loop->last_changed, now, &same));
    call->self.loop->last_changed = now;
    *out = jinja_bool(!same);
    return ESP_OK;
}
