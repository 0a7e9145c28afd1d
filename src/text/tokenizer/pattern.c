#include "text/tokenizer/pattern.h"

#include "text/tokenizer/chars.h"
#include "text/tokenizer/document.h"

/* \s and \S written out, because PCRE2 counts U+180E as a space and Oniguruma does not. */
#define SPACES                                                                                     \
    "\\t-\\r\\x20\\x{85}\\x{A0}\\x{1680}\\x{2000}-\\x{200A}\\x{2028}\\x{2029}\\x{202F}\\x{205F}"   \
    "\\x{3000}"
#define NON_SPACES                                                                                 \
    "\\x00-\\x08\\x0E-\\x1F!-\\x{84}\\x{86}-\\x{9F}\\x{A1}-\\x{167F}\\x{1681}-\\x{1FFF}"           \
    "\\x{200B}-\\x{2027}\\x{202A}-\\x{202E}\\x{2030}-\\x{205E}\\x{2060}-\\x{2FFF}"                 \
    "\\x{3001}-\\x{10FFFF}"

static bool is_among(char c, const char *set) { return c && strchr(set, c); }

/* The translators append PCRE2's form of the construct at the start of `rest`, and give its
 * length. They give 0 for one that means something else in PCRE2. */
static size_t translate_escape(esp_str rest, bool in_class, esp_buf *out) {
    if (rest.len < 2) return 0;
    char name = rest.ptr[1];
    if (name == 's' || name == 'S') {
        if (in_class)
            esp_buf_text(out, name == 's' ? SPACES : NON_SPACES);
        else
            esp_buf_text(out, name == 's' ? "[" SPACES "]" : "[^" SPACES "]");
        return 2;
    }
    if (name == 'u' && rest.len >= 6) {
        esp_buf_printf(out, "\\x{%.4s}", rest.ptr + 2);
        return 6;
    }
    size_t len = 2;
    if (is_among(name, "pPx") && esp_str_starts(esp_str_from(rest, 2), ESP_STR("{"))) {
        size_t close = esp_str_find(rest, ESP_STR("}"), 0);
        if (close == ESP_NOT_FOUND) return 0;
        len = close + 1;
    } else if (!is_among(name, "dDtnrfAzZ !\"#$%&'()*+,-./:;<=>?@[\\]^_`{|}~")) {
        return 0;
    }
    esp_buf_add(out, esp_str_slice(rest, 0, len));
    return len;
}

static size_t translate_char(esp_str rest, bool *in_class, esp_buf *out) {
    static const char *const foreign_in_class[] = {"[", "&&"};
    static const char *const foreign_outside[] = {"{,", "}+", "(?m", "(?i)", "(*", "[]", "[^]"};
    const char *const *foreign = *in_class ? foreign_in_class : foreign_outside;
    size_t count = *in_class ? ESP_COUNT(foreign_in_class) : ESP_COUNT(foreign_outside);
    for (size_t i = 0; i < count; i++)
        if (esp_str_starts(rest, esp_cstr(foreign[i]))) return 0;
    if (is_among(rest.ptr[0], "[]")) *in_class = rest.ptr[0] == '[';
    size_t len = esp_char_len(rest.ptr[0]);
    esp_buf_add(out, esp_str_slice(rest, 0, len));
    return len;
}

static esp_status translate(esp_arena *arena, esp_str regex, esp_str *out, esp_error *err) {
    esp_buf b = {arena};
    bool in_class = false;
    while (regex.len) {
        size_t used = regex.ptr[0] == '\\' ? translate_escape(regex, in_class, &b)
                                           : translate_char(regex, &in_class, &b);
        if (!used)
            return esp_fail(err, ESP_ERR_UNSUPPORTED,
                            "the regular expression is not supported from \"%.*s\" on",
                            ESP_STR_BRIEF(regex));
        regex = esp_str_from(regex, used);
    }
    return esp_buf_finish(&b, out, err);
}

esp_status esp_pattern_compile(esp_arena *arena, esp_str regex, esp_pattern *out, esp_error *err) {
    esp_str source;
    ESP_TRY(translate(arena, regex, &source, err));
    pcre2_code *code;
    ESP_TRY(esp_regex_compile(arena, source, PCRE2_MULTILINE, &code, err));
    *out = (esp_pattern){.regex = code, .has_jit = !pcre2_jit_compile(code, PCRE2_JIT_COMPLETE)};
    return ESP_OK;
}

esp_status esp_pattern_load(esp_arena *arena, json_object *part, esp_pattern *out, esp_error *err) {
    json_object *pattern = esp_json_get(part, "pattern");
    esp_str regex = esp_json_str(esp_json_get(pattern, "Regex"));
    esp_str literal = esp_json_str(esp_json_get(pattern, "String"));
    if (regex.len) return esp_pattern_compile(arena, regex, out, err);
    if (!literal.len)
        return esp_fail(err, ESP_ERR_INPUT,
                        "\"pattern\" must hold a \"String\" or a \"Regex\" that is not empty");
    *out = (esp_pattern){.literal = {esp_strdup(arena, literal), literal.len}};
    ESP_NEED(out->literal.ptr);
    return ESP_OK;
}

static void release_match(void *match) { pcre2_match_data_free(match); }

static esp_status find_regex(esp_search *search, size_t from, esp_search_memory *memory,
                             esp_error *err) {
    if (!memory->match) {
        pcre2_match_data *match = pcre2_match_data_create(1, NULL);
        ESP_NEED(match);
        ESP_TRY(esp_arena_defer(memory->arena, release_match, match, err));
        memory->match = match;
    }
    const pcre2_code *code = search->pattern->regex;
    PCRE2_SPTR text = (PCRE2_SPTR)search->text.ptr;
    size_t len = search->text.len;
    /* The interpreter backtracks on the heap, so it goes on where the JIT's stack runs out. */
    int result = PCRE2_ERROR_JIT_STACKLIMIT;
    if (search->pattern->has_jit)
        result = pcre2_jit_match(code, text, len, from, 0, memory->match, NULL);
    if (result == PCRE2_ERROR_JIT_STACKLIMIT)
        result = pcre2_match(code, text, len, from, PCRE2_NO_UTF_CHECK | PCRE2_NO_JIT,
                             memory->match, NULL);
    search->found = result >= 0;
    if (search->found) {
        const PCRE2_SIZE *span = pcre2_get_ovector_pointer(memory->match);
        search->begin = span[0];
        search->end = span[1];
    } else if (result != PCRE2_ERROR_NOMATCH) {
        ESP_NEED(result != PCRE2_ERROR_NOMEMORY);
        return esp_fail(err, ESP_ERR_INPUT,
                        "the tokenizer's regular expression takes too many steps on this text; "
                        "shorten its longest run of similar characters");
    }
    return ESP_OK;
}

esp_status esp_search_next(esp_search *search, esp_search_memory *memory, esp_error *err) {
    size_t from = search->end;
    if (!search->pattern->regex) {
        search->begin = esp_str_find(search->text, search->pattern->literal, from);
        search->found = search->begin != ESP_NOT_FOUND;
        if (search->found) search->end = search->begin + search->pattern->literal.len;
        return ESP_OK;
    }
    bool follows_match = search->found;
    if (follows_match && from == search->text.len) {
        search->found = false;
        return ESP_OK;
    }
    ESP_TRY(find_regex(search, from, memory, err));
    /* An empty match does not count where the last match ended. */
    if (follows_match && search->found && search->end == from)
        return find_regex(search, from + esp_char_len(search->text.ptr[from]), memory, err);
    return ESP_OK;
}
