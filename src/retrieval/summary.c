#include "retrieval/summary.h"

#include <math.h>

#define LEAST_SHARE_OF_BEST 0.4 /* of the weight of a note in an extract */

/* The length of a mark such as [1] or [1, 3] at the start of a text, or 0. Bit n of *numbers is set
 * for each n in it, and bit 0 for one that no note can have. */
static size_t read_mark(esp_str text, unsigned *numbers) {
    size_t at = 1;
    *numbers = 0;
    if (!esp_str_starts(text, ESP_STR("["))) return 0;
    for (;;) {
        const size_t start = at;
        unsigned n = 0;
        for (; at < text.len && esp_is_digit(text.ptr[at]); at++)
            n = ESP_MIN(10 * n + (unsigned)(text.ptr[at] - '0'), 100);
        if (at == start || at == text.len) return 0;
        *numbers |= 1U << (n <= ESP_MOST_NOTES ? n : 0);
        if (text.ptr[at] == ']') return at + 1;
        if (text.ptr[at++] != ',') return 0;
        at += at < text.len && text.ptr[at] == ' ';
    }
}

static void drop_spaces(esp_buf *out) {
    while (out->len && out->ptr[out->len - 1] == ' ') out->len--;
}

void esp_buf_add_unmarked(esp_buf *out, esp_str text) {
    for (size_t at = 0; at < text.len; at++) {
        const size_t mark = read_mark(esp_str_from(text, at), &(unsigned){0});
        if (!mark || memchr(text.ptr + at, ',', mark)) {
            esp_buf_char(out, text.ptr[at]);
            continue;
        }
        drop_spaces(out);
        at += mark - 1;
    }
}

/* A page's own [3] would pass for one of our marks, and to a model so would [1, 2]. One right after
 * a stop is a footnote's, and goes. The rest may be facts, and get other brackets. */
void esp_buf_add_quoted(esp_buf *out, esp_str text, bool for_a_model) {
    for (size_t at = 0; at < text.len; at++) {
        const size_t mark = read_mark(esp_str_from(text, at), &(unsigned){0});
        const bool is_list = mark && memchr(text.ptr + at, ',', mark);
        if (!mark || (is_list && !for_a_model)) {
            if ((unsigned char)text.ptr[at] <= ' ') drop_spaces(out);
            esp_buf_char(out, (char)ESP_MAX((unsigned char)text.ptr[at], ' '));
            continue;
        }
        if (is_list || !out->len || !strchr(".,;:!?", out->ptr[out->len - 1]))
            esp_buf_printf(out, "⟦%.*s⟧", (int)mark - 2, text.ptr + at + 1);
        at += mark - 1;
    }
}

/* Appends a sentence with the marks of the notes in `cited`, whose bit 1 is the first. */
static esp_status cite(esp_buf *b, esp_str sentence, const esp_notes *notes, unsigned cited,
                       esp_summary *out, esp_error *err) {
    unsigned shown = 0;
    if (b->len) esp_buf_char(b, ' ');
    esp_buf_add_quoted(b, sentence, false);
    esp_buf_char(b, ' ');
    for (size_t i = 0; i < notes->len; i++) {
        const esp_candidate *source = notes->items[i].source;
        size_t n = 0;
        if (!(cited >> (i + 1) & 1)) continue;
        while (n < out->sources.len && !esp_str_equal(esp_cited_id(&out->sources.items[n]->hit),
                                                      esp_cited_id(&source->hit)))
            n++;
        if (n == out->sources.len) ESP_PUSH(b->arena, out->sources, (esp_candidate *)source);
        if (!(shown >> n & 1)) esp_buf_printf(b, "[%zu]", n + 1);
        shown |= 1U << n;
    }
    return ESP_OK;
}

/* "It is 300 metres tall" looks relevant wherever it stands, so its document counts too. */
static double weight_of(const esp_quote *note) {
    const float *of = note->source->features.of;
    return note->relevance *
           fmax(of[note->sentence.vector ? ESP_RANK_COSINE : ESP_RANK_COVERAGE], 0.01);
}

esp_status esp_summary_extract(const esp_findings *f, const esp_notes *notes, esp_summary *out,
                               esp_error *err) {
    esp_buf b = {f->arena};
    esp_notes ordered = *notes;
    double best = 0;
    *out = (esp_summary){0};
    for (size_t i = 0; i < notes->len; i++) {
        best = fmax(best, weight_of(&notes->items[i]));
        /* Two from one read go in the document's order. */
        if (i && notes->items[i].source == ordered.items[i - 1].source &&
            notes->items[i].sentence.text.ptr < ordered.items[i - 1].sentence.text.ptr) {
            ordered.items[i] = ordered.items[i - 1];
            ordered.items[i - 1] = notes->items[i];
        }
    }
    for (size_t i = 0; i < ordered.len; i++)
        if (weight_of(&ordered.items[i]) >= LEAST_SHARE_OF_BEST * best)
            ESP_TRY(cite(&b, ordered.items[i].sentence.text, &ordered, 2U << i, out, err));
    return esp_buf_finish(&b, &out->text, err);
}

typedef struct {
    size_t place; /* in the text without its marks, of a byte of the sentence that it belongs to */
    unsigned numbers;
} mark;
typedef ESP_VEC(mark) marks;

/* A mark belongs to what it follows, unless it starts a line. Each line becomes a paragraph. */
static esp_status lift_marks(esp_arena *arena, esp_str text, esp_str *bare, marks *out,
                             esp_error *err) {
    esp_buf b = {arena};
    for (size_t at = 0; at < text.len; at++) {
        unsigned numbers;
        const size_t len = read_mark(esp_str_from(text, at), &numbers);
        if (len) drop_spaces(&b);
        const bool leads = !b.len || b.ptr[b.len - 1] == '\n';
        if (len) {
            ESP_PUSH(arena, *out, (mark){b.len - !leads, numbers});
            at += len - 1;
        } else if (text.ptr[at] == '\n') {
            esp_buf_text(&b, "\n\n");
        } else if (!leads || text.ptr[at] != ' ') {
            esp_buf_char(&b, text.ptr[at]);
        }
    }
    return esp_buf_finish(&b, bare, err);
}

static esp_status is_borne_out(const esp_findings *f, const esp_notes *notes, esp_str sentence,
                               unsigned cited, bool *out, esp_error *err) {
    esp_notes own = {0};
    esp_bag bag;
    double share;
    for (size_t i = 0; i < notes->len; i++)
        if (cited >> (i + 1) & 1) own.items[own.len++] = notes->items[i];
    ESP_TRY(esp_bag_of(f->library->analyser, f->arena, sentence, &bag, err));
    ESP_TRY(esp_notes_coverage(&own, f, &bag, &share, err));
    *out = share >= 0.5 && !(cited & 1) && !(cited >> (notes->len + 1));
    return ESP_OK;
}

esp_status esp_summary_check(const esp_findings *f, const esp_notes *notes, esp_str text,
                             esp_summary *out, esp_error *err) {
    esp_buf b = {f->arena};
    esp_sentences sentences;
    marks all = {0};
    *out = (esp_summary){.is_generated = true};
    ESP_TRY(lift_marks(f->arena, text, &text, &all, err));
    ESP_TRY(esp_split_sentences(f->arena, text, (esp_ids){0}, ESP_CHUNK_BYTES, &sentences, err));
    for (size_t i = 0, next = 0; i < sentences.len; i++) {
        const esp_str s = sentences.items[i];
        unsigned cited = 0;
        bool passes;
        for (; next < all.len && text.ptr + all.items[next].place < s.ptr + s.len; next++)
            cited |= all.items[next].numbers;
        ESP_TRY(is_borne_out(f, notes, s, cited, &passes, err));
        if (passes) ESP_TRY(cite(&b, s, notes, cited, out, err));
    }
    return esp_buf_finish(&b, &out->text, err);
}

/* Drops the weakest notes until the request fits; *out has no `ptr` if it never does. */
static esp_status consult(const esp_findings *f, esp_notes *notes, esp_generator *generator,
                          esp_generator_request c, const char *const *words, esp_str *out,
                          esp_error *err) {
    c.question = f->question.text;
    for (*out = (esp_str){0}; notes->len; esp_notes_trim(notes, notes->len - 1)) {
        esp_buf b = {f->arena};
        for (size_t i = 0; i < notes->len; i++) {
            esp_buf_printf(&b, "[%zu] ", i + 1);
            esp_buf_add_quoted(&b, notes->items[i].sentence.text, true);
            esp_buf_char(&b, '\n');
        }
        ESP_TRY(esp_buf_finish(&b, &c.content, err));
        ESP_TRY(words ? esp_generator_choose(generator, f->arena, c, words, out, err)
                      : esp_generator_write(generator, f->arena, c, out, err));
        if (out->ptr) break;
    }
    return ESP_OK;
}

esp_status esp_summary_generate(const esp_findings *f, const esp_notes *notes,
                                esp_generator *generator, esp_summary *out, esp_error *err) {
    const esp_generator_request c = {
        "Answer in a few sentences, from these notes alone. End each sentence "
        "with the number of its note, such as [1].",
        .cue = "Answer:"};
    esp_notes shown = *notes;
    esp_str text;
    ESP_TRY(consult(f, &shown, generator, c, NULL, &text, err));
    ESP_TRY(esp_summary_check(f, &shown, text, out, err));
    return out->text.len ? ESP_OK : esp_summary_extract(f, notes, out, err);
}

esp_status esp_summary_contradicts(const esp_findings *f, const esp_notes *notes,
                                   esp_generator *generator, bool *out, esp_error *err) {
    static const char *const words[] = {"SUPPORT", "CONTRADICT"};
    const esp_generator_request c = {
        "Do these notes SUPPORT or CONTRADICT what the question claims? Reply "
        "with one of those two words.",
        .cue = "Reply:"};
    esp_notes shown = *notes;
    esp_str word;
    ESP_TRY(consult(f, &shown, generator, c, words, &word, err));
    *out = esp_str_equal(word, esp_cstr(words[1]));
    return ESP_OK;
}

void esp_summary_put_sources(const esp_summary *summary, esp_buf *out) {
    const esp_candidates sources = summary->sources;
    esp_put_open(out, "sources", '[');
    for (size_t i = 0; i < sources.len; i++) {
        esp_put_open(out, NULL, '{');
        esp_put_str(out, "id", esp_cited_id(&sources.items[i]->hit));
        esp_put_str(out, "title", sources.items[i]->hit.title);
        esp_put_str(out, "url", sources.items[i]->hit.url);
        esp_put_close(out, '}');
    }
    esp_put_close(out, ']');
}
