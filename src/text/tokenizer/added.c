#include "text/tokenizer/added.h"

#include "text/tokenizer/chars.h"

typedef struct esp_added_node {
    const esp_added_token *token; /* whose spelling ends here */
    uint32_t child, sibling;
    char byte;
} node;

static uint32_t child_of(const esp_added_set *set, uint32_t parent, char byte) {
    if (!parent) return set->first[(uint8_t)byte];
    uint32_t at = set->nodes.items[parent].child;
    while (at && set->nodes.items[at].byte != byte) at = set->nodes.items[at].sibling;
    return at;
}

esp_status esp_added_insert(esp_arena *arena, esp_added_set *set, esp_str spelling,
                            const esp_added_token *token, esp_error *err) {
    if (!spelling.len) return ESP_OK;
    if (!set->nodes.len) ESP_PUSH(arena, set->nodes, (node){0});
    uint32_t at = 0;
    for (size_t i = 0; i < spelling.len; i++) {
        char byte = spelling.ptr[i];
        uint32_t next = child_of(set, at, byte);
        if (!next) {
            next = (uint32_t)set->nodes.len;
            ESP_PUSH(arena, set->nodes, (node){NULL, 0, set->nodes.items[at].child, byte});
            *(at ? &set->nodes.items[at].child : &set->first[(uint8_t)byte]) = next;
        }
        at = next;
    }
    if (!set->nodes.items[at].token) set->nodes.items[at].token = token;
    return ESP_OK;
}

bool esp_added_may_start(const esp_added_set *set, esp_str text) {
    uint32_t at = 0;
    for (size_t i = 0; i < text.len; i++) {
        at = child_of(set, at, text.ptr[i]);
        if (!at) return false;
        if (set->nodes.items[at].token) break;
    }
    return true;
}

static const esp_added_token *longest_at(const esp_added_set *set, esp_str text, size_t begin,
                                         size_t *end) {
    const esp_added_token *longest = NULL;
    uint32_t at = 0;
    for (size_t i = begin; i < text.len; i++) {
        at = child_of(set, at, text.ptr[i]);
        if (!at) break;
        if (!set->nodes.items[at].token) continue;
        longest = set->nodes.items[at].token;
        *end = i + 1;
    }
    return longest;
}

static bool touches_word(esp_str text, size_t begin, size_t end) {
    return (begin && esp_char_is_word(esp_char_at(text, esp_char_before(text, begin)))) ||
           (end < text.len && esp_char_is_word(esp_char_at(text, end)));
}

static size_t spaces_before(esp_str text, size_t at, size_t limit) {
    while (at > limit && esp_char_is_space(esp_char_at(text, esp_char_before(text, at))))
        at = esp_char_before(text, at);
    return at;
}

static size_t spaces_after(esp_str text, size_t at) {
    while (at < text.len && esp_char_is_space(esp_char_at(text, at)))
        at += esp_char_len(text.ptr[at]);
    return at;
}

/* As in the reference, the search resumes after each spelling: past one that did not count, and
 * within the white space that one took in. */
bool esp_added_next(esp_added_scan *scan) {
    esp_str text = scan->source.text;
    scan->begin = scan->consumed;
    while (scan->set->nodes.len && scan->searched < text.len) {
        size_t begin = scan->searched++;
        const esp_added_token *token = longest_at(scan->set, text, begin, &scan->searched);
        if (!token) continue;
        size_t end = scan->searched;
        if (token->special && esp_marked_any(scan->source, begin, end)) continue;
        if (token->single_word && touches_word(text, begin, end)) continue;
        if (token->lstrip) begin = spaces_before(text, begin, scan->begin);
        if (token->rstrip)
            end = scan->spaces_end = spaces_after(text, ESP_MAX(end, scan->spaces_end));
        if (token->lstrip && end <= scan->begin) continue; /* the last token took it all in */
        scan->end = ESP_MAX(begin, scan->begin);
        scan->consumed = end;
        scan->token = token;
        return true;
    }
    scan->end = scan->consumed = text.len;
    scan->token = NULL;
    return scan->begin < scan->end;
}
