/* A parsed template. */
#pragma once

#include "text/jinja/jinja.h"
#include "text/jinja/operators.h"

/* Each comment shows where the node's fields come from; brackets mark those that may be NULL. */
typedef enum {
    NODE_CONSTANT,    /* value */
    NODE_NAME,        /* name, which is number `symbol` of the program's names */
    NODE_LIST,        /* children */
    NODE_TUPLE,       /* children */
    NODE_DICT,        /* children: a key, its value, the next key... */
    NODE_ATTRIBUTE,   /* subject.name */
    NODE_ITEM,        /* subject[operand] */
    NODE_SLICE,       /* subject[children], three of them */
    NODE_CALL,        /* subject(children) */
    NODE_FILTER,      /* [subject] | name(children); with no subject it reads the block's text */
    NODE_TEST,        /* subject is name(children) */
    NODE_NOT,         /* not subject */
    NODE_MINUS,       /* -subject */
    NODE_PLUS,        /* +subject */
    NODE_LOGIC,       /* children, all joined by `and` or all by `or` */
    NODE_COMPARISON,  /* children, each `joined_by` an operator to the one before */
    NODE_ARITHMETIC,  /* the same, from left to right */
    NODE_CONDITIONAL, /* subject if condition else [otherwise] */

    NODE_TEXT,    /* value */
    NODE_PRINT,   /* {{ subject }} */
    NODE_BLOCK,   /* children, in order */
    NODE_IF,      /* children: blocks, each with its [condition] */
    NODE_FOR,     /* for target in subject if [condition]: body else: [otherwise] */
    NODE_SET,     /* set target = subject */
    NODE_CAPTURE, /* the text of body, through the filters in [subject], to [target] or output */
    NODE_SCOPE,   /* body in a scope of its own, with children (each a NODE_SET) bound in it */
    NODE_MACRO,   /* macro target(children, each a name with its default in [subject]): body */
    NODE_BREAK,
    NODE_CONTINUE,
} jinja_node_kind;

/* How an argument is written: x, *x, name=x or **x. */
typedef enum { PASS_ONE, PASS_ITEMS, PASS_NAMED, PASS_ENTRIES } jinja_passing;

struct jinja_node {
    jinja_node_kind kind;
    int line;
    jinja_op joined_by;
    jinja_passing passing;
    esp_str keyword; /* of an argument that is passed by name */
    esp_str name;
    size_t symbol;
    jinja_value value;
    const jinja_builtin *builtin; /* of a filter or test; NULL if there is none of that name */
    jinja_node *subject, *operand, *condition, *otherwise, *target, *body;
    ESP_VEC(jinja_node *) children;
};

typedef struct {
    esp_str name;
    const jinja_builtin *function; /* the global of that name, if any */
    bool seen_at_top;
    /* The top level assigns the name before it reads it. Jinja then ignores the caller's variable,
     * even in a loop or macro that runs before the assignment. */
    bool hides_variable;
} jinja_symbol;

enum { JINJA_LOOP_SYMBOL = 0 }; /* `loop` is always the first name */

struct jinja_program {
    const char *origin;
    jinja_node *body;
    ESP_VEC(jinja_symbol) symbols;
};
