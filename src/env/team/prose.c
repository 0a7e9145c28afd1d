#include "env/team/prose.h"

#include <math.h>
#include <stdlib.h>
#include <utf8proc.h>

static const char stop_words[] =
    " a about above after again against all also am an and any are as at be because been before "
    "being below between both but by can could did do does down during each few for from had has "
    "have he her here hers him his how i if in into is it its just me more most my no nor not now "
    "of off on once only or other our out over own s same she should so some such t than that the "
    "their them then there these they this those through to too under until up us very was we "
    "were what when where which while who whom why will with would you your ";

/* Addition, example, explanation, cause, contrast, sequence, emphasis, summary, comparison,
 * concession, condition and time. No phrase is in two. */
static const char *const transitions[] = {
    "also|moreover|furthermore|besides|additionally|in addition|as well|what is more|on top of "
    "that|"
    "not only|along with|plus|together with|apart from|further",
    "for example|for instance|such as|to illustrate|as an example|including|specifically|e g|"
    "a case in point|as shown by|as seen in|to name one|by way of example|illustrated by",
    "that is|in other words|namely|i e|this means|which means|put simply|simply put|to clarify|"
    "to explain|put another way|more precisely|meaning that|in plain terms",
    "because|therefore|thus|hence|consequently|as a result|due to|owing to|for this reason|"
    "accordingly|thereby|so that|leads to|results in|that is why|thanks to",
    "however|but|yet|whereas|instead|conversely|in contrast|by contrast|on the other hand|"
    "on the contrary|unlike|rather than|alternatively|as opposed to",
    "first|second|third|firstly|secondly|thirdly|next|then|finally|lastly|to begin with|"
    "subsequently|afterwards|after that|in turn|initially",
    "indeed|in fact|notably|importantly|especially|above all|in particular|particularly|clearly|"
    "certainly|crucially|of course|significantly|undoubtedly",
    "overall|in summary|in short|in conclusion|to sum up|to summarize|to summarise|in brief|"
    "all in all|on the whole|ultimately|altogether|in essence|to conclude",
    "similarly|likewise|equally|in the same way|compared to|compared with|in comparison|just as|"
    "just like|similar to|by the same token|analogously|correspondingly|akin to",
    "although|though|despite|in spite of|admittedly|nevertheless|nonetheless|even so|granted|"
    "regardless|albeit|all the same|notwithstanding|that said",
    "if|unless|provided that|as long as|so long as|in case|otherwise|assuming|whether|"
    "on condition that|given that|depending on|supposing|in that case",
    "meanwhile|when|while|before|after|until|eventually|previously|currently|recently|"
    "at the same time|in the meantime|later|earlier|simultaneously|soon",
};

/* 1 from b to c, and falling to 0 at a and d. */
typedef struct {
    double a, b, c, d;
} trapezoid;

static const struct {
    size_t fewest, most;
    trapezoid length, variety;
    double enough_overlap;
} rules[] = {
    [ESP_TLDR] = {8, 256, {1.1, 1.6, 3.2, 5.0}, {1.3, 2.0, INFINITY, INFINITY}, 0.03},
    [ESP_ARXIV] = {128, 256, {0.8, 1.3, 1.6, 2.0}, {0.5, 0.7, 1.3, 1.7}, 0.23},
};

typedef struct {
    size_t words, characters;
    esp_str spaced; /* its words in lower case, with one space around each */
    ESP_VEC(esp_str) distinct;
} text;

static bool is_letter(int32_t c) {
    const utf8proc_category_t kind = utf8proc_category(c);
    return c == '_' || (kind >= UTF8PROC_CATEGORY_LU && kind <= UTF8PROC_CATEGORY_LO) ||
           (kind >= UTF8PROC_CATEGORY_ND && kind <= UTF8PROC_CATEGORY_NO);
}

static int by_spelling(const void *left, const void *right) {
    const esp_str *a = left, *b = right;
    const int order = memcmp(a->ptr, b->ptr, ESP_MIN(a->len, b->len));
    return order ? order : (a->len > b->len) - (a->len < b->len);
}

static esp_status read_text(esp_str reply, esp_arena *arena, text *t, esp_error *err) {
    esp_buf b = {arena};
    *t = (text){0};
    esp_buf_char(&b, ' ');
    for (size_t at = 0; at < reply.len && !b.failed; t->characters++) {
        const uint8_t *bytes = (const uint8_t *)reply.ptr + at;
        uint8_t lower[4];
        int32_t c;
        const ssize_t size = utf8proc_iterate(bytes, (ssize_t)(reply.len - at), &c);
        t->words += !esp_is_space(*bytes) && (!at || esp_is_space(bytes[-1]));
        if (size > 0 && is_letter(c))
            esp_buf_add(&b, (esp_str){(char *)lower,
                                      (size_t)utf8proc_encode_char(utf8proc_tolower(c), lower)});
        else if (b.ptr[b.len - 1] != ' ')
            esp_buf_char(&b, ' ');
        at += (size_t)ESP_MAX(size, 1);
    }
    if (!b.failed && b.ptr[b.len - 1] != ' ') esp_buf_char(&b, ' ');
    ESP_TRY(esp_buf_finish(&b, &t->spaced, err));
    for (size_t at = 0, end; at + 1 < t->spaced.len; at = end) {
        end = esp_str_find(t->spaced, ESP_STR(" "), at + 1);
        ESP_PUSH(arena, t->distinct, esp_str_slice(t->spaced, at, end + 1)); /* with its spaces */
    }
    if (!t->distinct.len) return ESP_OK;
    esp_str *words = t->distinct.items;
    size_t kept = 1;
    qsort(words, t->distinct.len, sizeof *words, by_spelling);
    for (size_t i = 1; i < t->distinct.len; i++)
        if (!esp_str_equal(words[i], words[kept - 1])) words[kept++] = words[i];
    t->distinct.len = kept;
    return ESP_OK;
}

static bool has_any(esp_str spaced, esp_str phrases) {
    for (size_t at = 0, end; at < phrases.len; at = end + 1) {
        end = ESP_MIN(esp_str_find(phrases, ESP_STR("|"), at), phrases.len);
        const esp_str phrase = esp_str_slice(phrases, at, end);
        for (size_t k = 0; (k = esp_str_find(spaced, phrase, k + 1)) != ESP_NOT_FOUND;)
            if (spaced.ptr[k - 1] == ' ' && spaced.ptr[k + phrase.len] == ' ') return true;
    }
    return false;
}

static double overlap_of(const text t[2]) {
    double both = 0, each = 0;
    for (size_t k = 0; k < 2; k++) {
        for (size_t i = 0; i < t[k].distinct.len; i++) {
            const esp_str word = t[k].distinct.items[i];
            if (esp_str_find(esp_cstr(stop_words), word, 0) != ESP_NOT_FOUND) continue;
            each++;
            both += k && esp_str_find(t[0].spaced, word, 0) != ESP_NOT_FOUND;
        }
    }
    return each > 0 ? both / (each - both) : 1;
}

esp_status esp_prose_measure(esp_genre genre, const esp_str replies[2], esp_arena *arena,
                             esp_prose *out, esp_error *err) {
    text t[2];
    for (size_t i = 0; i < 2; i++) ESP_TRY(read_text(replies[i], arena, &t[i], err));
    *out = (esp_prose){{t[0].words, t[1].words},
                       (double)t[1].characters / (double)ESP_MAX(t[0].characters, 1),
                       (double)t[1].distinct.len / (double)ESP_MAX(t[0].distinct.len, 1),
                       .overlap = overlap_of(t)};
    for (size_t i = 0; i < ESP_COUNT(transitions); i++)
        out->transitions += has_any(t[1].spaced, esp_cstr(transitions[i])) ||
                            (genre == ESP_ARXIV && has_any(t[0].spaced, esp_cstr(transitions[i])));
    return ESP_OK;
}

/* Below 0 outside it. */
static double height(trapezoid t, double x) {
    if (x < t.b) return (x - t.a) / (t.b - t.a);
    return x <= t.c ? 1 : (t.d - x) / (t.d - t.c);
}

double esp_prose_reward(esp_genre genre, esp_prose p, int *levels) {
    bool within = true;
    for (size_t i = 0; i < 2; i++)
        within &= p.words[i] >= rules[genre].fewest && p.words[i] <= rules[genre].most;
    const double flow = p.transitions ? 0.4 + 0.05 * (p.transitions - 1) : 0;
    const double gains[] = {within ? 0.5 : -1, height(rules[genre].length, p.length),
                            0.5 * height(rules[genre].variety, p.variety),
                            0.4 * flow + 0.6 * fmin(p.overlap / rules[genre].enough_overlap, 1)};
    double reward = 0;
    for (*levels = 0; *levels < (int)ESP_COUNT(gains) && gains[*levels] >= 0; ++*levels)
        reward += gains[*levels];
    return reward;
}
