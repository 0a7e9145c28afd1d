#include "env/game24/arithmetic.h"

#include <inttypes.h>
#include <stdlib.h>

enum { DEEPEST = 32 /* brackets */ };

static const game24_number none;

static game24_number reduced(__int128 over, __int128 under) {
    const __int128 most = INT64_MAX / 2;
    if (!under || over > most || over < -most || under > most || under < -most) return none;
    int64_t a = llabs((int64_t)over), b = llabs((int64_t)under);
    while (b) {
        const int64_t rest = a % b;
        a = b;
        b = rest;
    }
    if (under < 0) a = -a;
    return (game24_number){(int64_t)over / a, (int64_t)under / a};
}

/* `sign` is one of + - * /. Division by zero and overflow give no number. */
static game24_number apply_sign(game24_number a, char sign, game24_number b) {
    const __int128 left = (__int128)a.over * b.under, right = (__int128)b.over * a.under;
    const __int128 under = (__int128)a.under * b.under;
    if (!under) return none;
    if (sign == '/') return reduced(left, right);
    if (sign == '*') return reduced((__int128)a.over * b.over, under);
    return reduced(sign == '+' ? left + right : left - right, under);
}

void esp_game24_put(esp_buf *out, game24_number n, bool operand) {
    const bool brackets = operand && (n.under != 1 || n.over < 0);
    esp_buf_printf(out, "%s%" PRId64, brackets ? "(" : "", n.over);
    if (n.under != 1) esp_buf_printf(out, "/%" PRId64, n.under);
    if (brackets) esp_buf_char(out, ')');
}

int esp_game24_insert(game24_hand *hand, game24_number n) {
    int at = hand->count++;
    for (game24_number *all = hand->numbers;
         at && (__int128)all[at - 1].over * n.under > (__int128)n.over * all[at - 1].under; at--)
        all[at] = all[at - 1];
    hand->numbers[at] = n;
    return at;
}

bool esp_game24_same(const game24_hand *a, const game24_hand *b) {
    int i = 0;
    while (i < a->count && game24_equal(a->numbers[i], b->numbers[i])) i++;
    return a->count == b->count && i == a->count;
}

game24_hand esp_game24_after(const game24_hand *hand, game24_move move) {
    game24_hand next = {0};
    for (int i = 0; i < hand->count; i++)
        if (i != move.left && i != move.right) next.numbers[next.count++] = hand->numbers[i];
    esp_game24_insert(&next, move.result);
    return next;
}

/* Slots go by pair, and then a+b, a*b, a-b, b-a, a/b, b/a. False if this hand has no such move. */
static bool move_in(const game24_hand *hand, int slot, game24_move *out) {
    static const int pairs[][2] = {{0, 1}, {0, 2}, {0, 3}, {1, 2}, {1, 3}, {2, 3}};
    const int *pair = pairs[slot / GAME24_SIGNS], kind = slot % GAME24_SIGNS;
    const bool turned = kind == 3 || kind == 5;
    if (pair[1] >= hand->count) return false;
    *out = (game24_move){slot, pair[turned], pair[!turned], "+*--//"[kind]};
    out->result = apply_sign(hand->numbers[out->left], out->sign, hand->numbers[out->right]);
    return out->result.under;
}

int esp_game24_moves(const game24_hand *hand, game24_move moves[GAME24_SLOTS]) {
    game24_hand seen[GAME24_SLOTS];
    int count = 0;
    for (int slot = 0; slot < GAME24_SLOTS; slot++) {
        if (!move_in(hand, slot, &moves[count])) continue;
        seen[count] = esp_game24_after(hand, moves[count]);
        int first = 0;
        while (!esp_game24_same(&seen[first], &seen[count])) first++;
        count += first == count;
    }
    return count;
}

bool esp_game24_solvable(const game24_hand *hand) {
    if (hand->count == 1) return game24_equal(hand->numbers[0], (game24_number){24, 1});
    for (int slot = 0; slot < GAME24_SLOTS; slot++) {
        game24_move move;
        if (!move_in(hand, slot, &move)) continue;
        const game24_hand next = esp_game24_after(hand, move);
        if (esp_game24_solvable(&next)) return true;
    }
    return false;
}

typedef struct {
    esp_str rest;
    int depth;
    game24_expression *whole;
} reader;

static int peek(reader *r) {
    r->rest = esp_str_trim(r->rest);
    return r->rest.len ? (unsigned char)*r->rest.ptr : '=';
}

static bool accept(reader *r, const char *spelling) {
    peek(r);
    if (!esp_str_starts(r->rest, esp_cstr(spelling))) return false;
    r->rest = esp_str_from(r->rest, strlen(spelling));
    return true;
}

static char take_sign(reader *r, bool of_product) {
    if (!of_product && accept(r, "+")) return '+';
    if (!of_product && (accept(r, "-") || accept(r, "\u2212"))) return '-';
    if (of_product && (accept(r, "*") || accept(r, "x") || accept(r, "\u00D7"))) return '*';
    if (of_product && (accept(r, "/") || accept(r, "\u00F7"))) return '/';
    return 0;
}

static game24_expression read_chain(reader *r, bool of_product);

static game24_expression read_operand(reader *r) {
    const bool negative = accept(r, "-");
    game24_expression e = {none};
    if (r->depth < DEEPEST && accept(r, "(")) {
        r->depth++;
        e = read_chain(r, false);
        r->depth--;
        if (!accept(r, ")")) e.value = none;
    } else if (esp_is_digit(peek(r))) {
        e.value.under = 1;
        for (; r->rest.len && esp_is_digit(*r->rest.ptr); r->rest = esp_str_from(r->rest, 1))
            e.value = reduced((__int128)e.value.over * 10 + (*r->rest.ptr - '0'), e.value.under);
        if (r->whole->leaf_count++ < GAME24_NUMBERS) esp_game24_insert(&r->whole->leaves, e.value);
    }
    return negative ? (game24_expression){{-e.value.over, e.value.under}} : e;
}

static game24_expression read_chain(reader *r, bool of_product) {
    game24_expression e = of_product ? read_operand(r) : read_chain(r, true);
    for (char sign; e.value.under && (sign = take_sign(r, of_product));) {
        const game24_number right = (of_product ? read_operand(r) : read_chain(r, true)).value;
        e = (game24_expression){apply_sign(e.value, sign, right), e.value, right, sign};
    }
    return e;
}

bool esp_game24_parse(esp_str text, game24_expression *out) {
    game24_expression whole = {none};
    reader r = {text, 0, &whole};
    *out = read_chain(&r, false);
    out->leaves = whole.leaves;
    out->leaf_count = whole.leaf_count;
    return out->value.under && peek(&r) == '=';
}
