#include "env/pddl/text.h"

#include <stdlib.h>

#define SLOT ESP_STR("{}")
enum { LONGEST_FORMAT = 1000 };

/* The names that an atom's numbers stand for. */
typedef struct {
    const pddl_symbols *heads, *objects, *parameters;
    const esp_str *formats; /* optional */
} lexicon;

static void write_atom(esp_buf *out, lexicon names, const pddl_atom *atom) {
    esp_str format = names.formats ? names.formats[atom->name] : (esp_str){0};
    const bool plain = !format.ptr;
    if (plain) esp_buf_add(out, names.heads->names.keys.items[atom->name]);
    for (int i = 0; i < names.heads->values.items[atom->name]; i++) {
        if (plain) {
            esp_buf_char(out, ' ');
        } else {
            const size_t at = esp_str_find(format, SLOT, 0);
            if (at == ESP_NOT_FOUND) break;
            esp_buf_add(out, esp_str_slice(format, 0, at));
            format = esp_str_from(format, at + SLOT.len);
        }
        const pddl_symbols *from =
            atom->args[i] < PDDL_PARAMETER ? names.objects : names.parameters;
        if (from) esp_buf_add(out, from->names.keys.items[atom->args[i] % PDDL_PARAMETER]);
    }
    esp_buf_add(out, format);
}

static void write_fact(esp_buf *out, const pddl_view *view, int32_t claim) {
    const pddl_problem *problem = view->world->problem;
    if (claim & 1) esp_buf_text(out, "not: ");
    write_atom(
        out, (lexicon){&problem->domain->predicates, &problem->objects, NULL, view->wording->facts},
        pddl_fact(view->world, (size_t)claim / 2));
}

static void write_move(esp_buf *out, const pddl_view *view, const pddl_move *move) {
    const pddl_problem *problem = view->world->problem;
    write_atom(
        out, (lexicon){&problem->domain->actions, &problem->objects, NULL, view->wording->actions},
        &move->call);
}

/* Moves the buffer's text to the list. */
static esp_status keep(esp_buf *line, bool trim, esp_names *lines, esp_error *err) {
    const esp_str text = {line->ptr, line->len};
    const char *copy = esp_strdup(line->arena, trim ? esp_str_trim(text) : text);
    ESP_NEED(copy && !line->failed);
    ESP_PUSH(line->arena, *lines, copy);
    line->len = 0;
    return ESP_OK;
}

static int by_bytes(const void *a, const void *b) {
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static esp_names *sorted(esp_names *lines) {
    if (lines->len) qsort(lines->items, lines->len, sizeof *lines->items, by_bytes);
    return lines;
}

static void join(esp_buf *out, const esp_names *lines, const char *separator) {
    for (size_t i = 0; i < lines->len; i++) {
        if (i) esp_buf_text(out, separator);
        esp_buf_text(out, lines->items[i]);
    }
}

esp_status esp_pddl_write_facts(const pddl_view *view, const uint64_t *before, esp_buf *out,
                                esp_error *err) {
    esp_names lines = {0};
    esp_buf line = {out->arena};
    for (int32_t claim = 0; (size_t)claim < 2 * view->world->facts.keys.len; claim += 2) {
        if (!pddl_holds(view->state, claim) || (before && pddl_holds(before, claim))) continue;
        write_fact(&line, view, claim);
        for (size_t i = 0; i < line.len; i++) line.ptr[i] = esp_lower(line.ptr[i]);
        if (line.len && *line.ptr >= 'a' && *line.ptr <= 'z') *line.ptr -= 'a' - 'A';
        ESP_TRY(keep(&line, false, &lines, err));
    }
    join(out, sorted(&lines), " ");
    return ESP_OK;
}

esp_status esp_pddl_write_goal(const pddl_view *view, esp_buf *out, esp_error *err) {
    esp_names lines = {0};
    esp_buf line = {out->arena};
    for (size_t i = 0; i < view->world->goal.len; i++) {
        write_fact(&line, view, view->world->goal.items[i]);
        ESP_TRY(keep(&line, false, &lines, err));
    }
    esp_buf_text(out, "The goal is to satisfy the following conditions: ");
    join(out, sorted(&lines), ", ");
    return ESP_OK;
}

/* AgentBoard shows moves that it would refuse for changing nothing. */
static bool is_shown(const pddl_view *view, const pddl_move *move) {
    return view->wording->faithful ? pddl_all_hold(view->state, move->needs)
                                   : pddl_can_make(view->state, move);
}

static esp_status list(const pddl_view *view, bool as_shown, esp_arena *arena, esp_names *out,
                       esp_error *err) {
    esp_buf line = {arena};
    *out = (esp_names){0};
    for (size_t i = 0; i < view->world->moves.len; i++) {
        const pddl_move *move = &view->world->moves.items[i];
        if (as_shown ? !is_shown(view, move) : !pddl_can_make(view->state, move)) continue;
        write_move(&line, view, move);
        ESP_TRY(keep(&line, !as_shown, out, err));
    }
    sorted(out);
    ESP_PUSH(arena, *out, PDDL_CHECK_COMMAND);
    if (view->wording->shows_changes) ESP_PUSH(arena, *out, PDDL_LOOK_COMMAND);
    return ESP_OK;
}

esp_status esp_pddl_write_valid(const pddl_view *view, esp_buf *out, esp_error *err) {
    esp_names lines;
    ESP_TRY(list(view, true, out->arena, &lines, err));
    esp_buf_text(out, "Valid actions are: ");
    join(out, &lines, ", ");
    return ESP_OK;
}

esp_status esp_pddl_commands(const pddl_view *view, esp_arena *arena, esp_names *out,
                             esp_error *err) {
    return list(view, false, arena, out, err);
}

esp_status esp_pddl_command(const pddl_view *view, int32_t move, esp_arena *arena, esp_str *out,
                            esp_error *err) {
    esp_buf text = {arena};
    write_move(&text, view, &view->world->moves.items[move]);
    ESP_TRY(esp_buf_finish(&text, out, err));
    *out = esp_str_trim(*out);
    return ESP_OK;
}

static bool is_in_word(char c) {
    return (c >= 'a' && c <= 'z') || esp_is_digit(c) || c == '-' || c == '_' || (c & 0x80);
}

/* Takes the next word of lower-case text; it is empty at the end. */
static esp_str next_word(esp_str *rest) {
    size_t begin = 0, end;
    while (begin < rest->len && !is_in_word(rest->ptr[begin])) begin++;
    for (end = begin; end < rest->len && is_in_word(rest->ptr[end]);) end++;
    const esp_str word = esp_str_slice(*rest, begin, end);
    *rest = esp_str_from(*rest, end);
    return word;
}

/* Lower-cases the buffer, and gives its text without blanks around it or a final full stop. */
static esp_str normal(esp_buf *text) {
    for (size_t i = 0; i < text->len; i++) text->ptr[i] = esp_lower(text->ptr[i]);
    esp_str out = esp_str_trim((esp_str){text->ptr, text->len});
    out.len -= esp_str_ends(out, ESP_STR("."));
    return out;
}

/* The first word that is a verb, with the first words that are objects, wherever they stand. */
static int32_t read_loosely(const pddl_view *view, esp_str text, const bool *verbs) {
    const pddl_problem *problem = view->world->problem;
    const pddl_symbols *actions = &problem->domain->actions;
    int32_t verb = -1;
    esp_str verb_word = {0};
    for (esp_str rest = text; rest.len && (verb < 0 || !verbs[verb]);)
        verb = esp_set_find(&actions->names, verb_word = next_word(&rest));
    if (verb < 0 || !verbs[verb]) return PDDL_UNKNOWN;

    pddl_atom call = {(uint16_t)verb};
    for (int found = 0; found < actions->values.items[verb];) {
        if (!text.len) return PDDL_UNKNOWN;
        const esp_str word = next_word(&text);
        const int32_t object = esp_set_find(&problem->objects.names, word);
        if (object >= 0 && word.ptr != verb_word.ptr) call.args[found++] = (uint16_t)object;
    }
    for (size_t i = 0; i < view->world->moves.len; i++) {
        const pddl_move *move = &view->world->moves.items[i];
        if (!memcmp(&move->call, &call, sizeof call) && pddl_can_make(view->state, move))
            return (int32_t)i;
    }
    return PDDL_FORBIDDEN;
}

static int32_t read_request(esp_str text) {
    if (esp_str_find(text, ESP_STR("check"), 0) != ESP_NOT_FOUND) return PDDL_CHECK;
    return esp_str_find(text, ESP_STR(PDDL_LOOK_COMMAND), 0) != ESP_NOT_FOUND ? PDDL_LOOK
                                                                              : PDDL_UNKNOWN;
}

esp_status esp_pddl_read(esp_arena *scratch, const pddl_view *view, esp_str command, int32_t *out,
                         esp_error *err) {
    const bool faithful = view->wording->faithful;
    const size_t action_count = view->world->problem->domain->schemas.len;
    esp_buf copy = {scratch}, line = {scratch};
    esp_buf_add(&copy, command);
    ESP_NEED(!copy.failed);
    const esp_str text = normal(&copy);
    *out = read_request(text);
    if (*out != PDDL_UNKNOWN && (faithful || esp_str_equal(text, ESP_STR(PDDL_CHECK_COMMAND))))
        return ESP_OK;

    bool *verbs;
    ESP_ALLOC(scratch, verbs, action_count);
    memset(verbs, !faithful, action_count);
    for (size_t i = 0; i < view->world->moves.len; i++) {
        const pddl_move *move = &view->world->moves.items[i];
        if (!is_shown(view, move)) continue;
        verbs[move->call.name] = true;
        if (!pddl_can_make(view->state, move)) continue;
        line.len = 0;
        write_move(&line, view, move);
        ESP_NEED(!line.failed);
        if (!esp_str_equal(normal(&line), text)) continue;
        *out = (int32_t)i;
        return ESP_OK;
    }
    if (esp_str_equal(text, ESP_STR(PDDL_LOOK_COMMAND))) return ESP_OK;
    const int32_t loose = read_loosely(view, text, verbs);
    if (loose != PDDL_UNKNOWN) *out = loose;
    return ESP_OK;
}

static esp_status read_formats(esp_arena *arena, const json_object *table,
                               const pddl_symbols *symbols, bool may_drop, esp_str **out,
                               esp_error *err) {
    ESP_ALLOC(arena, *out, symbols->values.len);
    for (size_t i = 0; i < symbols->values.len; i++) {
        const char *name = symbols->names.keys.items[i].ptr;
        esp_str format = {0};
        ESP_TRY(esp_json_text(table, name, &format, err));
        if (!format.ptr) continue;
        if (!esp_str_trim(format).len || format.len > LONGEST_FORMAT ||
            strlen(format.ptr) != format.len)
            return esp_fail(err, ESP_ERR_INPUT,
                            "the format of \"%.120s\" must be 1 to %d bytes of text; rewrite it",
                            name, LONGEST_FORMAT);
        int slots = 0;
        for (size_t at = 0; (at = esp_str_find(format, SLOT, at)) != ESP_NOT_FOUND; at++) slots++;
        if (slots > symbols->values.items[i])
            return esp_fail(err, ESP_ERR_INPUT,
                            "the format of \"%.120s\" has %d of {} for %d arguments; remove some",
                            name, slots, symbols->values.items[i]);
        if (may_drop || slots == symbols->values.items[i]) (*out)[i] = format;
    }
    return ESP_OK;
}

static void write_literals(esp_buf *out, const char *title, lexicon names,
                           const pddl_literals *literals) {
    for (size_t i = 0; i < literals->len; i++) {
        esp_buf_text(out, i ? ", " : title);
        if (literals->items[i].negated) esp_buf_text(out, "not ");
        write_atom(out, names, &literals->items[i].atom);
    }
}

/* The rules are stated plainly, since a wording may leave arguments out. */
static esp_status write_instructions(esp_arena *arena, const pddl_domain *domain, esp_str *out,
                                     esp_error *err) {
    esp_buf text = {arena};
    esp_buf_text(&text, "Reach the goal, one action at a time. Write an action's name and then "
                        "its objects, in order. The actions are:\n");
    for (size_t i = 0; i < domain->schemas.len; i++) {
        const pddl_schema *schema = &domain->schemas.items[i];
        const pddl_symbols *parameters = &schema->parameters;
        esp_buf_add(&text, domain->actions.names.keys.items[i]);
        for (size_t k = 0; k < parameters->values.len; k++) {
            const int32_t type = parameters->values.items[k];
            esp_buf_printf(&text, " %s", parameters->names.keys.items[k].ptr);
            if (type != PDDL_ANY)
                esp_buf_printf(&text, " (%s)", domain->types.names.keys.items[type].ptr);
        }
        const lexicon names = {&domain->predicates, &domain->constants, parameters};
        write_literals(&text, ". Needs: ", names, &schema->needs);
        write_literals(&text, ". Gives: ", names, &schema->effects);
        esp_buf_text(&text, ".\n");
    }
    esp_buf_text(&text, "\"" PDDL_CHECK_COMMAND "\" lists what you can do now, and "
                        "\"" PDDL_LOOK_COMMAND "\" all that is true. Each takes a turn.");
    return esp_buf_finish(&text, out, err);
}

esp_status esp_pddl_wording(esp_arena *arena, const pddl_domain *domain, const json_object *table,
                            bool corrected, pddl_wording *out, esp_error *err) {
    const pddl_family *family = esp_pddl_family(domain);
    *out = (pddl_wording){.shows_changes = family && family->shows_changes,
                          .faithful = family && !corrected};
    const bool mend = family && corrected;
    ESP_TRY(read_formats(arena, table, &domain->predicates, !mend, &out->facts, err));
    ESP_TRY(read_formats(arena, table, &domain->actions, false, &out->actions, err));
    if (mend && family->misworded)
        out->facts[esp_set_find(&domain->predicates.names, esp_cstr(family->misworded))] =
            (esp_str){0};
    return write_instructions(arena, domain, &out->instructions, err);
}
