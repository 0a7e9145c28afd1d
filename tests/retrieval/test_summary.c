#include "retrieval/summary.h"
#include "support/check.h"
#include "support/shelves.h"

static esp_sentences split(const char *text, esp_ids starts, size_t limit) {
    esp_sentences all;
    assert_ok(esp_split_sentences(test_arena, esp_cstr(text), starts, limit, &all, &test_err));
    return all;
}

static esp_str joined(esp_sentences all) {
    esp_buf b = {test_arena};
    for (size_t i = 0; i < all.len; i++) esp_buf_printf(&b, "%.*s|", ESP_STR_ARG(all.items[i]));
    return (esp_str){b.ptr, b.len};
}

TEST(sentences_end_before_a_capital_a_digit_or_a_blank_line) {
    assert_str(joined(split(" It is 3.5 m, e.g. long. 2 came!\nÉtna? yes\r\n\r\nno\nend ",
                            (esp_ids){0}, 99)),
               "It is 3.5 m, e.g. long.|2 came!|Étna? yes|no\nend|");
    assert_str(joined(split("東京です。はい", (esp_ids){0}, 99)), "東京です。|はい|");
    assert_str(joined(split("aaa bbb ccc ééééé", (esp_ids){0}, 7)), "aaa bbb|ccc é|ééé|é|");
    assert_str(joined(split("A. B c", (esp_ids){(int32_t[]){0, 5}, 2}, 99)), "A. B|c|");
    assert_str(joined(split("a. Dr. J. Bo c", (esp_ids){(int32_t[]){0, 50}, 2}, 99)),
               "a.|Dr. J. Bo c|");
}

TEST(chunks_overlap_by_a_sentence_where_there_is_room) {
    esp_text_chunks chunks;
    esp_sentences texts = {0};
    assert_ok(esp_pack_chunks(test_arena, split("Aa. Bb. Cc. Dddddddddd. E.", (esp_ids){0}, 99), 8,
                              true, &chunks, &test_err));
    texts.items = test_alloc(chunks.len, sizeof(esp_str));
    for (; texts.len < chunks.len; texts.len++)
        texts.items[texts.len] = chunks.items[texts.len].text;
    assert_str(joined(texts), "Aa. Bb.|Bb. Cc.|Dddddddddd.|E.|");
}

static esp_findings read_all(const char *const *texts, const char *question, esp_notes *notes) {
    esp_library *l = test_alloc(1, sizeof *l);
    esp_findings f;
    esp_hits hits = {0};
    esp_candidates list;
    *l = test_library(texts);
    assert_ok(esp_findings_begin(l, test_arena, esp_cstr(question), &f, &test_err));
    assert_ok(esp_backend_search(l->backend, test_arena, f.question.text, 20, 0, &hits, &test_err));
    assert_ok(esp_findings_add(&f, hits, &list, &test_err));
    for (size_t i = 0; i < list.len; i++) {
        assert_ok(esp_findings_fetch(&f, list.items[i], &test_err));
        assert_ok(esp_notes_take(notes, &f, &f.question, list.items[i], &(esp_text_chunks){0},
                                 &test_err));
    }
    return f;
}

static const char *const orchard[] = {
    "Quince trees flower in May.[7] Bees are busy. Quince fruit ripens in argv[1] [0, 1] October.",
    "Medlar fruit ripens after frost. Owls hunt.", "Nothing here.", NULL};

TEST(an_extract_cites_each_sentence_and_drops_the_pages_own_marks) {
    esp_notes notes = {0};
    esp_summary s;
    const esp_findings f = read_all(orchard, "quince medlar", &notes);
    assert_ok(esp_summary_extract(&f, &notes, &s, &test_err));
    assert_str(s.text, "Quince trees flower in May. Bees are busy. [1] Quince fruit ripens in "
                       "argv⟦1⟧ [0, 1] October. [1] Medlar fruit ripens after frost. [2]");
    assert_int_equal(s.sources.len, 2);
    assert_str(s.sources.items[1]->hit.id, "1");
}

TEST(a_repeat_loses_to_a_new_sentence_and_a_full_list_drops_its_weakest) {
    esp_notes notes = {0};
    read_all(
        (const char *[]){"Red green blue paint. Red green blue paint too. Pink grey walls.", NULL},
        "red green blue pink grey", &notes);
    assert_int_equal(notes.len, 2);
    assert_str(notes.items[1].sentence.text, "Pink grey walls.");
    notes = (esp_notes){{{.relevance = 0.5}, {.relevance = 0.1}, {.relevance = 0.9}}, 3};
    esp_notes_trim(&notes, 2);
    assert_near(notes.items[0].relevance + notes.items[1].relevance, 1.4, 1e-9);
}

TEST(a_generated_sentence_must_cite_a_note_that_bears_it_out) {
    static const char *const cases[][2] = {
        {"Medlar ripens after frost [3]. Owls eat mice [3]. Quince trees flower.",
         "Medlar ripens after frost. [1]"},
        {"Medlar ripens. [3] Quince flowers in May. [1]",
         "Medlar ripens. [1] Quince flowers in May. [2]"},
        {"[1] Quince trees flower\n[3] Medlar ripens", "Quince trees flower [1] Medlar ripens [2]"},
        {"Quince and medlar ripen[1, 2][3].", "Quince and medlar ripen. [1][2]"},
        {"Medlar ripens after frost [1]. Medlar ripens [4]. Medlar ripens [3][0]. Medlar "
         "[99999999999]. [3",
         ""},
    };
    esp_notes notes = {0};
    const esp_findings f = read_all(orchard, "quince medlar", &notes);
    assert_int_equal(notes.len, 3);
    for (size_t i = 0; i < ESP_COUNT(cases); i++) {
        esp_summary s;
        assert_ok(esp_summary_check(&f, &notes, esp_cstr(cases[i][0]), &s, &test_err));
        assert_str(s.text, cases[i][1]);
    }
}

TEST_MAIN(CASE(sentences_end_before_a_capital_a_digit_or_a_blank_line),
          CASE(chunks_overlap_by_a_sentence_where_there_is_room),
          CASE(an_extract_cites_each_sentence_and_drops_the_pages_own_marks),
          CASE(a_repeat_loses_to_a_new_sentence_and_a_full_list_drops_its_weakest),
          CASE(a_generated_sentence_must_cite_a_note_that_bears_it_out))
