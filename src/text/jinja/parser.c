/* Statements, and the whole template. */
#include "text/jinja/parser.h"

static esp_status parse_statements(jinja_parser *p, jinja_node **out, esp_error *err);

static esp_status close_tag(jinja_parser *p, esp_error *err) {
    if (p->token->kind != TOKEN_TAG_CLOSE) return parser_expected(p, "'%}'", err);
    p->token++;
    return ESP_OK;
}

/* The rest of an opening tag and the statements after it, up to the name in the next tag. */
static esp_status parse_body(jinja_parser *p, jinja_node **out, esp_error *err) {
    parser_accept(p, ":");
    ESP_TRY(close_tag(p, err));
    if (++p->depth > ESP_MAX_NESTING) return jinja_too_deep(err);
    ESP_TRY(parse_statements(p, out, err));
    p->depth--;
    if (p->token->kind == TOKEN_TAG_OPEN) p->token++;
    return ESP_OK;
}

/* A body whose assignments end with it. */
static esp_status parse_scope(jinja_parser *p, bool in_loop, jinja_node **out, esp_error *err) {
    jinja_place outer = p->place;
    p->place = (jinja_place){.nested = true, .in_loop = in_loop, .in_macro = outer.in_macro};
    ESP_TRY(parse_body(p, out, err));
    p->place = outer;
    return ESP_OK;
}

static esp_status parse_target(jinja_parser *p, bool fields, jinja_node **out, esp_error *err);

static esp_status parse_one_target(jinja_parser *p, bool fields, jinja_node **out, esp_error *err) {
    if (parser_accept(p, "(")) {
        if (++p->depth > ESP_MAX_NESTING) return jinja_too_deep(err);
        ESP_TRY(parse_target(p, false, out, err));
        p->depth--;
        return esp_jinja_expect(p, ")", err);
    }
    ESP_TRY(esp_jinja_parse_name(p, out, err));
    if (!fields || !parser_accept(p, ".")) {
        if ((*out)->symbol == JINJA_LOOP_SYMBOL && (p->place.in_loop || !fields))
            return esp_fail(err, ESP_ERR_INPUT, "syntax error: cannot assign to 'loop'");
        return ESP_OK;
    }
    if (p->token->kind != TOKEN_NAME) return parser_expected(p, "a field's name", err);
    jinja_node *owner = *out;
    ESP_TRY(esp_jinja_new_node(p, NODE_ATTRIBUTE, out, err));
    (*out)->subject = owner;
    (*out)->name = p->token++->text;
    return ESP_OK;
}

/* A name or a tuple of them; with `fields`, a namespace's field too. */
static esp_status parse_target(jinja_parser *p, bool fields, jinja_node **out, esp_error *err) {
    jinja_node *item;
    ESP_TRY(parse_one_target(p, fields, &item, err));
    *out = item;
    if (!token_is(p->token, ",")) return ESP_OK;
    ESP_TRY(esp_jinja_new_node(p, NODE_TUPLE, out, err));
    ESP_PUSH(p->arena, (*out)->children, item);
    while (parser_accept(p, ",") && !token_is(p->token, ")")) {
        ESP_TRY(parse_one_target(p, fields, &item, err));
        ESP_PUSH(p->arena, (*out)->children, item);
    }
    return ESP_OK;
}

static void note_assignment(jinja_parser *p, const jinja_node *target) {
    for (size_t i = 0; i < target->children.len; i++) note_assignment(p, target->children.items[i]);
    if (p->place.nested || target->kind != NODE_NAME) return;
    jinja_symbol *symbol = &p->program->symbols.items[target->symbol];
    if (!symbol->seen_at_top && !p->place.conditional) symbol->hides_variable = true;
    symbol->seen_at_top = true;
}

static esp_status parse_if(jinja_parser *p, jinja_node *node, esp_error *err) {
    jinja_place outer = p->place;
    p->place.conditional = true;
    jinja_node *branch, *condition;
    do {
        ESP_TRY(esp_jinja_parse_tuple(p, false, &condition, err));
        ESP_TRY(parse_body(p, &branch, err));
        branch->condition = condition;
        ESP_PUSH(p->arena, node->children, branch);
    } while (parser_accept(p, "elif"));
    if (parser_accept(p, "else")) {
        ESP_TRY(parse_body(p, &branch, err));
        ESP_PUSH(p->arena, node->children, branch);
    }
    p->place = outer;
    return esp_jinja_expect(p, "endif", err);
}

static esp_status parse_for(jinja_parser *p, jinja_node *node, esp_error *err) {
    ESP_TRY(parse_target(p, false, &node->target, err));
    ESP_TRY(esp_jinja_expect(p, "in", err));
    ESP_TRY(esp_jinja_parse_tuple(p, false, &node->subject, err));
    if (parser_accept(p, "if")) ESP_TRY(esp_jinja_parse_expression(p, &node->condition, err));
    if (token_is(p->token, "recursive")) return jinja_unsupported(err, "a recursive loop");
    ESP_TRY(parse_scope(p, true, &node->body, err));
    if (parser_accept(p, "else")) ESP_TRY(parse_scope(p, p->place.in_loop, &node->otherwise, err));
    return esp_jinja_expect(p, "endfor", err);
}

/* The filters and the body of a block whose text becomes a value. */
static esp_status parse_capture(jinja_parser *p, jinja_node *node, const char *end,
                                esp_error *err) {
    node->kind = NODE_CAPTURE;
    while (parser_accept(p, "|")) ESP_TRY(esp_jinja_parse_filter(p, &node->subject, err));
    ESP_TRY(parse_scope(p, p->place.in_loop, &node->body, err));
    return esp_jinja_expect(p, end, err);
}

static esp_status parse_set(jinja_parser *p, jinja_node *node, esp_error *err) {
    ESP_TRY(parse_target(p, true, &node->target, err));
    if (parser_accept(p, "="))
        ESP_TRY(esp_jinja_parse_tuple(p, true, &node->subject, err));
    else
        ESP_TRY(parse_capture(p, node, "endset", err));
    note_assignment(p, node->target);
    return ESP_OK;
}

static esp_status parse_filter_block(jinja_parser *p, jinja_node *node, esp_error *err) {
    ESP_TRY(esp_jinja_parse_filter(p, &node->subject, err));
    return parse_capture(p, node, "endfilter", err);
}

static esp_status parse_with(jinja_parser *p, jinja_node *node, esp_error *err) {
    while (p->token->kind != TOKEN_TAG_CLOSE) {
        jinja_node *binding;
        if (node->children.len) ESP_TRY(esp_jinja_expect(p, ",", err));
        ESP_TRY(esp_jinja_new_node(p, NODE_SET, &binding, err));
        ESP_TRY(parse_target(p, false, &binding->target, err));
        ESP_TRY(esp_jinja_expect(p, "=", err));
        ESP_TRY(esp_jinja_parse_expression(p, &binding->subject, err));
        ESP_PUSH(p->arena, node->children, binding);
    }
    ESP_TRY(parse_scope(p, p->place.in_loop, &node->body, err));
    return esp_jinja_expect(p, "endwith", err);
}

/* transformers runs the block as a function: it has a scope, and cannot leave a loop around it. */
static esp_status parse_generation(jinja_parser *p, jinja_node *node, esp_error *err) {
    ESP_TRY(parse_scope(p, false, &node->body, err));
    return esp_jinja_expect(p, "endgeneration", err);
}

static esp_status parse_parameter(jinja_parser *p, jinja_node *macro, esp_error *err) {
    jinja_node *parameter;
    ESP_TRY(esp_jinja_parse_name(p, &parameter, err));
    if (parser_accept(p, "=")) ESP_TRY(esp_jinja_parse_expression(p, &parameter->subject, err));
    for (size_t i = 0; i < macro->children.len; i++) {
        const jinja_node *earlier = macro->children.items[i];
        if (earlier->symbol == parameter->symbol || (earlier->subject && !parameter->subject))
            return esp_fail(err, ESP_ERR_INPUT,
                            "syntax error: the parameter '%.*s' is repeated or needs a default",
                            ESP_STR_BRIEF(parameter->name));
    }
    ESP_PUSH(p->arena, macro->children, parameter);
    return ESP_OK;
}

static esp_status parse_macro(jinja_parser *p, jinja_node *node, esp_error *err) {
    ESP_TRY(esp_jinja_parse_name(p, &node->target, err));
    note_assignment(p, node->target);
    jinja_place outer = p->place;
    p->place = (jinja_place){.nested = true, .in_macro = true};
    ESP_TRY(esp_jinja_expect(p, "(", err));
    while (!parser_accept(p, ")")) {
        if (node->children.len) ESP_TRY(esp_jinja_expect(p, ",", err));
        ESP_TRY(parse_parameter(p, node, err));
    }
    ESP_TRY(parse_body(p, &node->body, err));
    p->place = outer;
    return esp_jinja_expect(p, "endmacro", err);
}

static esp_status parse_jump(jinja_parser *p, jinja_node *node, esp_error *err) {
    if (p->place.in_loop) return ESP_OK;
    return esp_fail(err, ESP_ERR_INPUT, "syntax error: '%s' outside a loop",
                    node->kind == NODE_BREAK ? "break" : "continue");
}

static const struct {
    const char *name;
    jinja_node_kind kind;
    esp_status (*parse)(jinja_parser *p, jinja_node *node, esp_error *err); /* NULL: unsupported */
} tags[] = {
    {"break", NODE_BREAK, parse_jump},
    {"continue", NODE_CONTINUE, parse_jump},
    {"filter", NODE_CAPTURE, parse_filter_block},
    {"for", NODE_FOR, parse_for},
    {"generation", NODE_SCOPE, parse_generation},
    {"if", NODE_IF, parse_if},
    {"macro", NODE_MACRO, parse_macro},
    {"set", NODE_SET, parse_set},
    {"with", NODE_SCOPE, parse_with},
    {"autoescape"},
    {"block"},
    {"call"},
    {"extends"},
    {"from"},
    {"import"},
    {"include"},
    {"print"},
};

/* After the opening delimiter. */
static esp_status parse_tag(jinja_parser *p, jinja_node **out, esp_error *err) {
    for (size_t i = 0; i < ESP_COUNT(tags); i++) {
        if (!token_is(p->token, tags[i].name)) continue;
        if (!tags[i].parse) return jinja_unsupported(err, "the tag '%s'", tags[i].name);
        ESP_TRY(esp_jinja_new_node(p, tags[i].kind, out, err));
        p->token++;
        ESP_TRY(tags[i].parse(p, *out, err));
        return close_tag(p, err);
    }
    return parser_expected(p, "a tag such as 'if', 'for' or 'set'", err);
}

static esp_status parse_statement(jinja_parser *p, jinja_node **out, esp_error *err) {
    const jinja_token *first = p->token++;
    if (first->kind == TOKEN_TAG_OPEN) return parse_tag(p, out, err);
    ESP_TRY(esp_jinja_new_node(p, first->kind == TOKEN_TEXT ? NODE_TEXT : NODE_PRINT, out, err));
    (*out)->line = first->line;
    if (first->kind == TOKEN_TEXT) {
        (*out)->value = jinja_string(first->text);
        return ESP_OK;
    }
    ESP_TRY(esp_jinja_parse_tuple(p, true, &(*out)->subject, err));
    if (p->token->kind != TOKEN_PRINT_CLOSE) return parser_expected(p, "'}}'", err);
    p->token++;
    return ESP_OK;
}

static bool ends_statements(const jinja_token *token) {
    if (token->kind != TOKEN_TAG_OPEN) return token->kind == TOKEN_END_OF_FILE;
    const jinja_token *name = token + 1;
    return token_is(name, "elif") || token_is(name, "else") ||
           esp_str_starts(name->text, ESP_STR("end"));
}

static esp_status parse_statements(jinja_parser *p, jinja_node **out, esp_error *err) {
    ESP_TRY(esp_jinja_new_node(p, NODE_BLOCK, out, err));
    while (!ends_statements(p->token)) {
        jinja_node *statement;
        ESP_TRY(parse_statement(p, &statement, err));
        ESP_PUSH(p->arena, (*out)->children, statement);
    }
    return ESP_OK;
}

static esp_status parse_program(jinja_parser *p, esp_error *err) {
    ESP_PUSH(p->arena, p->program->symbols, (jinja_symbol){ESP_STR("loop")});
    ESP_TRY(parse_statements(p, &p->program->body, err));
    if (p->token->kind == TOKEN_END_OF_FILE) return ESP_OK;
    p->token++;
    return esp_fail(err, ESP_ERR_INPUT, "syntax error: '%.*s' has no opening tag",
                    ESP_STR_BRIEF(p->token->text));
}

esp_status esp_jinja_parse(esp_arena *arena, const char *origin, esp_str source,
                           const jinja_program **out, esp_error *err) {
    if (source.len > JINJA_MAX_SOURCE)
        return esp_fail(err, ESP_ERR_INPUT,
                        "%s is over the limit of 1 MiB for a template; pass a shorter one with "
                        "--chat-template FILE",
                        origin);
    jinja_tokens tokens;
    int line;
    ESP_TRY_AT(esp_jinja_lex(arena, source, &tokens, &line, err), err, "%s, line %d", origin, line);
    jinja_parser p = {.arena = arena, .token = tokens.items};
    ESP_ALLOC(arena, p.program, 1);
    p.program->origin = origin;
    ESP_TRY_AT(parse_program(&p, err), err, "%s, line %d", origin, p.token->line);
    if (p.unknown)
        return jinja_unsupported(err, "%s, line %d: the %s '%.*s'", origin, p.unknown->line,
                                 p.unknown->kind == NODE_TEST ? "test" : "filter",
                                 ESP_STR_BRIEF(p.unknown->name));
    *out = p.program;
    return ESP_OK;
}
