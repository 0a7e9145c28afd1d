#include "text/jinja/lexer.h"

#include "text/jinja/chars.h"

#include <errno.h>
#include <stdlib.h>

typedef struct {
    esp_arena *arena;
    esp_str source;
    size_t at;
    int line;
    jinja_tokens tokens;
} lexer;

static char peek(const lexer *lex, size_t ahead) {
    if (lex->at + ahead >= lex->source.len) return '\0';
    return lex->source.ptr[lex->at + ahead];
}

static esp_str rest(const lexer *lex) { return esp_str_from(lex->source, lex->at); }

static void advance(lexer *lex, size_t count) {
    for (; count; count--) lex->line += lex->source.ptr[lex->at++] == '\n';
}

static bool accept(lexer *lex, const char *text) {
    bool found = esp_str_starts(rest(lex), esp_cstr(text));
    if (found) advance(lex, strlen(text));
    return found;
}

static bool accept_any(lexer *lex, const char *set) {
    bool found = peek(lex, 0) && strchr(set, peek(lex, 0));
    if (found) advance(lex, 1);
    return found;
}

static void skip_space(lexer *lex) {
    advance(lex, rest(lex).len - esp_jinja_strip(rest(lex), NULL, JINJA_LEFT).len);
}

/* Makes a token of the next `len` bytes. */
static esp_status emit(lexer *lex, jinja_token_kind kind, size_t len, jinja_value literal,
                       esp_error *err) {
    esp_str text = esp_str_slice(rest(lex), 0, len);
    ESP_PUSH(lex->arena, lex->tokens, (jinja_token){kind, lex->line, text, literal});
    advance(lex, len);
    return ESP_OK;
}

/* Literals */

static int digit_value(char c) {
    if (esp_is_digit(c)) return c - '0';
    if (c >= 'a' && c <= 'z') return c - 'a' + 10;
    return c >= 'A' && c <= 'Z' ? c - 'A' + 10 : 99;
}

/* Where the digits from `ahead` end; single underscores may come between them. */
static size_t digits_end(const lexer *lex, size_t ahead, int base) {
    while (digit_value(peek(lex, ahead)) < base) {
        ahead++;
        if (peek(lex, ahead) == '_' && digit_value(peek(lex, ahead + 1)) < base) ahead++;
    }
    return ahead;
}

static size_t float_end(const lexer *lex, size_t end) {
    if (peek(lex, end) == '.' && digit_value(peek(lex, end + 1)) < 10)
        end = digits_end(lex, end + 1, 10);
    if (peek(lex, end) != 'e' && peek(lex, end) != 'E') return end;
    size_t exponent = end + 1 + (peek(lex, end + 1) == '+' || peek(lex, end + 1) == '-');
    return digit_value(peek(lex, exponent)) < 10 ? digits_end(lex, exponent, 10) : end;
}

static esp_status lex_number(lexer *lex, esp_error *err) {
    int prefix = peek(lex, 0) == '0' ? peek(lex, 1) | 0x20 : 0;
    int base = prefix == 'x' ? 16 : prefix == 'o' ? 8 : prefix == 'b' ? 2 : 10;
    if (digit_value(peek(lex, 2)) >= base) base = 10; /* as in 0or 1 */
    size_t begin = base == 10 ? 0 : 2, whole_end = digits_end(lex, begin, base);
    bool is_subscript = lex->source.ptr[lex->at - 1] == '.'; /* as in pairs.0.1 */
    size_t end = base == 10 && !is_subscript ? float_end(lex, whole_end) : whole_end;
    char *digits;
    ESP_ALLOC(lex->arena, digits, end + 1);
    for (size_t i = begin, len = 0; i < end; i++)
        if (peek(lex, i) != '_') digits[len++] = peek(lex, i);
    if (end > whole_end)
        return emit(lex, TOKEN_LITERAL, end, jinja_float(strtod(digits, NULL)), err);
    errno = 0;
    int64_t value = strtoll(digits, NULL, base);
    if (errno) return jinja_unsupported(err, "an integer beyond 64 bits");
    if (base == 10 && digits[0] == '0' && value)
        return esp_fail(err, ESP_ERR_INPUT, "syntax error: a number starts with 0");
    return emit(lex, TOKEN_LITERAL, end, jinja_int(value), err);
}

/* Reads the code point that a numeric escape spells; *ahead is just past the backslash. */
static esp_status read_code(const lexer *lex, size_t *ahead, int32_t *out, esp_error *err) {
    char letter = peek(lex, *ahead);
    int base = digit_value(letter) < 8 ? 8 : 16;
    int wanted = base == 8 ? 3 : letter == 'x' ? 2 : letter == 'u' ? 4 : 8, read = 0;
    int64_t code = 0;
    if (base == 16) ++*ahead;
    for (; read < wanted && digit_value(peek(lex, *ahead)) < base; read++)
        code = code * base + digit_value(peek(lex, (*ahead)++));
    if ((base == 16 && read < wanted) || code > 0x10FFFF)
        return esp_fail(err, ESP_ERR_INPUT, "syntax error: a malformed \\%c escape", letter);
    if (code >= 0xD800 && code <= 0xDFFF) return jinja_unsupported(err, "an escaped surrogate");
    *out = (int32_t)code;
    return ESP_OK;
}

static esp_status read_escape(const lexer *lex, size_t *ahead, esp_buf *b, esp_error *err) {
    static const char letters[] = "\\'\"abfnrtv", meanings[] = "\\'\"\a\b\f\n\r\t\v";
    char letter = peek(lex, *ahead);
    const char *known = letter ? strchr(letters, letter) : NULL;
    if (known || letter == '\n') {
        if (known) esp_buf_char(b, meanings[known - letters]);
        ++*ahead;
    } else if (digit_value(letter) < 8 || letter == 'x' || letter == 'u' || letter == 'U') {
        int32_t code;
        char storage[4];
        ESP_TRY(read_code(lex, ahead, &code, err));
        esp_buf_add(b, esp_jinja_encode(code, storage));
    } else if (letter == 'N' || (unsigned char)letter >= 0x80) {
        return jinja_unsupported(err, "a backslash before N or a character outside ASCII");
    } else {
        esp_buf_char(b, '\\');
    }
    return ESP_OK;
}

static esp_status lex_string(lexer *lex, esp_error *err) {
    esp_buf b = {lex->arena};
    size_t ahead = 1;
    while (peek(lex, ahead) != peek(lex, 0)) {
        if (ahead >= rest(lex).len)
            return esp_fail(err, ESP_ERR_INPUT, "syntax error: a string is never closed");
        char c = peek(lex, ahead++);
        if (c == '\\')
            ESP_TRY(read_escape(lex, &ahead, &b, err));
        else
            esp_buf_char(&b, c);
    }
    esp_str value;
    ESP_TRY(esp_buf_finish(&b, &value, err));
    return emit(lex, TOKEN_LITERAL, ahead + 1, jinja_string(value), err);
}

/* Tags */

static bool is_name_char(char c) { return c == '_' || digit_value(c) < 36; }

static esp_status lex_token(lexer *lex, int *open_brackets, esp_error *err) {
    char c = peek(lex, 0), next = peek(lex, 1);
    if (digit_value(c) < 10) return lex_number(lex, err);
    if (c == '"' || c == '\'') return lex_string(lex, err);
    if (is_name_char(c)) {
        size_t len = 1;
        while (is_name_char(peek(lex, len))) len++;
        return emit(lex, TOKEN_NAME, len, jinja_none(), err);
    }
    if ((unsigned char)c >= 0x80) return jinja_unsupported(err, "a name outside ASCII");
    bool pair = c && ((next == '=' && strchr("=!<>", c)) || (next == c && strchr("/*", c)));
    if (!pair && !(c && strchr("+-*/%~=<>.,:|()[]{}", c)))
        return esp_fail(err, ESP_ERR_INPUT, "syntax error: unexpected '%c'", c < ' ' ? '?' : c);
    if (strchr("([{", c)) ++*open_brackets;
    if (strchr(")]}", c) && *open_brackets) --*open_brackets;
    return emit(lex, TOKEN_OPERATOR, pair ? 2 : 1, jinja_none(), err);
}

/* Takes a closing delimiter, if one comes next, and the white space that it removes. */
static bool accept_close(lexer *lex, const char *delimiter) {
    bool trims = delimiter[0] != '}';
    char sign = peek(lex, 0);
    size_t start = sign == '-' || (sign == '+' && trims);
    if (peek(lex, start) != delimiter[0] || peek(lex, start + 1) != delimiter[1]) return false;
    advance(lex, start + 2);
    if (sign == '-') skip_space(lex);
    if (trims && !start) accept(lex, "\n");
    return true;
}

static esp_status lex_tag(lexer *lex, bool prints, esp_error *err) {
    const char *delimiter = prints ? "}}" : "%}";
    int open_brackets = 0, first_line = lex->line;
    ESP_TRY(emit(lex, prints ? TOKEN_PRINT_OPEN : TOKEN_TAG_OPEN, 2, jinja_none(), err));
    accept_any(lex, "-+");
    for (;;) {
        skip_space(lex);
        jinja_token close = {prints ? TOKEN_PRINT_CLOSE : TOKEN_TAG_CLOSE, lex->line,
                             esp_cstr(delimiter)};
        if (!open_brackets && accept_close(lex, delimiter)) {
            ESP_PUSH(lex->arena, lex->tokens, close);
            return ESP_OK;
        }
        if (!rest(lex).len) {
            lex->line = first_line;
            return esp_fail(err, ESP_ERR_INPUT, "syntax error: %s is missing",
                            open_brackets ? "a closing bracket" : delimiter);
        }
        ESP_TRY(lex_token(lex, &open_brackets, err));
    }
}

static esp_status skip_comment(lexer *lex, esp_error *err) {
    advance(lex, 2);
    accept_any(lex, "-+");
    lexer probe = *lex;
    while (!accept_close(&probe, "#}")) {
        if (!rest(&probe).len) return esp_fail(err, ESP_ERR_INPUT, "syntax error: #} is missing");
        advance(&probe, 1);
    }
    *lex = probe;
    return ESP_OK;
}

/* Emits the next `len` bytes, less the white space that the tag after them removes. */
static esp_status lex_text(lexer *lex, size_t len, esp_error *err) {
    esp_str text = esp_str_slice(rest(lex), 0, len);
    char kind = peek(lex, len + 1), sign = peek(lex, len + 2);
    size_t kept = len, trimmed = esp_jinja_strip(text, NULL, JINJA_RIGHT).len;
    if (sign == '-') {
        kept = trimmed;
    } else if (sign != '+' && (kind == '%' || kind == '#')) {
        size_t line_start = len;
        while (line_start > trimmed && text.ptr[line_start - 1] != '\n') line_start--;
        size_t at = lex->at + line_start;
        if (at == 0 || lex->source.ptr[at - 1] == '\n') kept = line_start;
    }
    if (kept) ESP_TRY(emit(lex, TOKEN_TEXT, kept, jinja_none(), err));
    advance(lex, len - kept);
    return ESP_OK;
}

/* Takes a whole {% raw %} or {% endraw %}, if it comes next. */
static bool accept_raw_tag(lexer *lex, bool opening) {
    lexer probe = *lex;
    if (!accept(&probe, "{%")) return false;
    accept_any(&probe, "-+");
    skip_space(&probe);
    if (!accept(&probe, opening ? "raw" : "endraw")) return false;
    skip_space(&probe);
    if (opening && peek(&probe, 0) == '+') return false;
    /* The newline after an opening tag stays. */
    if (!(opening && accept(&probe, "%}")) && !accept_close(&probe, "%}")) return false;
    *lex = probe;
    return true;
}

static esp_status lex_raw(lexer *lex, esp_error *err) {
    for (lexer probe = *lex; rest(&probe).len; advance(&probe, 1)) {
        size_t len = probe.at - lex->at;
        if (!accept_raw_tag(&probe, false)) continue;
        ESP_TRY(lex_text(lex, len, err));
        advance(lex, probe.at - lex->at);
        return ESP_OK;
    }
    return esp_fail(err, ESP_ERR_INPUT, "syntax error: endraw is missing");
}

static bool tag_starts(const lexer *lex, size_t ahead) {
    char kind = peek(lex, ahead + 1);
    return peek(lex, ahead) == '{' && (kind == '{' || kind == '%' || kind == '#');
}

static esp_status lex_all(lexer *lex, esp_error *err) {
    for (;;) {
        size_t len = 0;
        while (len < rest(lex).len && !tag_starts(lex, len)) len++;
        ESP_TRY(lex_text(lex, len, err));
        if (!rest(lex).len) return emit(lex, TOKEN_END_OF_FILE, 0, jinja_none(), err);
        if (peek(lex, 1) == '#')
            ESP_TRY(skip_comment(lex, err));
        else if (accept_raw_tag(lex, true))
            ESP_TRY(lex_raw(lex, err));
        else
            ESP_TRY(lex_tag(lex, peek(lex, 1) == '{', err));
    }
}

/* Every line ends with \n, except that the last line's end is dropped. */
static esp_status normalize_newlines(esp_arena *arena, esp_str source, esp_str *out,
                                     esp_error *err) {
    esp_buf b = {arena};
    for (size_t i = 0; i < source.len; i++) {
        bool is_return = source.ptr[i] == '\r';
        if (is_return && i + 1 < source.len && source.ptr[i + 1] == '\n') continue;
        esp_buf_add(&b, is_return ? ESP_STR("\n") : esp_str_slice(source, i, i + 1));
    }
    if (b.len && b.ptr[b.len - 1] == '\n') b.len--;
    return esp_buf_finish(&b, out, err);
}

esp_status esp_jinja_lex(esp_arena *arena, esp_str source, jinja_tokens *out, int *line,
                         esp_error *err) {
    lexer lex = {.arena = arena, .line = 1};
    *line = 1;
    ESP_TRY(normalize_newlines(arena, source, &lex.source, err));
    size_t valid = esp_utf8_valid_prefix(lex.source);
    esp_status status;
    if (valid == lex.source.len) {
        status = lex_all(&lex, err);
    } else {
        advance(&lex, valid);
        status = esp_fail(err, ESP_ERR_INPUT, "not UTF-8; save the template as UTF-8");
    }
    *out = lex.tokens;
    *line = lex.line;
    return status;
}
