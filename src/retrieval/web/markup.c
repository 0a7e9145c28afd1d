#include "retrieval/web/markup.h"

#include "retrieval/web/entities.h"

#include <libxml/HTMLparser.h>
#include <stdlib.h>

/* libxml2 searches all open elements at each end tag, so a name may nest only so deep. */
enum { MAX_OPEN = 64, MAX_NAME = 40 };

/* libxml2 lets no end tag close an unclosed <div>, which would keep a <nav> open for good. */
#define DIV "division"

typedef struct {
    const char *name;
    esp_tag_kind kind;
} tag;

/* Sorted by name. */
static const tag tags[] = {
    {"address", ESP_TAG_BLOCK},    {"article", ESP_TAG_BLOCK},    {"aside", ESP_TAG_BLOCK},
    {"blockquote", ESP_TAG_BLOCK}, {"br", ESP_TAG_LINE},          {"button", ESP_TAG_CELL},
    {"caption", ESP_TAG_BLOCK},    {"center", ESP_TAG_BLOCK},     {"dd", ESP_TAG_BLOCK},
    {"details", ESP_TAG_BLOCK},    {"dialog", ESP_TAG_BLOCK},     {"div", ESP_TAG_BLOCK},
    {DIV, ESP_TAG_BLOCK},          {"dl", ESP_TAG_BLOCK},         {"dt", ESP_TAG_BLOCK},
    {"fieldset", ESP_TAG_BLOCK},   {"figcaption", ESP_TAG_BLOCK}, {"figure", ESP_TAG_BLOCK},
    {"footer", ESP_TAG_ASIDE},     {"form", ESP_TAG_FORM},        {"h1", ESP_TAG_BLOCK},
    {"h2", ESP_TAG_BLOCK},         {"h3", ESP_TAG_BLOCK},         {"h4", ESP_TAG_BLOCK},
    {"h5", ESP_TAG_BLOCK},         {"h6", ESP_TAG_BLOCK},         {"header", ESP_TAG_ASIDE},
    {"hgroup", ESP_TAG_BLOCK},     {"hr", ESP_TAG_BLOCK},         {"iframe", ESP_TAG_CODE},
    {"legend", ESP_TAG_BLOCK},     {"li", ESP_TAG_BLOCK},         {"main", ESP_TAG_BLOCK},
    {"menu", ESP_TAG_BLOCK},       {"nav", ESP_TAG_ASIDE},        {"noembed", ESP_TAG_CODE},
    {"noframes", ESP_TAG_CODE},    {"noscript", ESP_TAG_CODE},    {"ol", ESP_TAG_BLOCK},
    {"option", ESP_TAG_CELL},      {"p", ESP_TAG_BLOCK},          {"pre", ESP_TAG_PRE},
    {"script", ESP_TAG_CODE},      {"section", ESP_TAG_BLOCK},    {"style", ESP_TAG_CODE},
    {"summary", ESP_TAG_BLOCK},    {"svg", ESP_TAG_ASIDE},        {"table", ESP_TAG_BLOCK},
    {"td", ESP_TAG_CELL},          {"template", ESP_TAG_ASIDE},   {"textarea", ESP_TAG_CODE},
    {"th", ESP_TAG_CELL},          {"title", ESP_TAG_TITLE},      {"tr", ESP_TAG_LINE},
    {"ul", ESP_TAG_BLOCK},
};

typedef struct {
    esp_str page;
    size_t at;
    size_t open[ESP_COUNT(tags)];
    esp_buf out;
} rewriter;

static int compare_tag(const void *name, const void *item) {
    return strcmp(name, ((const tag *)item)->name);
}

static const tag *find_tag(const char *name) {
    return bsearch(name, tags, ESP_COUNT(tags), sizeof *tags, compare_tag);
}

esp_tag_kind esp_tag_kind_of(const char *name) {
    const tag *known = find_tag(name);
    return known ? known->kind : ESP_TAG_INLINE;
}

/* The byte `ahead` of the present one; 0 past the end. */
static unsigned char peek(const rewriter *r, size_t ahead) {
    return r->at + ahead < r->page.len ? (unsigned char)r->page.ptr[r->at + ahead] : 0;
}

static bool is_at(const rewriter *r, const char *text) {
    return esp_str_starts(esp_str_from(r->page, r->at), esp_cstr(text));
}

static void skip_past(rewriter *r, esp_str text) {
    const size_t found = esp_str_find(r->page, text, r->at);
    r->at = found == ESP_NOT_FOUND ? r->page.len : found + text.len;
}

static bool ends_name(unsigned char c) { return !c || c == '>' || c == '/' || esp_is_space(c); }

static bool is_at_end_tag(const rewriter *r, const char *name) {
    return is_at(r, "</") &&
           esp_caseless_starts(esp_str_from(r->page, r->at + 2), esp_cstr(name)) &&
           ends_name(peek(r, 2 + strlen(name)));
}

static bool take_numbered_reference(rewriter *r) {
    const bool is_hex = esp_lower(peek(r, 2)) == 'x';
    const size_t first = is_hex ? 3 : 2;
    size_t len = first;
    unsigned code = 0;
    for (int c; c = peek(r, len), is_hex ? esp_is_hex(c) : esp_is_digit(c); len++)
        if (code <= 0x10FFFF)
            code =
                code * (is_hex ? 16 : 10) + (esp_is_digit(c) ? c - '0' : esp_lower(c) - 'a' + 10);
    if (len == first) return false;
    if (!code || code > 0x10FFFF || (code >= 0xD800 && code < 0xE000)) code = 0xFFFD;
    esp_buf_printf(&r->out, "&#%u;", code < ' ' && code != '\n' ? ' ' : code);
    r->at += len + (peek(r, len) == ';');
    return true;
}

/* Those of Latin-1, which have 2 to 6 letters. */
static bool needs_no_semicolon(const char *name) {
    static const char *const capitals[] = {"AMP", "COPY", "GT", "LT", "QUOT", "REG"};
    for (size_t i = 0; i < ESP_COUNT(capitals); i++)
        if (!strcmp(name, capitals[i])) return true;
    const htmlEntityDesc *entity = htmlEntityLookup((const xmlChar *)name);
    return entity && entity->value <= 0xFF;
}

static bool put_named(rewriter *r, const char *name) {
    if (esp_entity_add(&r->out, name)) return true;
    if (!htmlEntityLookup((const xmlChar *)name)) return false;
    esp_buf_printf(&r->out, "&%s;", name);
    return true;
}

static bool take_named_reference(rewriter *r) {
    char name[MAX_NAME] = {0};
    size_t len = 0;
    for (; len + 1 < sizeof name && esp_is_alnum(peek(r, 1 + len)); len++)
        name[len] = (char)peek(r, 1 + len);
    if (peek(r, 1 + len) == ';' && put_named(r, name)) {
        r->at += len + 2;
        return true;
    }
    for (len = ESP_MIN(len, 6); len >= 2; len--) {
        name[len] = '\0';
        if (!needs_no_semicolon(name) || !put_named(r, name)) continue;
        r->at += len + 1;
        return true;
    }
    return false;
}

static void take_character(rewriter *r) {
    const unsigned char c = peek(r, 0);
    if (c == '&' && (peek(r, 1) == '#' ? take_numbered_reference(r) : take_named_reference(r)))
        return;
    r->at++;
    if (c == '&' || c == '<')
        esp_buf_text(&r->out, c == '&' ? "&amp;" : "&lt;");
    else if (c)
        esp_buf_char(&r->out, (char)(c < ' ' && c != '\n' ? ' ' : c));
}

/* Goes past the end of a tag, and says whether that was "/>". */
static bool skip_attributes(rewriter *r) {
    for (char last = 0; r->at < r->page.len;) {
        const char c = r->page.ptr[r->at++];
        if (c == '>') return last == '/';
        if (last == '=' && (c == '"' || c == '\'')) skip_past(r, (esp_str){&c, 1});
        if (!esp_is_space(c)) last = c;
    }
    return false;
}

static void put_tag(rewriter *r, const tag *t, bool is_end, bool is_empty) {
    if (!strcmp(t->name, "div")) t = find_tag(DIV);
    size_t *open = &r->open[t - tags];
    const bool is_hidden = t->kind == ESP_TAG_ASIDE || t->kind == ESP_TAG_FORM;
    const bool is_void = is_empty || !strcmp(t->name, "br") || !strcmp(t->name, "hr");
    if (!is_void && !is_end) ++*open;
    if (!is_void && *open && *open <= MAX_OPEN)
        esp_buf_printf(&r->out, is_end ? "</%s>" : "<%s>", t->name);
    else if (!is_hidden)
        esp_buf_text(&r->out, t->kind == ESP_TAG_CELL   ? " "
                              : t->kind == ESP_TAG_LINE ? "<br>"
                                                        : "<section/>");
    if (!is_void && is_end && *open) --*open;
}

static void take_tag(rewriter *r) {
    const bool is_end = peek(r, 1) == '/';
    char name[MAX_NAME] = {0};
    r->at += 1 + is_end;
    for (size_t len = 0; !ends_name(peek(r, 0)); r->at++)
        if (len + 1 < sizeof name) name[len++] = esp_lower(peek(r, 0));
    const bool is_empty = skip_attributes(r);
    const tag *known = find_tag(name);
    if (!known) return;
    if (known->kind != ESP_TAG_CODE) put_tag(r, known, is_end, is_empty);
    if (is_end || is_empty) return;
    if (known->kind == ESP_TAG_CODE)
        while (r->at < r->page.len && !is_at_end_tag(r, name)) r->at++;
    if (known->kind == ESP_TAG_TITLE)
        while (r->at < r->page.len && !is_at_end_tag(r, name) && !is_at_end_tag(r, "head"))
            take_character(r);
    if (known->kind == ESP_TAG_TITLE) put_tag(r, known, true, false);
}

static void skip_comment(rewriter *r) {
    r->at += strlen("<!"); /* its own dashes may end it: <!--> */
    while (r->at < r->page.len && !is_at(r, "-->") && !is_at(r, "--!>")) r->at++;
    skip_past(r, ESP_STR(">"));
}

esp_status esp_markup_simplify(esp_arena *arena, esp_str page, esp_str *out, esp_error *err) {
    rewriter r = {page, .out = {arena}};
    esp_buf_text(&r.out, "<html><body>");
    while (r.at < page.len) {
        const unsigned char next = peek(&r, 0) == '<' ? peek(&r, 1) : 0;
        if (esp_is_letter(next) || (next == '/' && esp_is_letter(peek(&r, 2))))
            take_tag(&r);
        else if (next == '!' && is_at(&r, "<!--"))
            skip_comment(&r);
        else if (next == '!' || next == '?' || next == '/')
            skip_past(&r, ESP_STR(">"));
        else
            take_character(&r);
    }
    return esp_buf_finish(&r.out, out, err);
}
