#include "data/records/table.h"

#include "base/encoding.h"
#include "base/set.h"
#include "data/records/columns.h"

enum { MOST_COLUMNS = 16384, HEADER_WITHIN = 32 /* lines that are not blank */ };

/* Start with `cursor c = {text, separator}`. */
typedef struct {
    esp_str text;
    char separator;
    size_t at;    /* of the next cell, or of the row's end */
    size_t count; /* of the cells so far */
    esp_str cell; /* without its quotes, but with those inside it still doubled */
    bool is_quoted;
    enum { IN_ROW, ROW_ENDED, QUOTE_OPEN, TEXT_AFTER_QUOTE } state;
} cursor;

static bool ends_cell(const cursor *c, size_t at) {
    return at == c->text.len || c->text.ptr[at] == c->separator || c->text.ptr[at] == '\n' ||
           c->text.ptr[at] == '\r';
}

static size_t after_spaces(esp_str text, size_t at) {
    while (at < text.len && text.ptr[at] == ' ') at++;
    return at;
}

static size_t closing_quote(esp_str text, size_t at) {
    for (const char *quote; (quote = memchr(text.ptr + at, '"', text.len - at)); at += 2) {
        at = (size_t)(quote - text.ptr);
        if (at + 1 == text.len || quote[1] != '"') return at;
    }
    return ESP_NOT_FOUND;
}

static bool next_cell(cursor *c) {
    if (c->state != IN_ROW) return false;
    size_t end = after_spaces(c->text, c->at);
    c->count++;
    if ((c->is_quoted = end < c->text.len && c->text.ptr[end] == '"')) {
        const size_t close = closing_quote(c->text, end + 1);
        if (close == ESP_NOT_FOUND) return c->state = QUOTE_OPEN, false;
        c->cell = esp_str_slice(c->text, end + 1, close);
        end = after_spaces(c->text, close + 1);
        if (!ends_cell(c, end)) return c->state = TEXT_AFTER_QUOTE, false;
    } else {
        while (!ends_cell(c, end)) end++;
        c->cell = esp_str_slice(c->text, c->at, end);
    }
    const bool goes_on = end < c->text.len && c->text.ptr[end] != '\n' && c->text.ptr[end] != '\r';
    c->state = goes_on ? IN_ROW : ROW_ENDED;
    c->at = end + goes_on;
    return true;
}

static esp_status check_quotes(const cursor *c, esp_error *err) {
    if (c->state == ROW_ENDED) return ESP_OK;
    return esp_fail(err, ESP_ERR_INPUT,
                    "cell %zu starts with a quote%s; put the whole cell in quotes, and double "
                    "those inside it",
                    c->count,
                    c->state == QUOTE_OPEN ? " that is never closed"
                                           : ", and goes on after the next one");
}

/* Names that were copied from a web page have no-break spaces. */
static esp_str trim_name(esp_str name) {
    const esp_str space = ESP_STR("\u00A0");
    for (name = esp_str_trim(name); esp_str_starts(name, space) || esp_str_ends(name, space);)
        name = esp_str_trim(esp_str_ends(name, space) ? esp_str_slice(name, 0, name.len - space.len)
                                                      : esp_str_from(name, space.len));
    return name;
}

/* A line, as a header. */
typedef struct {
    size_t at;
    char separator;
    size_t cells, filled, known;
    bool starts_blank;
    size_t last_line; /* a place on it, since a quoted cell may span several */
} candidate;

/* Takes the separator that shows the most names that we know, or else the most cells. */
static candidate weigh(esp_str text, size_t at, const char *separators) {
    candidate best = {at};
    for (const char *s = separators; *s; s++) {
        candidate own = {at, *s};
        cursor c = {text, *s, at};
        for (; next_cell(&c); own.cells++) {
            own.starts_blank |= !own.cells && !trim_name(c.cell).len;
            own.filled += trim_name(c.cell).len > 0;
            own.known += esp_column_is_main(trim_name(c.cell));
        }
        own.last_line = c.state == ROW_ENDED ? c.at : at;
        if (s == separators || own.known > best.known ||
            (own.known == best.known && own.cells > best.cells))
            best = own;
    }
    return best;
}

static size_t next_line(esp_str text, size_t at) {
    at += esp_line_end(esp_str_from(text, at));
    return at + (at < text.len) + esp_str_starts(esp_str_from(text, at), ESP_STR("\r\n"));
}

static bool is_empty(candidate line) { return line.cells && !line.filled; }

/* pandas gives its index no name. */
static bool is_full(candidate line) {
    return line.filled == line.cells ||
           (line.starts_blank && line.filled > 1 && line.filled + 1 == line.cells);
}

/* The header is the first line with a name that we know, unless it could be a title and the next
 * has more of them. One such name below full rows of the same width is only a value. Failing that,
 * it is the first line, or the one after a lone cell and an empty row. */
static candidate find_header(esp_str text, size_t at, const char *separators, size_t *first) {
    candidate named = {at, *separators}, plain = named;
    bool has_gap = false, is_uniform = true;
    for (size_t seen = 0; at < text.len && seen < HEADER_WITHIN;) {
        const candidate line = weigh(text, at, separators);
        at = next_line(text, line.last_line);
        has_gap |= seen && is_empty(line);
        if (is_empty(line)) continue;
        if (!seen) *first = line.at;
        if (!seen || (seen == 1 && has_gap && plain.filled == 1 && line.filled > 1)) plain = line;
        const bool was_title = named.cells == 1 && line.cells > 1 && line.known == named.known &&
                               weigh(text, at, separators).cells == line.cells;
        const bool is_row = named.cells > 1 && is_full(named) && line.cells == named.cells;
        const bool is_sure = named.known > (size_t)(is_uniform && named.at != plain.at);
        if (named.known && (line.known <= named.known || (is_row && is_sure)) && !was_title) break;
        is_uniform &= !has_gap && is_full(plain) && line.cells == plain.cells;
        if (line.known) named = line;
        seen++;
    }
    return named.known > (size_t)(is_uniform && plain.cells > 1) ? named : plain;
}

static esp_status add_name(esp_arena *arena, esp_table *t, esp_set *seen, esp_str cell,
                           esp_error *err) {
    if (esp_utf8_valid_prefix(cell) < cell.len) ESP_TRY(esp_from_western(arena, &cell, err));
    const esp_str name = esp_cstr(esp_column_name(arena, trim_name(cell)));
    ESP_NEED(name.ptr);
    if (t->names.len == MOST_COLUMNS)
        return esp_fail(err, ESP_ERR_INPUT, "over the limit of %d columns", MOST_COLUMNS);
    if (name.len && esp_set_find(seen, name) >= 0)
        return esp_fail(err, ESP_ERR_INPUT, "two columns are named \"%.*s\"; rename one",
                        ESP_STR_BRIEF(name));
    ESP_PUSH(arena, t->names, name);
    return esp_set_add(seen, arena, name, &(int32_t){0}, err);
}

static esp_status read_names(esp_arena *arena, esp_str head, bool is_all, size_t at, esp_table *t,
                             esp_error *err) {
    cursor c = {head, t->separator, at};
    esp_set seen = {0};
    t->is_padded = t->separator != '\n';
    while (next_cell(&c)) {
        ESP_TRY(add_name(arena, t, &seen, c.cell, err));
        if (c.state == IN_ROW && c.at < head.len && !ends_cell(&c, c.at))
            t->is_padded &= head.ptr[c.at] == ' ';
    }
    if (c.at == head.len && !is_all)
        return esp_fail(err, ESP_ERR_INPUT,
                        "this is no JSON, and is over the limit of 2 MiB for a table's header");
    ESP_TRY(check_quotes(&c, err));
    while (t->names.len && !t->names.items[t->names.len - 1].len) t->names.len--;
    t->is_padded &= t->names.len > 1;
    t->end = c.at;
    return ESP_OK;
}

esp_status esp_table_open(esp_arena *arena, esp_str head, bool is_all, esp_table *out,
                          esp_error *err) {
    char separators[] = "\t;,";
    size_t at = esp_str_starts(head, ESP_STR("\"")), first = 0;
    if (head.len > at + 4 && esp_caseless_starts(esp_str_from(head, at), ESP_STR("sep=")) &&
        head.ptr[at + 4] > '\0') {
        memcpy(separators, (char[]){head.ptr[at + 4], '\0'}, 2);
        at = next_line(head, 0);
    } else {
        at = 0;
    }
    const candidate header = find_header(head, at, separators, &first);
    *out = (esp_table){header.separator, .has_title = first < header.at && header.filled,
                       .line = 1 + esp_line_ends(esp_str_slice(head, 0, header.at))};
    if (header.cells == 1) out->separator = '\n';
    return read_names(arena, head, is_all, header.at, out, err);
}

static bool is_totals(esp_str cell) {
    static const char *const words[] = {"total", "totals", "total:", "grand total", "sum"};
    for (size_t i = 0; i < ESP_COUNT(words); i++)
        if (esp_caseless_equal(cell, esp_cstr(words[i]))) return true;
    return false;
}

typedef enum { NO_HEADER, SAME_HEADER, OTHER_ORDER } likeness;

/* Where files were joined, a row may be the header again. */
static likeness liken_to_header(const esp_table *t, esp_str row) {
    enum { FARTHEST_MOVE = 64 };
    const size_t count = t->names.len, tries = ESP_MIN(count, FARTHEST_MOVE);
    likeness found = count > 1 ? SAME_HEADER : NO_HEADER;
    cursor c = {row, t->separator};
    if (esp_str_starts(row, ESP_STR("\uFEFF"))) c.at = 3;
    while (found && c.count < count && next_cell(&c)) {
        size_t move = 0;
        while (move < tries && !esp_column_is_named(trim_name(c.cell),
                                                    t->names.items[(c.count - 1 + move) % count]))
            move++;
        if (move) found = move < tries ? OTHER_ORDER : NO_HEADER;
    }
    return c.count == count ? found : NO_HEADER;
}

esp_status esp_cut_row(void *table, esp_cut *cut, esp_error *err) {
    esp_table *t = table;
    cursor c = {cut->text, t->separator};
    esp_str first = {0};
    size_t last = 0; /* the number of the last cell that is filled */
    while (cut->len < cut->text.len &&
           (cut->text.ptr[cut->len] == '\n' || cut->text.ptr[cut->len] == '\r'))
        cut->len++;
    if (cut->len) return ESP_OK;
    t->may_hide_row = false;
    while (next_cell(&c)) {
        t->may_hide_row |= c.is_quoted && t->separator == '\t' &&
                           memchr(c.cell.ptr, '\t', c.cell.len) && esp_line_ends(c.cell);
        if (!c.cell.len || !esp_str_trim(c.cell).len) continue;
        if (!last) first = esp_str_trim(c.cell);
        last = c.count;
    }
    if (!cut->is_last && (c.state == QUOTE_OPEN || c.at == cut->text.len)) return ESP_OK;
    ESP_TRY(check_quotes(&c, err));
    const likeness like = liken_to_header(t, esp_str_slice(cut->text, 0, cut->len = c.at));
    if (!last || like == SAME_HEADER) return ESP_OK;
    if (like == OTHER_ORDER)
        return esp_fail(err, ESP_ERR_INPUT,
                        "this is the header of line %zu with its columns in another order; put the "
                        "rows below it in the first one's order",
                        t->line);
    cut->is_record = true;
    t->ends_in_totals = t->names.len > 1 && is_totals(first);
    if (last <= t->names.len && c.count >= t->names.len) return ESP_OK;
    const size_t count = last > t->names.len ? last : c.count;
    return esp_fail(err, ESP_ERR_INPUT,
                    "the row has %zu cell%s, but the header on line %zu has %zu; put quotes around "
                    "a cell that holds a separator or a line break, and leave no cell out",
                    count, count == 1 ? "" : "s", t->line, t->names.len);
}

static esp_status unquote(esp_arena *arena, esp_str *cell, esp_error *err) {
    char *plain;
    size_t len = 0;
    ESP_ALLOC(arena, plain, cell->len);
    for (size_t at = 0; at < cell->len; at += 1 + (cell->ptr[at] == '"'))
        plain[len++] = cell->ptr[at];
    *cell = (esp_str){plain, len};
    return esp_unify_lines(arena, cell, err);
}

esp_status esp_table_record(const esp_table *t, esp_arena *arena, esp_str row, json_object **out,
                            esp_error *err) {
    ESP_TRY(esp_json_parse(arena, ESP_STR("{}"), out, err));
    for (cursor c = {row, t->separator}; c.count < t->names.len && next_cell(&c);) {
        const esp_str name = t->names.items[c.count - 1];
        if (!name.len || !esp_str_trim(c.cell).len) continue;
        if (c.is_quoted)
            ESP_TRY(unquote(arena, &c.cell, err));
        else if (t->is_padded && c.count > 1 && *c.cell.ptr == ' ')
            c.cell = esp_str_from(c.cell, 1);
        ESP_TRY_AT(esp_column_add(arena, *out, name.ptr, c.cell, err), err, "column \"%.*s\"",
                   ESP_STR_BRIEF(name));
    }
    return ESP_OK;
}
