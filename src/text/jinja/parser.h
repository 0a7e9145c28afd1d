/* What the statement parser and the expression parser share. */
#pragma once

#include "text/jinja/lexer.h"
#include "text/jinja/syntax.h"

/* Where in the template the parser is. */
typedef struct {
    bool nested;      /* in a scope below the top level */
    bool conditional; /* under an `if` of the innermost scope */
    bool in_loop, in_macro;
} jinja_place;

typedef struct {
    esp_arena *arena;
    jinja_program *program;
    const jinja_token *token; /* the next one; a failure is reported on its line */
    int depth;
    jinja_place place;
    /* The first filter or test that we lack and that no condition guards. */
    const jinja_node *unknown;
} jinja_parser;

/* Whether the token is this name or operator. */
static inline bool token_is(const jinja_token *token, const char *text) {
    return (token->kind == TOKEN_NAME || token->kind == TOKEN_OPERATOR) &&
           esp_str_equal(token->text, esp_cstr(text));
}

static inline bool parser_accept(jinja_parser *p, const char *text) {
    bool found = token_is(p->token, text);
    if (found) p->token++;
    return found;
}

/* Fails with "expected WANTED, found" the next token. */
#define parser_expected(p, wanted, err) (esp_jinja_describe_surprise(p, wanted, err), ESP_ERR_INPUT)
void esp_jinja_describe_surprise(const jinja_parser *p, const char *wanted, esp_error *err);
esp_status esp_jinja_expect(jinja_parser *p, const char *text, esp_error *err);

/* A node on the line of the next token. */
esp_status esp_jinja_new_node(jinja_parser *p, jinja_node_kind kind, jinja_node **out,
                              esp_error *err);
/* A variable's name, which this does not count as read. */
esp_status esp_jinja_parse_name(jinja_parser *p, jinja_node **out, esp_error *err);

esp_status esp_jinja_parse_expression(jinja_parser *p, jinja_node **out, esp_error *err);
/* Expressions with commas between them, which make a tuple. Where `inline_if` is false, an `if`
 * ends them. */
esp_status esp_jinja_parse_tuple(jinja_parser *p, bool inline_if, jinja_node **out, esp_error *err);
/* A filter's name and arguments, applied to *node. */
esp_status esp_jinja_parse_filter(jinja_parser *p, jinja_node **node, esp_error *err);
