#include "retrieval/html.h"
#include "retrieval/web/charset.h"
#include "support/check.h"

static esp_document read_page(esp_str page, const char *charset) {
    esp_document document;
    assert_ok(esp_html_read(test_arena, page, charset, &document, &test_err));
    return document;
}

#define assert_reads(page, want) assert_str(read_page(ESP_STR(page), NULL).text, want)

TEST(a_page_gives_its_title_and_paragraphs) {
    const esp_document page = read_page(
        ESP_STR("<!DOCTYPE html><html><head><title> Pears &amp;\n a <b> tag </title></head><body>"
                "<h1>Pears</h1><p>One <b>t</b>wo\n <i>three</i> <a href='x'>four</a>.<p>Five<br>six"
                "<br><br>seven<ul><li>a<li>b</ul><table><tr><td>1<td>2<tr><th>3<td>4</table>"
                "<pre>x = 1\r\ny = 2</pre><title>Second</title>"),
        NULL);
    assert_str(page.title, "Pears & a <b> tag");
    assert_str(page.text, "Pears\n\nOne two three four.\n\nFive\nsix\n\nseven\n\na\n\nb\n\n"
                          "1 2\n3 4\n\nx = 1\ny = 2");
    assert_reads("", "");
    assert_reads("just words", "just words");
}

TEST(what_is_not_content_is_dropped) {
    assert_reads("<header>h</header><nav><ul><li>n</ul></nav><p>kept</p><form><p>f</form>"
                 "<script>if (a</b) x = '</div><p>no'</script><STYLE>p{}</STYLE ><!-- c > d -->"
                 "<template><p>t</template><noscript><p>n</noscript><footer>f</footer>",
                 "kept");
    const esp_document icon = read_page(ESP_STR("a<svg><title>i</title><g/></svg>b<svg/>"), NULL);
    assert_str(icon.title, "");
    assert_str(icon.text, "a b");
    assert_reads("<nav><nav>a</nav>b</nav>c", "c");
    assert_reads("<form>Name: <input></form>", "");
}

TEST(a_page_that_is_all_one_form_is_kept) {
    const char *page = esp_format(test_arena, "<form><nav>n</nav><p>%0300d</p></form>", 7);
    assert_int_equal(read_page(esp_cstr(page), NULL).text.len, 300);
}

TEST(messy_markup_reads_as_in_a_browser) {
    assert_reads("<nav><div>menu</nav>text", "text");
    assert_reads("<div><nav>menu</div>text", "text");
    assert_reads("<p>1 < 2 & 3 <4 AT&T", "1 < 2 & 3 <4 AT&T");
    assert_reads("<p title=\"a > b\" x='<p>'>c</body></html><p>d", "c\n\nd");
    assert_reads("<?xml version='1.0'?><!-->a<!-- --!>b<![endif]>c<!-- never closed", "abc");
    assert_reads("a</p>b</span>c<a href=\"never closed", "a\n\nbc");
    assert_reads("<head><title>t</head><body>a", "a");
    assert_reads("<!DOCTYPE a SYSTEM 'a.dtd'>&x;", "&x;");
}

TEST(references_become_characters) {
    assert_reads("&eacute;&lt;p&gt;&amp;lt;&apos;", "é<p>&lt;'");
    assert_reads("&lpar;&check;&fjlig;&Afr;&LT;b&GT;", "(✓fj𝔄<b>");
    assert_reads("&copy 2020&nbspx &notit; &bogus; &#; &", "© 2020 x ¬it; &bogus; &#; &");
    assert_reads("&#65&#x42;&#150;&#0;&#xD800;&#99999999999;", "AB–���");
    assert_reads("hy&shy;phen&nbsp; &#1;x", "hyphen x");
}

TEST(the_encoding_comes_from_the_mark_the_server_or_the_page) {
    assert_reads("\xC3\xA9", "é");
    assert_reads("<meta charset=latin1>\xE9\x93", "é“");
    assert_reads("<META http-equiv=Content-Type content='text/html; charset=koi8-r'>\xC4", "д");
    assert_reads("<meta charset=\"Shift_JIS\">\x93\xFA", "日");
    assert_reads("<!-- <meta charset=latin1> --><meta charset=nonsense>\xC3\xA9", "é");
    assert_reads("<meta charset=utf-16>\xC3\xA9", "é");
    assert_reads("\xFF\xFE<\0p\0>\0\xE9\0", "é");
    assert_reads("\xFE\xFF\0<\0p\0>\0\xE9", "é");
    assert_str(read_page(ESP_STR("<meta charset=utf-8>\xE9"), "ISO-8859-1").text, "é");
    assert_str(read_page(ESP_STR("\xEF\xBB\xBF\xC3\xA9"), "ISO-8859-1").text, "é");
}

TEST(bytes_that_are_no_text_are_refused) {
    esp_document page;
    assert_fails(esp_html_read(test_arena, ESP_STR("<p>caf\xE9"), NULL, &page, &test_err),
                 ESP_ERR_INPUT, "not valid UTF-8 at byte 6");
    assert_fails(esp_html_read(test_arena, ESP_STR("a\x93"), "shift_jis", &page, &test_err),
                 ESP_ERR_INPUT, "at byte 1");
    assert_fails(esp_html_read(test_arena, ESP_STR("a\0b"), NULL, &page, &test_err), ESP_ERR_INPUT,
                 "NUL");
    esp_str text;
    const esp_charset_rule rule = {.forgives = true};
    assert_ok(esp_charset_decode(test_arena, ESP_STR("caf\xE9"), rule, &text, &test_err));
    assert_str(text, "café");
    assert_ok(esp_charset_decode(test_arena, ESP_STR("\xC3\xA9\xE9"), rule, &text, &test_err));
    assert_str(text, "é�");
}

static esp_document read_repeats(const char *first, const char *middle, const char *second) {
    esp_buf page = {test_arena};
    for (int i = 0; i < 100000; i++) esp_buf_text(&page, first);
    esp_buf_text(&page, middle);
    for (int i = 0; i < 100000; i++) esp_buf_text(&page, second);
    esp_buf_text(&page, "end");
    return read_page((esp_str){page.ptr, page.len}, NULL);
}

TEST(nesting_has_no_limit) {
    assert_str(read_repeats("<div><b>", "deep", "</i></ul>").text, "deep\n\nend");
    assert_str(read_repeats("<div>", "<nav>no</nav>deep", "</div>").text, "deep\n\nend");
    assert_str(read_repeats("<nav>", "no", "</nav>").text, "end");
    assert_str(read_repeats("<ul><table>", "<nav>no<p>no</nav>", "</ul>").text, "end");
    assert_int_equal(read_repeats("é", "", "日").text.len, 500003);
}

TEST_MAIN(CASE(a_page_gives_its_title_and_paragraphs), CASE(what_is_not_content_is_dropped),
          CASE(a_page_that_is_all_one_form_is_kept), CASE(messy_markup_reads_as_in_a_browser),
          CASE(references_become_characters),
          CASE(the_encoding_comes_from_the_mark_the_server_or_the_page),
          CASE(bytes_that_are_no_text_are_refused), CASE(nesting_has_no_limit))
