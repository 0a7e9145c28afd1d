#include "env/team/coding/source.h"

#include "base/json.h"

#define FENCE ESP_STR("```")

static const char *const labels[] = {"auxiliary", "main"};

/* The line at `at`, with its line break. */
static esp_str line_at(esp_str text, size_t at) {
    const size_t end = esp_str_find(text, ESP_STR("\n"), at);
    return esp_str_slice(text, at, end == ESP_NOT_FOUND ? text.len : end + 1);
}

static size_t span(esp_str text, const char *set) {
    size_t len = 0;
    while (len < text.len && text.ptr[len] && strchr(set, text.ptr[len])) len++;
    return len;
}

static esp_str skip(esp_str text, const char *set) { return esp_str_from(text, span(text, set)); }

static bool is_name_byte(char c) { return esp_is_alnum(c) || c == '_'; }

static bool defines(esp_str line, esp_str name) {
    line = skip(line, " \t");
    if (!esp_str_starts(line, ESP_STR("def "))) return false;
    line = skip(esp_str_from(line, 4), " ");
    return esp_str_starts(line, name) &&
           esp_str_starts(skip(esp_str_from(line, name.len), " "), ESP_STR("("));
}

/* Follows triple quotes through a line. *quote is the one that is open, or 0. */
static void follow_quotes(esp_str line, char *quote) {
    for (size_t i = 0; i + 3 <= line.len; i++) {
        const char c = line.ptr[i];
        if ((c != '"' && c != '\'') || line.ptr[i + 1] != c || line.ptr[i + 2] != c) continue;
        if (!*quote || *quote == c) *quote = (char)(*quote ? 0 : c);
        i += 2;
    }
}

esp_str esp_source_function(esp_str text, esp_str name) {
    size_t begin = 0;
    while (begin < text.len && !defines(line_at(text, begin), name))
        begin += line_at(text, begin).len;
    if (begin == text.len) return (esp_str){0};
    const size_t depth = span(line_at(text, begin), " \t");
    size_t end = begin;
    char quote = 0;
    for (size_t at = begin; at < text.len; at += line_at(text, at).len) {
        const esp_str line = line_at(text, at), bare = esp_str_trim(line);
        const bool inside = at == begin || quote || span(line, " \t") > depth || span(bare, ")]}");
        if (esp_str_starts(bare, FENCE) && !quote) break;
        if (!inside && bare.len && *bare.ptr != '#') break;
        if (inside && bare.len) end = (size_t)(bare.ptr + bare.len - text.ptr);
        follow_quotes(line, &quote);
    }
    return esp_str_slice(text, begin, end);
}

static int depth_change(char c) {
    return (c == '(' || c == '[' || c == '{') - (c == ')' || c == ']' || c == '}');
}

esp_str esp_source_signature(esp_str function) {
    int depth = 0;
    for (size_t i = 0; i < function.len; i++) {
        depth += depth_change(function.ptr[i]);
        if (function.ptr[i] == ':' && !depth) return esp_str_slice(function, 0, i + 1);
    }
    return function;
}

void esp_source_put_arguments(esp_str signature, esp_buf *out) {
    int depth = 0;
    bool any = false;
    for (size_t i = 0; i < signature.len && (depth || !any); i++) {
        const char c = signature.ptr[i];
        depth += depth_change(c);
        if (depth != 1 || (c != ',' && (c != '(' || any))) continue;
        const esp_str rest = skip(esp_str_from(signature, i + 1), " \t\r\n");
        size_t len = span(rest, "*");
        while (len < rest.len && is_name_byte(rest.ptr[len])) len++;
        if (len) esp_buf_printf(out, "%s%.*s", any ? ", " : "", (int)len, rest.ptr);
        any = true;
    }
}

bool esp_source_returns(esp_str function) {
    const esp_str word = ESP_STR("return");
    char quote = 0;
    for (size_t at = 0; at < function.len; at += line_at(function, at).len) {
        const esp_str line = line_at(function, at);
        const size_t found = esp_str_find(line, word, 0);
        if (!quote && found != ESP_NOT_FOUND) {
            const esp_str before = esp_str_trim(esp_str_slice(line, 0, found));
            const esp_str after = esp_str_from(line, found + word.len), value = esp_str_trim(after);
            if ((!before.len || (*before.ptr != '#' && strchr(":;", before.ptr[before.len - 1]))) &&
                value.len && !is_name_byte(*after.ptr) && *value.ptr != '#')
                return true;
        }
        follow_quotes(line, &quote);
    }
    return false;
}

/* What the first fenced block from *at holds. It moves *at past it. */
static esp_str next_block(esp_str text, size_t *at) {
    const size_t open = esp_str_find(text, FENCE, *at);
    if (open == ESP_NOT_FOUND) return (esp_str){0};
    const size_t begin = open + line_at(text, open).len;
    const size_t end = ESP_MIN(esp_str_find(text, FENCE, begin), text.len);
    *at = ESP_MIN(end + FENCE.len, text.len);
    return esp_str_trim(esp_str_slice(text, begin, end));
}

static esp_str unfenced(esp_str part) {
    size_t at = 0;
    if (!esp_str_starts(part, FENCE)) return part;
    const esp_str inside = next_block(part, &at);
    return at == part.len ? inside : part;
}

/* Such as "### Main function:". Which part it names, or -1. */
static int label_of(esp_str line) {
    line = skip(line, " \t#*");
    for (int i = 0; i < 2; i++) {
        const size_t len = strlen(labels[i]);
        if (!esp_caseless_starts(line, (esp_str){labels[i], len})) continue;
        line = skip(esp_str_from(line, len), " ");
        if (esp_caseless_starts(line, ESP_STR("function"))) line = esp_str_from(line, 8);
        return skip(line, " :*\r\n").len ? -1 : i;
    }
    return -1;
}

static void by_labels(esp_str reply, esp_str parts[2]) {
    int open = -1;
    for (size_t at = 0; at < reply.len; at += line_at(reply, at).len) {
        const esp_str line = line_at(reply, at);
        const int label = label_of(line);
        if (label >= 0) open = parts[label].ptr ? -1 : label;
        if (label >= 0 && open >= 0) parts[open].ptr = line.ptr + line.len;
        if (label < 0 && open >= 0) parts[open].len += line.len;
    }
}

static esp_status by_json(esp_str reply, esp_arena *arena, esp_str parts[2], esp_error *err) {
    const size_t begin = esp_str_find(reply, ESP_STR("{"), 0),
                 end = esp_str_find_last(reply, ESP_STR("}"));
    json_object *object;
    if (end == ESP_NOT_FOUND || begin > end) return ESP_OK;
    const esp_status status =
        esp_json_parse(arena, esp_str_slice(reply, begin, end + 1), &object, err);
    for (size_t i = 0; !status && i < 2; i++)
        parts[i] = esp_json_str(esp_json_get(object, labels[i]));
    return status == ESP_ERR_MEMORY ? status : ESP_OK;
}

esp_status esp_source_split(esp_str reply, esp_str main_name, esp_arena *arena, esp_str parts[2],
                            esp_error *err) {
    esp_str ways[5][2] = {{parts[0], parts[1]}};
    size_t at = 0;
    by_labels(reply, ways[1]);
    ESP_TRY(by_json(reply, arena, ways[2], err));
    for (size_t i = 0; i < 2; i++) ways[3][i] = next_block(reply, &at);
    if (!ways[3][1].len) ways[3][0] = (esp_str){0}; /* one block may be either, or both */
    ways[4][0] = esp_source_function(reply, ESP_STR("aux"));
    ways[4][1] = esp_source_function(reply, main_name);
    parts[0] = parts[1] = (esp_str){0};
    for (size_t w = 0; w < ESP_COUNT(ways); w++) {
        const esp_str found[2] = {unfenced(esp_str_trim(ways[w][0])),
                                  unfenced(esp_str_trim(ways[w][1]))};
        const bool both = found[0].len && found[1].len;
        for (size_t i = 0; i < 2; i++)
            if (both || (!parts[i].len && found[i].len)) parts[i] = found[i];
        if (both) break;
    }
    return ESP_OK;
}
