/* A tree of thought. A thought is a sub-question, with the notes that one search and one read add
 * to those of its path. */
#include "agent/research/edits.h"
#include "agent/research/inquiry.h"
#include "agent/search/search.h"
#include "base/top.h"

enum { BREADTH = 3, DEPTH = 2, EVALUATIONS = 8, SIMULATIONS = 200, LEAST_TERMS = 2 };

typedef struct {
    esp_notes notes;
    const esp_candidate *read;
    esp_sentences next; /* the sub-questions that may follow, unless the generator proposes them */
} thought;

typedef struct {
    esp_inquiry *q;
    esp_search search;
    esp_sentences parts; /* of the question */
    double best;
} question_tree;

/* The length of a conjunction or a stop between clauses at the start of a text, or 0. */
static size_t break_at(esp_str text) {
    static const char *const breaks[] = {" and ", " or ", " but ", " while ", " whereas ",
                                         ", ",    "; ",   "? ",    ". "};
    for (size_t i = 0; i < ESP_COUNT(breaks); i++)
        if (esp_caseless_starts(text, esp_cstr(breaks[i]))) return strlen(breaks[i]) - 1;
    return 0;
}

/* A part with too few terms to search for stays with its neighbour. */
static esp_status split_question(question_tree *p, esp_error *err) {
    const esp_findings *f = &p->q->findings;
    const esp_str text = f->question.text;
    for (size_t start = 0, at = 0; at <= text.len; at++) {
        const size_t gap = break_at(esp_str_from(text, at));
        const esp_str part = esp_str_trim(esp_str_slice(text, start, at));
        esp_words words = {0};
        if (!gap && at < text.len) continue;
        ESP_TRY(esp_words_of(f->library->analyser, f->arena, part, &words, err));
        if (words.len >= LEAST_TERMS) {
            ESP_PUSH(f->arena, p->parts, part);
            start = at + gap;
            at += gap - (gap > 0);
        } else if (!gap && p->parts.len) {
            esp_str *last = &p->parts.items[p->parts.len - 1];
            last->len = (size_t)(text.ptr + text.len - last->ptr);
        }
    }
    return ESP_OK;
}

/* The words of a text that no note has, and the sum of their idf. */
static esp_status uncovered(const esp_findings *f, const esp_notes *notes, esp_str text,
                            esp_words *out, float *mass, esp_error *err) {
    esp_words all = {0};
    ESP_TRY(esp_words_of(f->library->analyser, f->arena, text, &all, err));
    for (size_t w = 0; w < all.len; w++) {
        bool is_covered = false;
        double idf;
        for (size_t i = 0; i < notes->len; i++)
            is_covered |= esp_bag_count(&notes->items[i].sentence.bag, all.items[w].key) > 0;
        if (is_covered) continue;
        ESP_TRY(esp_findings_idf(f, &all.items[w], &idf, err));
        ESP_PUSH(f->arena, *out, all.items[w]);
        *mass += (float)idf;
    }
    return ESP_OK;
}

/* The parts that the notes cover least, and then whatever terms they lack. */
static esp_status list_next(const question_tree *p, thought *t, esp_error *err) {
    const esp_findings *f = &p->q->findings;
    int32_t order[BREADTH];
    esp_words words = {0};
    esp_str rest;
    float *masses;
    ESP_ALLOC(f->arena, masses, p->parts.len);
    for (size_t i = 0; i < p->parts.len; i++)
        ESP_TRY(uncovered(f, &t->notes, p->parts.items[i], &(esp_words){0}, &masses[i], err));
    const size_t count = esp_top(order, BREADTH, masses, p->parts.len);
    for (size_t i = 0; i < count && masses[order[i]] > 0; i++)
        ESP_PUSH(f->arena, t->next, p->parts.items[order[i]]);
    ESP_TRY(uncovered(f, &t->notes, f->question.text, &words, &(float){0}, err));
    ESP_TRY(esp_query_with(f->arena, ESP_STR(""), words.items, words.len, &rest, err));
    if (words.len && t->next.len < BREADTH) ESP_PUSH(f->arena, t->next, rest);
    return ESP_OK;
}

static esp_status propose(esp_inquiry *q, const thought *before, size_t action, esp_str *out,
                          esp_error *err) {
    esp_generator_request c = {
        "Write one simpler question whose answer would help with the question "
        "below, and which the notes do not answer yet.",
        q->findings.question.text, .cue = "Simpler question:", (int64_t)action};
    esp_buf b = {q->arena};
    for (size_t i = 0; i < before->notes.len; i++) {
        esp_buf_text(&b, "Note: ");
        esp_buf_add_quoted(&b, before->notes.items[i].sentence.text, true);
        esp_buf_char(&b, '\n');
    }
    ESP_TRY(esp_buf_finish(&b, &c.content, err));
    return esp_inquiry_propose(q, c, out, err);
}

/* Whether its path has read that, or an elder sibling, whose notes would be much the same. */
static bool is_spent(const esp_search_node *node, const esp_candidate *c) {
    for (const esp_search_node *up = node->parent; up; up = up->parent)
        if (((const thought *)up->state)->read == c) return true;
    for (size_t a = 0; a < node->action; a++)
        if (node->parent->children[a] &&
            ((const thought *)node->parent->children[a]->state)->read == c)
            return true;
    return false;
}

static esp_status follow(esp_inquiry *q, esp_search_node *node, thought *t, double *quality,
                         esp_error *err) {
    const thought *before = node->parent->state;
    esp_str text = q->tools->generator ? (esp_str){0} : before->next.items[node->action];
    esp_candidates list;
    esp_aim aim;
    t->notes = before->notes;
    if (q->tools->generator) ESP_TRY(propose(q, before, node->action, &text, err));
    ESP_TRY(esp_aim_at(&q->tools->library, q->arena, text.len ? text : q->findings.question.text,
                       &aim, err));
    ESP_TRY(esp_inquiry_search(q, aim.text, &list, err));
    *quality = esp_findings_quality(&q->findings, list);
    for (size_t i = 0; i < list.len; i++) {
        if (is_spent(node, list.items[i])) continue;
        t->read = list.items[i];
        return esp_inquiry_read(q, list.items[i], &aim, &t->notes, err);
    }
    return ESP_OK;
}

static esp_status evaluate(void *context, esp_search_node *node, esp_error *err) {
    question_tree *p = context;
    esp_inquiry *q = p->q;
    const int64_t failures = q->failed_searches;
    double quality = 0, coverage;
    thought *t;
    ESP_ALLOC(q->arena, t, 1);
    node->state = t;
    t->notes = q->notes;
    if (node->parent) ESP_TRY(follow(q, node, t, &quality, err));
    if (q->failed_searches > failures) p->search.left = 0;
    ESP_TRY(esp_notes_coverage(&t->notes, &q->findings, &q->findings.question.bag, &coverage, err));
    const double value = (quality + coverage) / 2;
    if (value > p->best) q->notes = t->notes;
    p->best = fmax(p->best, value);
    if (node->depth < DEPTH && !q->tools->generator) ESP_TRY(list_next(p, t, err));
    if (node->depth < DEPTH) node->count = q->tools->generator ? BREADTH : t->next.len;
    *(node->count ? &node->value : &node->reward) = value;
    return ESP_OK;
}

esp_status esp_inquiry_think(esp_inquiry *q, esp_error *err) {
    static const esp_search_config config = {.simulations = SIMULATIONS,
                                             .depth = DEPTH,
                                             .exploration = ESP_UCT_EXPLORATION,
                                             .discount = 1};
    question_tree p = {q, .best = -1};
    p.search = (esp_search){q->arena,          &config,     evaluate,      &p,
                            q->tools->monitor, EVALUATIONS, .widens = true};
    ESP_TRY(split_question(&p, err));
    ESP_TRY(esp_search_begin(&p.search, 0, err));
    return esp_search_run(&p.search, &(esp_search_node *){NULL}, err);
}
