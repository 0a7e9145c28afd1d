#include "retrieval/html.h"

#include "retrieval/web/charset.h"
#include "retrieval/web/markup.h"

#include <errno.h>
#include <libxml/HTMLparser.h>
#include <limits.h>
#include <pthread.h>
#include <utf8proc.h>

/* Some sites wrap a whole page in one form. This much text in forms, and none outside, is that. */
enum { PAGE_IN_A_FORM = 200 };

typedef enum { NO_GAP, SPACE, NEW_LINE, BLANK_LINE } gap;

/* Text whose white space is written only once something follows it. */
typedef struct {
    esp_buf text;
    gap pending;
} prose;

/* No tree is built, so nesting costs no stack. */
typedef struct {
    prose title, body, forms;
    size_t open[ESP_TAG_KINDS]; /* elements of each kind */
    bool has_title;
} reader;

static void widen(prose *p, gap to) { p->pending = ESP_MAX(p->pending, to); }

static void end_line(prose *p) { p->pending = p->pending >= NEW_LINE ? BLANK_LINE : NEW_LINE; }

static void add_character(prose *p, int32_t code, bool keeps_lines) {
    static const char *const gaps[] = {"", " ", "\n", "\n\n"};
    const utf8proc_category_t category = utf8proc_category(code);
    if (code == '\n' && keeps_lines) {
        end_line(p);
    } else if (category == UTF8PROC_CATEGORY_CC ||
               (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP)) {
        widen(p, SPACE);
    } else if (code != 0xAD && code != 0x200B && code != 0xFEFF) { /* unseen, but split words */
        if (p->text.len) esp_buf_text(&p->text, gaps[p->pending]);
        p->pending = NO_GAP;
        esp_buf_add_code_point(&p->text, code);
    }
}

/* Where text goes at present; NULL for nowhere. */
static prose *target_of(reader *r) {
    if (r->open[ESP_TAG_ASIDE]) return NULL;
    if (r->open[ESP_TAG_TITLE]) return r->has_title ? NULL : &r->title;
    return r->open[ESP_TAG_FORM] ? &r->forms : &r->body;
}

static void on_text(void *object, const xmlChar *bytes, int len) {
    reader *r = object;
    prose *target = target_of(r);
    for (utf8proc_ssize_t at = 0, step; target && at < len; at += step) {
        int32_t code;
        step = utf8proc_iterate(bytes + at, len - at, &code);
        if (step < 1) return;
        add_character(target, esp_windows_1252(code),
                      r->open[ESP_TAG_PRE] && !r->open[ESP_TAG_TITLE]);
    }
}

static void on_tag(reader *r, const char *name, bool opens) {
    const esp_tag_kind kind = esp_tag_kind_of(name);
    if (opens) r->open[kind]++;
    if (!opens && r->open[kind]) r->open[kind]--;
    if (kind == ESP_TAG_TITLE && !opens) r->has_title = r->title.text.len > 0;

    prose *target = target_of(r);
    if (!target || kind == ESP_TAG_INLINE || kind == ESP_TAG_TITLE) return;
    if (kind == ESP_TAG_CELL || !strcmp(name, "svg")) /* an icon may stand within a sentence */
        widen(target, SPACE);
    else if (opens && !strcmp(name, "br"))
        end_line(target);
    else
        widen(target, kind == ESP_TAG_LINE ? NEW_LINE : BLANK_LINE);
}

static void on_start(void *object, const xmlChar *name, const xmlChar **attributes) {
    (void)attributes;
    on_tag(object, (const char *)name, true);
}

static void on_end(void *object, const xmlChar *name) { on_tag(object, (const char *)name, false); }

static void release_parser(void *parser) { htmlFreeParserCtxt(parser); }

static esp_status parse(esp_arena *scratch, esp_str bytes, const char *charset, reader *r,
                        esp_error *err) {
    esp_str page;
    ESP_TRY(esp_charset_decode(scratch, bytes, (esp_charset_rule){charset, true}, &page, err));
    ESP_TRY(esp_markup_simplify(scratch, page, &page, err));
    if (page.len > INT_MAX / 2)
        return esp_fail(err, ESP_ERR_INPUT, "it is too long for one page; split it");
    /* Without memory this parser may take a tag for a bad one, and errno is the only sign. The one
     * that takes a whole page at once goes round without end. */
    errno = 0;
    htmlParserCtxtPtr parser =
        htmlCreatePushParserCtxt(NULL, NULL, NULL, 0, NULL, XML_CHAR_ENCODING_UTF8);
    ESP_NEED(parser);
    ESP_TRY(esp_arena_defer(scratch, release_parser, parser, err));
    htmlCtxtUseOptions(parser, HTML_PARSE_RECOVER | HTML_PARSE_NOERROR | HTML_PARSE_NOWARNING |
                                   HTML_PARSE_NONET | HTML_PARSE_IGNORE_ENC | XML_PARSE_HUGE);
    /* With no other handlers, it has no way to load or print anything. */
    *parser->sax = (htmlSAXHandler){.startElement = on_start,
                                    .endElement = on_end,
                                    .characters = on_text,
                                    .ignorableWhitespace = on_text};
    parser->userData = r;
    htmlParseChunk(parser, page.ptr, (int)page.len, true);
    ESP_NEED(errno != ENOMEM && parser->errNo != XML_ERR_NO_MEMORY);
    return ESP_OK;
}

esp_status esp_html_read(esp_arena *arena, esp_str bytes, const char *charset, esp_document *out,
                         esp_error *err) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, xmlInitParser);
    *out = (esp_document){0};
    reader r = {{{arena}}, {{arena}}, {{arena}}};
    ESP_TRY(ESP_WITH_ARENA(parse, bytes, charset, &r, err));
    const bool is_in_form = !r.body.text.len && r.forms.text.len >= PAGE_IN_A_FORM;
    ESP_TRY(esp_buf_finish(&r.title.text, &out->title, err));
    return esp_buf_finish(is_in_form ? &r.forms.text : &r.body.text, &out->text, err);
}
