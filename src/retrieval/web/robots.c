#include "retrieval/web/robots.h"

#include <stdlib.h>

/* Gives each octet one spelling, so that a rule and a path can be compared as bytes. In a query
 * most reserved characters are only data, and `opens_query` then takes "%2F" for "/" too. */
static void normalise(esp_buf *out, esp_str text, bool is_rule, bool opens_query) {
    const size_t query = opens_query ? esp_str_find(text, ESP_STR("?"), 0) : ESP_NOT_FOUND;
    for (size_t i = 0; i < text.len; i++) {
        unsigned char c = (unsigned char)text.ptr[i];
        const bool is_escape = c == '%' && i + 2 < text.len && esp_is_hex(text.ptr[i + 1]) &&
                               esp_is_hex(text.ptr[i + 2]);
        if (is_escape) {
            c = (unsigned char)strtoul((char[]){text.ptr[i + 1], text.ptr[i + 2], 0}, NULL, 16);
            i += 2;
        }
        const bool is_unreserved = esp_is_alnum(c) || (c && strchr("-._~", c));
        const bool is_special = is_rule && (c == '*' || (c == '$' && i + 1 == text.len));
        const bool is_data = i > query && c && strchr(":/?[]@!'(),", c);
        if (is_unreserved || is_data ||
            (!is_escape && c && (is_special || strchr(":/?#[]@!&'()+,;=", c))))
            esp_buf_char(out, (char)c);
        else
            esp_buf_printf(out, "%%%02X", c);
    }
}

/* "Espalier/1.0" names Espalier. */
static esp_str token_of(esp_str agent) {
    size_t len = 0;
    while (len < agent.len &&
           (esp_is_letter(agent.ptr[len]) || agent.ptr[len] == '-' || agent.ptr[len] == '_'))
        len++;
    return esp_str_slice(agent, 0, len);
}

/* Takes a line off `text`. False if that is no "key: value". */
static bool take_record(esp_str *text, esp_str *key, esp_str *value) {
    size_t end = 0;
    while (end < text->len && text->ptr[end] != '\n' && text->ptr[end] != '\r') end++;
    esp_str line = esp_str_slice(*text, 0, end);
    *text = esp_str_from(*text, ESP_MIN(end + 1, text->len));
    const size_t comment = esp_str_find(line, ESP_STR("#"), 0);
    line.len = ESP_MIN(line.len, comment);
    const size_t colon = esp_str_find(line, ESP_STR(":"), 0);
    if (colon == ESP_NOT_FOUND) return false;
    *key = esp_str_trim(esp_str_slice(line, 0, colon));
    *value = esp_str_trim(esp_str_from(line, colon + 1));
    return true;
}

esp_status esp_robots_parse(esp_arena *arena, esp_str text, const char *token, esp_robots *out,
                            esp_error *err) {
    esp_robots ours = {0}, everyones = {0};
    bool has_our_group = false, binds_us = false, binds_everyone = false, has_rules = false;
    esp_buf pattern = {arena};
    if (esp_str_starts(text, ESP_STR("\xEF\xBB\xBF"))) text = esp_str_from(text, 3);
    while (text.len) {
        esp_str key, value;
        if (!take_record(&text, &key, &value)) continue;
        if (esp_caseless_equal(key, ESP_STR("user-agent"))) {
            if (has_rules) binds_us = binds_everyone = has_rules = false; /* a new group */
            binds_us |= esp_caseless_equal(token_of(value), esp_cstr(token));
            binds_everyone |= esp_caseless_equal(value, ESP_STR("*"));
            has_our_group |= binds_us;
        }
        if (!esp_caseless_equal(key, ESP_STR("allow")) &&
            !esp_caseless_equal(key, ESP_STR("disallow")))
            continue;
        has_rules = true;
        if (!value.len || !(binds_us || binds_everyone)) continue;
        pattern.len = 0;
        normalise(&pattern, value, true, true);
        esp_robots_rule rule = {.allows = esp_caseless_equal(key, ESP_STR("allow"))};
        ESP_TRY(esp_buf_finish(&pattern, &rule.pattern, err));
        ESP_NEED(rule.pattern.ptr = esp_strdup(arena, rule.pattern));
        esp_robots *rules = binds_us ? &ours : &everyones;
        ESP_PUSH(arena, *rules, rule);
    }
    *out = has_our_group ? ours : everyones;
    return ESP_OK;
}

/* The earliest place for each piece between stars leaves the most room for the rest, so nothing is
 * ever tried twice. */
static bool matches(esp_str pattern, esp_str path) {
    const bool must_end = esp_str_ends(pattern, ESP_STR("$"));
    pattern.len -= must_end;
    for (bool is_first = true;; is_first = false) {
        const size_t star = esp_str_find(pattern, ESP_STR("*"), 0);
        const esp_str piece = esp_str_slice(pattern, 0, ESP_MIN(star, pattern.len));
        if (star == ESP_NOT_FOUND && must_end)
            return is_first ? esp_str_equal(path, piece) : esp_str_ends(path, piece);
        if (is_first && !esp_str_starts(path, piece)) return false;
        const size_t at = is_first || !piece.len ? 0 : esp_str_find(path, piece, 0);
        if (at == ESP_NOT_FOUND) return false;
        if (star == ESP_NOT_FOUND) return true;
        path = esp_str_from(path, at + piece.len);
        pattern = esp_str_from(pattern, star + 1);
    }
}

esp_status esp_robots_allow(esp_arena *scratch, const esp_robots *robots, esp_str target, bool *out,
                            esp_error *err) {
    /* A rule's star may reach into the query, so the target is tried in both spellings. */
    esp_buf normal = {scratch}, open = {scratch};
    esp_str opened;
    normalise(&normal, target, false, false);
    normalise(&open, target, false, true);
    ESP_TRY(esp_buf_finish(&open, &opened, err));
    ESP_TRY(esp_buf_finish(&normal, &target, err));
    *out = true;
    if (esp_str_equal(target, ESP_STR("/robots.txt"))) return ESP_OK;
    for (size_t i = 0, longest = 0; i < robots->len; i++) {
        const esp_robots_rule *rule = &robots->items[i];
        const size_t len = rule->pattern.len;
        if ((len > longest || (len == longest && rule->allows)) &&
            (matches(rule->pattern, target) || matches(rule->pattern, opened))) {
            longest = len;
            *out = rule->allows;
        }
    }
    return ESP_OK;
}
