/* Every supported pre-tokenizer is made of two kinds of step: one that rewrites spaces, and one
 * that splits at a pattern. Each piece passes through all the steps before the next is cut. */
#include "text/tokenizer/splitter.h"

#include "text/tokenizer/chars.h"

#define BYTE_LEVEL_WORDS                                                                           \
    "'(?:[stmd]|re|ve|ll)| ?(?:\\p{L}+|\\p{N}+|[^\\s\\p{L}\\p{N}]+)|\\s+(?!\\S)|\\s+"

typedef enum { REMOVED, ISOLATED, WITH_PREVIOUS, WITH_NEXT, CONTIGUOUS } split_behavior;
static const char *const behavior_names[] = {"Removed",        "Isolated",   "MergedWithPrevious",
                                             "MergedWithNext", "Contiguous", NULL};
typedef enum { ALWAYS, FIRST, NEVER } prepend_scheme;
static const char *const scheme_names[] = {"always", "first", "never", NULL};

typedef struct esp_splitter_step {
    enum { SPLIT, SPACES } kind;
    esp_pattern pattern; /* SPLIT */
    split_behavior behavior;
    bool invert;
    esp_str space; /* SPACES: what stands for a space, and when a piece must start with it */
    prepend_scheme scheme;
} step;

static esp_status read_choice(json_object *part, const char *key, const char *const *names,
                              int *out, esp_error *err) {
    esp_str name;
    ESP_TRY(esp_part_text(part, key, &name, err));
    for (*out = 0; names[*out]; ++*out)
        if (esp_str_equal(name, esp_cstr(names[*out]))) return ESP_OK;
    return esp_fail(err, ESP_ERR_UNSUPPORTED, "the %s \"%.*s\" is not supported", key,
                    ESP_STR_BRIEF(name));
}

static esp_status add_regex(esp_arena *arena, esp_str regex, split_behavior behavior,
                            esp_splitter *out, esp_error *err) {
    step split = {SPLIT, .behavior = behavior};
    ESP_TRY(esp_pattern_compile(arena, regex, &split.pattern, err));
    ESP_PUSH(arena, out->steps, split);
    return ESP_OK;
}

static esp_status load_split(esp_arena *arena, json_object *part, esp_splitter *out,
                             esp_error *err) {
    step split = {SPLIT};
    int behavior;
    ESP_TRY(esp_part_check(part, "type pattern behavior invert", err));
    ESP_TRY(esp_pattern_load(arena, part, &split.pattern, err));
    ESP_TRY(read_choice(part, "behavior", behavior_names, &behavior, err));
    ESP_TRY(esp_json_bool(part, "invert", &split.invert, err));
    split.behavior = (split_behavior)behavior;
    ESP_PUSH(arena, out->steps, split);
    return ESP_OK;
}

static esp_status load_digits(esp_arena *arena, json_object *part, esp_splitter *out,
                              esp_error *err) {
    bool individual = false;
    ESP_TRY(esp_part_check(part, "type individual_digits", err));
    ESP_TRY(esp_json_bool(part, "individual_digits", &individual, err));
    return add_regex(arena, ESP_STR("\\p{N}"), individual ? ISOLATED : CONTIGUOUS, out, err);
}

static esp_status load_byte_level(esp_arena *arena, json_object *part, esp_splitter *out,
                                  esp_error *err) {
    bool prefix = true, use_regex = true;
    ESP_TRY(esp_part_check(part, "type add_prefix_space trim_offsets use_regex", err));
    ESP_TRY(esp_json_bool(part, "add_prefix_space", &prefix, err));
    ESP_TRY(esp_json_bool(part, "use_regex", &use_regex, err));
    out->byte_level = true;
    if (prefix) ESP_PUSH(arena, out->steps, (step){SPACES, .space = ESP_STR(" ")});
    return use_regex ? add_regex(arena, ESP_STR(BYTE_LEVEL_WORDS), ISOLATED, out, err) : ESP_OK;
}

static esp_status load_metaspace(esp_arena *arena, json_object *part, esp_splitter *out,
                                 esp_error *err) {
    esp_str space;
    bool prefix = true, split = true;
    int scheme = ALWAYS;
    ESP_TRY(esp_part_check(part, "type replacement prepend_scheme split add_prefix_space str_rep",
                           err));
    ESP_TRY(esp_part_text(part, "replacement", &space, err));
    ESP_TRY(esp_json_bool(part, "add_prefix_space", &prefix, err));
    ESP_TRY(esp_json_bool(part, "split", &split, err));
    if (esp_json_get(part, "prepend_scheme"))
        ESP_TRY(read_choice(part, "prepend_scheme", scheme_names, &scheme, err));
    if (!space.len || space.len != esp_char_len(space.ptr[0]))
        return esp_fail(err, ESP_ERR_INPUT, "\"replacement\" must be one character");
    space.ptr = esp_strdup(arena, space);
    ESP_NEED(space.ptr);
    ESP_PUSH(arena, out->steps,
             (step){SPACES, .space = space, .scheme = prefix ? (prepend_scheme)scheme : NEVER});
    if (split) ESP_PUSH(arena, out->steps, (step){SPLIT, {.literal = space}, WITH_NEXT});
    return ESP_OK;
}

static esp_status load_bert(esp_arena *arena, json_object *part, esp_splitter *out,
                            esp_error *err) {
    ESP_TRY(esp_part_check(part, "type", err));
    ESP_TRY(add_regex(arena, ESP_STR("\\s+"), REMOVED, out, err));
    return add_regex(arena, ESP_STR("[\\p{P}$+<=>^`|~]"), ISOLATED, out, err);
}

static esp_status load_part(esp_arena *arena, json_object *part, esp_splitter *out,
                            esp_error *err) {
    if (esp_part_is(part, "BertPreTokenizer")) return load_bert(arena, part, out, err);
    if (esp_part_is(part, "ByteLevel")) return load_byte_level(arena, part, out, err);
    if (esp_part_is(part, "Digits")) return load_digits(arena, part, out, err);
    if (esp_part_is(part, "Metaspace")) return load_metaspace(arena, part, out, err);
    if (esp_part_is(part, "Split")) return load_split(arena, part, out, err);
    return esp_part_refuse(part, "BertPreTokenizer, ByteLevel, Digits, Metaspace and Split", err);
}

esp_status esp_splitter_load(esp_arena *arena, json_object *stage, esp_splitter *out,
                             esp_error *err) {
    esp_parts parts = {0};
    ESP_TRY(esp_part_flatten(stage, "pretokenizers", &parts, err));
    for (size_t i = 0; i < parts.len; i++) {
        if (out->byte_level)
            return esp_fail(err, ESP_ERR_UNSUPPORTED,
                            "ByteLevel is supported only as the last step");
        ESP_TRY(load_part(arena, parts.items[i], out, err));
    }
    return ESP_OK;
}

/* One step's work on one piece. */
typedef struct {
    const esp_splitter *splitter;
    size_t index;
    esp_word_sink *sink;
    esp_str piece;
    esp_text_place place;
} pass;

static esp_status run(const pass *p, esp_error *err);

static esp_status pass_on(const pass *p, esp_str piece, bool is_first, esp_error *err) {
    pass next = {p->splitter, p->index + 1, p->sink, piece, is_first ? p->place : ESP_TEXT_LATER};
    return run(&next, err);
}

static esp_status rewrite_spaces(const pass *p, const step *s, esp_error *err) {
    bool wants_prefix = (s->scheme == ALWAYS && p->place != ESP_TEXT_RESUMED) ||
                        (s->scheme == FIRST && p->place == ESP_TEXT_START);
    esp_str rest = p->piece;
    esp_buf b = {p->sink->memory.arena};
    if (wants_prefix && rest.ptr[0] != ' ' && !esp_str_starts(rest, s->space))
        esp_buf_add(&b, s->space);
    for (size_t at; (at = esp_str_find(rest, ESP_STR(" "), 0)) != ESP_NOT_FOUND;) {
        esp_buf_add(&b, esp_str_slice(rest, 0, at));
        esp_buf_add(&b, s->space);
        rest = esp_str_from(rest, at + 1);
    }
    esp_buf_add(&b, rest);
    ESP_TRY(esp_buf_finish(&b, &rest, err));
    return pass_on(p, rest, true, err);
}

/* The spans, matched or not, that have been joined so far. */
typedef struct {
    size_t begin, end;
    bool last_is_delimiter;
} group;

static bool joins(split_behavior behavior, bool last_is_delimiter, bool is_delimiter) {
    switch (behavior) {
    case WITH_PREVIOUS: return is_delimiter && !last_is_delimiter;
    case WITH_NEXT: return last_is_delimiter && !is_delimiter;
    case CONTIGUOUS: return last_is_delimiter == is_delimiter;
    default: return false;
    }
}

static esp_status close_group(const pass *p, const step *s, group *g, esp_error *err) {
    size_t begin = g->begin;
    g->begin = g->end;
    if (s->behavior == REMOVED && g->last_is_delimiter) return ESP_OK;
    return pass_on(p, esp_str_slice(p->piece, begin, g->end), begin == 0, err);
}

static esp_status add_span(const pass *p, const step *s, group *g, size_t end, bool matched,
                           esp_error *err) {
    bool is_delimiter = matched != s->invert;
    if (!joins(s->behavior, g->last_is_delimiter, is_delimiter)) ESP_TRY(close_group(p, s, g, err));
    g->end = end;
    g->last_is_delimiter = is_delimiter;
    return ESP_OK;
}

static esp_status split_at_matches(const pass *p, const step *s, esp_error *err) {
    esp_search search = {&s->pattern, p->piece};
    group g = {0};
    for (;;) {
        ESP_TRY(esp_search_next(&search, &p->sink->memory, err));
        size_t gap_end = search.found ? search.begin : p->piece.len;
        if (gap_end > g.end) ESP_TRY(add_span(p, s, &g, gap_end, false, err));
        if (!search.found) return close_group(p, s, &g, err);
        ESP_TRY(add_span(p, s, &g, search.end, true, err));
    }
}

/* Recurses once for each step, and ESP_MAX_PARTS bounds those. */
static esp_status run(const pass *p, esp_error *err) {
    if (!p->piece.len) return ESP_OK;
    if (p->index == p->splitter->steps.len) return p->sink->take(p->sink->context, p->piece, err);
    const step *s = &p->splitter->steps.items[p->index];
    return s->kind == SPLIT ? split_at_matches(p, s, err) : rewrite_spaces(p, s, err);
}

esp_status esp_split(const esp_splitter *splitter, esp_str piece, esp_text_place place,
                     esp_word_sink *sink, esp_error *err) {
    return run(&(pass){splitter, 0, sink, piece, place}, err);
}
