#include "text/form.h"

/* Without a limit, a model that is kept from what it would write often writes blanks for ever. */
enum { MOST_SPACES = 40, MOST_DEPTH = 64 };

typedef enum {
    HEAD,
    /* Blanks may come before each of these. */
    OBJECT,
    FIRST_KEY,
    KEY,
    COLON,
    FIRST_ITEM,
    VALUE,
    AFTER_VALUE,
    /* Within a value. */
    STRING,
    ESCAPE,
    HEX,
    LITERAL,
    MINUS,
    ZERO,
    WHOLE,
    POINT,
    FRACTION,
    EXPONENT_MARK,
    EXPONENT_SIGN,
    EXPONENT,
    TAIL,
} mode;

static bool is_among(char c, const char *set) { return c && strchr(set, c); }
static bool go(esp_form_place *p, mode next) {
    p->mode = next;
    p->at = 0;
    return true;
}

static bool read_head(const esp_form *form, esp_form_place *p, char c) {
    const esp_str so_far = esp_str_slice(form->heads[p->head], 0, p->at);
    for (; p->head < form->head_count; p->head++) {
        const esp_str head = form->heads[p->head];
        if (head.len <= p->at || head.ptr[p->at] != c || !esp_str_starts(head, so_far)) continue;
        return ++p->at < head.len || go(p, OBJECT);
    }
    return false;
}

static bool open_bracket(esp_form_place *p, bool is_array) {
    p->arrays = p->arrays << 1 | is_array;
    return p->depth++ < MOST_DEPTH && go(p, is_array ? FIRST_ITEM : FIRST_KEY);
}

static bool close_bracket(esp_form_place *p, char c) {
    if (c != (p->arrays & 1 ? ']' : '}')) return false;
    p->arrays >>= 1;
    return go(p, --p->depth ? AFTER_VALUE : TAIL);
}

static bool begin_value(esp_form_place *p, char c) {
    p->in_key = false;
    if (c == '{' || c == '[') return open_bracket(p, c == '[');
    if (c == '"') return go(p, STRING);
    if (c == '-' || esp_is_digit(c)) return go(p, c == '-' ? MINUS : c == '0' ? ZERO : WHOLE);
    p->literal = c == 't' ? "rue" : c == 'f' ? "alse" : c == 'n' ? "ull" : NULL;
    return p->literal && go(p, LITERAL);
}

static bool read_structure(esp_form_place *p, char c) {
    if (is_among(c, " \t\n\r")) return ++p->spaces <= MOST_SPACES;
    p->spaces = 0;
    switch (p->mode) {
    case OBJECT: return c == '{' && open_bracket(p, false);
    case FIRST_KEY:
    case KEY:
        p->in_key = true;
        return c == '"' ? go(p, STRING) : p->mode == FIRST_KEY && close_bracket(p, c);
    case COLON: return c == ':' && go(p, VALUE);
    case FIRST_ITEM: return c == ']' ? close_bracket(p, c) : begin_value(p, c);
    case VALUE: return begin_value(p, c);
    default: return c == ',' ? go(p, p->arrays & 1 ? VALUE : KEY) : close_bracket(p, c);
    }
}

static bool read_number(esp_form_place *p, char c) {
    switch (p->mode) {
    case MINUS: return esp_is_digit(c) && go(p, c == '0' ? ZERO : WHOLE);
    case POINT: return esp_is_digit(c) && go(p, FRACTION);
    case EXPONENT_MARK:
        return esp_is_digit(c) ? go(p, EXPONENT) : is_among(c, "+-") && go(p, EXPONENT_SIGN);
    case EXPONENT_SIGN: return esp_is_digit(c) && go(p, EXPONENT);
    default: break;
    }
    if (esp_is_digit(c)) return p->mode != ZERO;
    if (c == '.') return p->mode <= WHOLE && go(p, POINT);
    if (is_among(c, "eE")) return p->mode != EXPONENT && go(p, EXPONENT_MARK);
    return go(p, AFTER_VALUE) && read_structure(p, c);
}

static bool read_byte(const esp_form *form, esp_form_place *p, char c) {
    switch (p->mode) {
    case HEAD:
        return form->head_count ? read_head(form, p, c) : go(p, OBJECT) && read_structure(p, c);
    case STRING:
        if (c == '"') return go(p, p->in_key ? COLON : AFTER_VALUE);
        return c == '\\' ? go(p, ESCAPE) : (unsigned char)c >= ' ';
    case ESCAPE: return c == 'u' ? go(p, HEX) : is_among(c, "\"\\/bfnrt") && go(p, STRING);
    case HEX: return is_among(c, "0123456789abcdefABCDEF") && (++p->at < 4 || go(p, STRING));
    case LITERAL: return c == *p->literal && (*++p->literal || go(p, AFTER_VALUE));
    case TAIL: return p->at < form->tail.len && form->tail.ptr[p->at++] == c;
    default: return p->mode < STRING ? read_structure(p, c) : read_number(p, c);
    }
}

bool esp_form_advance(const esp_form *form, esp_form_place *place, esp_str bytes) {
    for (size_t i = 0; i < bytes.len; i++)
        if (!read_byte(form, place, bytes.ptr[i])) return false;
    return true;
}

bool esp_form_is_complete(const esp_form *form, const esp_form_place *place) {
    return place->mode == TAIL && place->at == form->tail.len;
}

size_t esp_object_length(esp_str text) {
    const esp_form bare = {0};
    esp_form_place place = {0};
    for (size_t i = 0; i < text.len && read_byte(&bare, &place, text.ptr[i]); i++)
        if (place.mode == TAIL) return i + 1;
    return 0;
}
