/* Expressions, by recursive descent from the loosest operator to the tightest. */
#include "text/jinja/parser.h"

#include "text/jinja/builtins.h"

#include <stdio.h>

enum { MAX_SYMBOLS = 1024 };

void esp_jinja_describe_surprise(const jinja_parser *p, const char *wanted, esp_error *err) {
    if (p->token->kind == TOKEN_END_OF_FILE)
        esp_error_set(err, "syntax error: expected %s, but the template ends", wanted);
    else
        esp_error_set(err, "syntax error: expected %s, found '%.*s'", wanted,
                      ESP_STR_BRIEF(p->token->text));
}

esp_status esp_jinja_expect(jinja_parser *p, const char *text, esp_error *err) {
    if (parser_accept(p, text)) return ESP_OK;
    char quoted[24];
    snprintf(quoted, sizeof quoted, "'%s'", text);
    return parser_expected(p, quoted, err);
}

esp_status esp_jinja_new_node(jinja_parser *p, jinja_node_kind kind, jinja_node **out,
                              esp_error *err) {
    ESP_ALLOC(p->arena, *out, 1);
    (*out)->kind = kind;
    (*out)->line = p->token->line;
    return ESP_OK;
}

/* Replaces *node with a new node whose subject it is. */
static esp_status wrap(jinja_parser *p, jinja_node_kind kind, jinja_node **node, esp_error *err) {
    jinja_node *subject = *node;
    ESP_TRY(esp_jinja_new_node(p, kind, node, err));
    (*node)->subject = subject;
    return ESP_OK;
}

static esp_status new_constant(jinja_parser *p, jinja_value value, jinja_node **out,
                               esp_error *err) {
    ESP_TRY(esp_jinja_new_node(p, NODE_CONSTANT, out, err));
    (*out)->value = value;
    return ESP_OK;
}

static esp_status take_name(jinja_parser *p, esp_str *out, esp_error *err) {
    if (p->token->kind != TOKEN_NAME) return parser_expected(p, "a name", err);
    *out = p->token++->text;
    return ESP_OK;
}

/* What a name such as `true` stands for; absent for any other. */
static jinja_value named_constant(const jinja_token *token) {
    if (token_is(token, "true") || token_is(token, "True")) return jinja_bool(true);
    if (token_is(token, "false") || token_is(token, "False")) return jinja_bool(false);
    if (token_is(token, "none") || token_is(token, "None")) return jinja_none();
    return (jinja_value){JINJA_ABSENT};
}

esp_status esp_jinja_parse_name(jinja_parser *p, jinja_node **out, esp_error *err) {
    if (named_constant(p->token).kind != JINJA_ABSENT) return parser_expected(p, "a name", err);
    ESP_TRY(esp_jinja_new_node(p, NODE_NAME, out, err));
    jinja_node *node = *out;
    ESP_TRY(take_name(p, &node->name, err));
    jinja_program *program = p->program;
    for (; node->symbol < program->symbols.len; node->symbol++)
        if (esp_str_equal(program->symbols.items[node->symbol].name, node->name)) return ESP_OK;
    if (node->symbol == MAX_SYMBOLS) return jinja_over_limit(err, "1,024 different names");
    ESP_PUSH(p->arena, program->symbols,
             (jinja_symbol){node->name, esp_jinja_find_global(node->name)});
    return ESP_OK;
}

static esp_status parse_variable(jinja_parser *p, jinja_node **out, esp_error *err) {
    const jinja_token *token = p->token;
    if (p->place.in_macro &&
        (token_is(token, "varargs") || token_is(token, "kwargs") || token_is(token, "caller")))
        return jinja_unsupported(err, "'%.*s' in a macro", ESP_STR_ARG(token->text));
    ESP_TRY(esp_jinja_parse_name(p, out, err));
    if (!p->place.nested) p->program->symbols.items[(*out)->symbol].seen_at_top = true;
    return ESP_OK;
}

static bool at_string(const jinja_parser *p) {
    return p->token->kind == TOKEN_LITERAL && p->token->literal.kind == JINJA_STRING;
}

/* Strings that follow one another are one string. */
static esp_status parse_strings(jinja_parser *p, jinja_node **out, esp_error *err) {
    ESP_TRY(new_constant(p, p->token->literal, out, err));
    esp_buf b = {p->arena};
    while (at_string(p)) esp_buf_add(&b, p->token++->literal.str);
    return esp_buf_finish(&b, &(*out)->value.str, err);
}

static esp_status parse_child(jinja_parser *p, jinja_node *parent, esp_error *err) {
    jinja_node *child;
    ESP_TRY(esp_jinja_parse_expression(p, &child, err));
    ESP_PUSH(p->arena, parent->children, child);
    return ESP_OK;
}

/* A list or a mapping, after its opening bracket. */
static esp_status parse_collection(jinja_parser *p, jinja_node_kind kind, const char *close,
                                   jinja_node **out, esp_error *err) {
    ESP_TRY(esp_jinja_new_node(p, kind, out, err));
    while (!token_is(p->token, close)) {
        ESP_TRY(parse_child(p, *out, err));
        if (kind == NODE_DICT) {
            ESP_TRY(esp_jinja_expect(p, ":", err));
            ESP_TRY(parse_child(p, *out, err));
        }
        if (!parser_accept(p, ",")) break;
    }
    return esp_jinja_expect(p, close, err);
}

static esp_status parse_primary(jinja_parser *p, jinja_node **out, esp_error *err) {
    if (at_string(p)) return parse_strings(p, out, err);
    jinja_value constant =
        p->token->kind == TOKEN_LITERAL ? p->token->literal : named_constant(p->token);
    if (constant.kind != JINJA_ABSENT) {
        ESP_TRY(new_constant(p, constant, out, err));
        p->token++;
        return ESP_OK;
    }
    if (p->token->kind == TOKEN_NAME) return parse_variable(p, out, err);
    if (parser_accept(p, "[")) return parse_collection(p, NODE_LIST, "]", out, err);
    if (parser_accept(p, "{")) return parse_collection(p, NODE_DICT, "}", out, err);
    if (!parser_accept(p, "(")) return parser_expected(p, "an expression", err);
    if (token_is(p->token, ")")) return parse_collection(p, NODE_TUPLE, ")", out, err);
    ESP_TRY(esp_jinja_parse_tuple(p, true, out, err));
    return esp_jinja_expect(p, ")", err);
}

static jinja_passing parse_passing(jinja_parser *p, esp_str *keyword) {
    if (parser_accept(p, "*")) return PASS_ITEMS;
    if (parser_accept(p, "**")) return PASS_ENTRIES;
    if (p->token->kind != TOKEN_NAME || !token_is(p->token + 1, "=")) return PASS_ONE;
    *keyword = p->token->text;
    p->token += 2;
    return PASS_NAMED;
}

/* After the opening parenthesis. */
static esp_status parse_arguments(jinja_parser *p, jinja_node *call, esp_error *err) {
    bool plain = true; /* so far */
    while (!token_is(p->token, ")")) {
        esp_str keyword = {0};
        jinja_passing passing = parse_passing(p, &keyword);
        if (passing == PASS_ONE && !plain) return parser_expected(p, "a named argument", err);
        plain = passing == PASS_ONE;
        ESP_TRY(parse_child(p, call, err));
        jinja_node *argument = call->children.items[call->children.len - 1];
        argument->passing = passing;
        argument->keyword = keyword;
        if (!parser_accept(p, ",") || passing == PASS_ENTRIES) break;
    }
    return esp_jinja_expect(p, ")", err);
}

static esp_status parse_call(jinja_parser *p, jinja_node **node, esp_error *err) {
    ESP_TRY(wrap(p, NODE_CALL, node, err));
    return parse_arguments(p, *node, err);
}

/* After the opening bracket. */
static esp_status parse_subscript(jinja_parser *p, jinja_node **node, esp_error *err) {
    ESP_TRY(wrap(p, NODE_SLICE, node, err));
    jinja_node *slice = *node;
    if (!token_is(p->token, ":")) {
        ESP_TRY(parse_child(p, slice, err));
        if (token_is(p->token, ",")) return jinja_unsupported(err, "a comma in a subscript");
        if (!token_is(p->token, ":")) {
            slice->kind = NODE_ITEM;
            slice->operand = slice->children.items[0];
            return esp_jinja_expect(p, "]", err);
        }
    }
    while (slice->children.len < 3) {
        bool opened = slice->children.len > 0 && parser_accept(p, ":");
        if (opened && !token_is(p->token, ":") && !token_is(p->token, "]")) {
            ESP_TRY(parse_child(p, slice, err));
        } else {
            jinja_node *left_out;
            ESP_TRY(new_constant(p, jinja_none(), &left_out, err));
            ESP_PUSH(p->arena, slice->children, left_out);
        }
    }
    return esp_jinja_expect(p, "]", err);
}

/* After the dot. */
static esp_status parse_attribute(jinja_parser *p, jinja_node **node, esp_error *err) {
    if (p->token->kind == TOKEN_LITERAL && p->token->literal.kind == JINJA_INT) {
        ESP_TRY(wrap(p, NODE_ITEM, node, err));
        return parse_primary(p, &(*node)->operand, err);
    }
    ESP_TRY(wrap(p, NODE_ATTRIBUTE, node, err));
    return take_name(p, &(*node)->name, err);
}

static esp_status parse_postfix(jinja_parser *p, jinja_node **node, esp_error *err) {
    for (;;) {
        if (parser_accept(p, "."))
            ESP_TRY(parse_attribute(p, node, err));
        else if (parser_accept(p, "["))
            ESP_TRY(parse_subscript(p, node, err));
        else if (parser_accept(p, "("))
            ESP_TRY(parse_call(p, node, err));
        else
            return ESP_OK;
    }
}

static esp_status parse_builtin_name(jinja_parser *p, jinja_node_kind kind, jinja_node **node,
                                     esp_error *err) {
    ESP_TRY(wrap(p, kind, node, err));
    jinja_node *use = *node;
    ESP_TRY(take_name(p, &use->name, err));
    use->builtin =
        kind == NODE_TEST ? esp_jinja_find_test(use->name) : esp_jinja_find_filter(use->name);
    if (!use->builtin && !p->place.conditional && !p->unknown) p->unknown = use;
    return ESP_OK;
}

esp_status esp_jinja_parse_filter(jinja_parser *p, jinja_node **node, esp_error *err) {
    ESP_TRY(parse_builtin_name(p, NODE_FILTER, node, err));
    return parser_accept(p, "(") ? parse_arguments(p, *node, err) : ESP_OK;
}

/* A test's one argument needs no parentheses: `n is divisibleby 3`. */
static bool starts_bare_argument(const jinja_token *token) {
    if (token->kind == TOKEN_NAME)
        return !token_is(token, "else") && !token_is(token, "or") && !token_is(token, "and");
    return token->kind == TOKEN_LITERAL || token_is(token, "[") || token_is(token, "{");
}

/* After `is`. */
static esp_status parse_test(jinja_parser *p, jinja_node **node, esp_error *err) {
    bool negated = parser_accept(p, "not");
    ESP_TRY(parse_builtin_name(p, NODE_TEST, node, err));
    if (parser_accept(p, "(")) {
        ESP_TRY(parse_arguments(p, *node, err));
    } else if (token_is(p->token, "is")) {
        return parser_expected(p, "the end of the test", err);
    } else if (starts_bare_argument(p->token)) {
        jinja_node *argument;
        ESP_TRY(parse_primary(p, &argument, err));
        ESP_TRY(parse_postfix(p, &argument, err));
        ESP_PUSH(p->arena, (*node)->children, argument);
    }
    return negated ? wrap(p, NODE_NOT, node, err) : ESP_OK;
}

static esp_status parse_signed(jinja_parser *p, jinja_node **out, esp_error *err) {
    bool minus = parser_accept(p, "-");
    if (minus || parser_accept(p, "+")) {
        if (++p->depth > ESP_MAX_NESTING) return jinja_too_deep(err);
        ESP_TRY(parse_signed(p, out, err));
        p->depth--;
        return wrap(p, minus ? NODE_MINUS : NODE_PLUS, out, err);
    }
    ESP_TRY(parse_primary(p, out, err));
    return parse_postfix(p, out, err);
}

/* Filters and tests bind tighter than any binary operator. */
static esp_status parse_filtered(jinja_parser *p, jinja_node **out, esp_error *err) {
    ESP_TRY(parse_signed(p, out, err));
    for (;;) {
        if (parser_accept(p, "|"))
            ESP_TRY(esp_jinja_parse_filter(p, out, err));
        else if (parser_accept(p, "is"))
            ESP_TRY(parse_test(p, out, err));
        else if (parser_accept(p, "("))
            ESP_TRY(parse_call(p, out, err));
        else
            return ESP_OK;
    }
}

typedef enum { OR, AND, NOT, COMPARISON, SUM, CONCAT, PRODUCT, POWER, FILTERED } precedence;

static const struct {
    const char *text;
    precedence level;
    jinja_op op;
} operators[] = {
    {"or", OR, JINJA_OR},
    {"and", AND, JINJA_AND},
    {"==", COMPARISON, JINJA_EQ},
    {"!=", COMPARISON, JINJA_NE},
    {"<", COMPARISON, JINJA_LT},
    {"<=", COMPARISON, JINJA_LE},
    {">", COMPARISON, JINJA_GT},
    {">=", COMPARISON, JINJA_GE},
    {"in", COMPARISON, JINJA_IN},
    {"+", SUM, JINJA_ADD},
    {"-", SUM, JINJA_SUBTRACT},
    {"~", CONCAT, JINJA_CONCAT},
    {"*", PRODUCT, JINJA_MULTIPLY},
    {"/", PRODUCT, JINJA_DIVIDE},
    {"//", PRODUCT, JINJA_FLOOR_DIVIDE},
    {"%", PRODUCT, JINJA_MODULO},
    {"**", POWER, JINJA_POWER},
};

static bool accept_operator(jinja_parser *p, precedence level, jinja_op *out) {
    if (level == COMPARISON && token_is(p->token, "not") && token_is(p->token + 1, "in")) {
        p->token += 2;
        *out = JINJA_NOT_IN;
        return true;
    }
    for (size_t i = 0; i < ESP_COUNT(operators); i++) {
        *out = operators[i].op;
        if (operators[i].level == level && parser_accept(p, operators[i].text)) return true;
    }
    return false;
}

/* A run of operators of one level makes one flat node, so its length is not nesting. */
static esp_status parse_operators(jinja_parser *p, precedence level, jinja_node **out,
                                  esp_error *err) {
    if (level == FILTERED) return parse_filtered(p, out, err);
    if (level == NOT && parser_accept(p, "not")) {
        if (++p->depth > ESP_MAX_NESTING) return jinja_too_deep(err);
        ESP_TRY(parse_operators(p, NOT, out, err));
        p->depth--;
        return wrap(p, NODE_NOT, out, err);
    }
    ESP_TRY(parse_operators(p, level + 1, out, err));
    jinja_node *chain = NULL, *operand;
    for (jinja_op op; accept_operator(p, level, &op); *out = chain) {
        if (!chain) {
            jinja_node_kind kind = level < NOT           ? NODE_LOGIC
                                   : level == COMPARISON ? NODE_COMPARISON
                                                         : NODE_ARITHMETIC;
            ESP_TRY(esp_jinja_new_node(p, kind, &chain, err));
            ESP_PUSH(p->arena, chain->children, *out);
        }
        ESP_TRY(parse_operators(p, level + 1, &operand, err));
        operand->joined_by = op;
        ESP_PUSH(p->arena, chain->children, operand);
    }
    return ESP_OK;
}

static esp_status parse_nested(jinja_parser *p, bool inline_if, jinja_node **out, esp_error *err) {
    if (++p->depth > ESP_MAX_NESTING) return jinja_too_deep(err);
    const jinja_node *unknown = p->unknown;
    ESP_TRY(parse_operators(p, OR, out, err));
    while (inline_if && parser_accept(p, "if")) {
        ESP_TRY(wrap(p, NODE_CONDITIONAL, out, err));
        ESP_TRY(parse_operators(p, OR, &(*out)->condition, err));
        if (parser_accept(p, "else")) ESP_TRY(parse_nested(p, true, &(*out)->otherwise, err));
        p->unknown = unknown; /* all three parts turn out to be guarded */
    }
    p->depth--;
    return ESP_OK;
}

esp_status esp_jinja_parse_expression(jinja_parser *p, jinja_node **out, esp_error *err) {
    return parse_nested(p, true, out, err);
}

static bool ends_tuple(const jinja_token *token) {
    return token->kind == TOKEN_PRINT_CLOSE || token->kind == TOKEN_TAG_CLOSE ||
           token_is(token, ")");
}

esp_status esp_jinja_parse_tuple(jinja_parser *p, bool inline_if, jinja_node **out,
                                 esp_error *err) {
    jinja_node *item;
    ESP_TRY(parse_nested(p, inline_if, &item, err));
    *out = item;
    if (!token_is(p->token, ",")) return ESP_OK;
    ESP_TRY(esp_jinja_new_node(p, NODE_TUPLE, out, err));
    ESP_PUSH(p->arena, (*out)->children, item);
    while (parser_accept(p, ",") && !ends_tuple(p->token)) {
        ESP_TRY(parse_nested(p, inline_if, &item, err));
        ESP_PUSH(p->arena, (*out)->children, item);
    }
    return ESP_OK;
}
