#include "support/check.h"

#include "base/json.h"
#include "base/rng.h"
#include "text/tokenizer.h"

#include <pthread.h>

/* JSON is written here with ' for ". */
#define VOCAB                                                                                      \
    "'vocab':{'<unk>':0,'▁':1,'a':2,'b':3,'ab':4,'▁ab':5,'<':6,'>':7,'s':8,'<0xC3>':9,"        \
    "'<0xA9>':10,'\\u0000':11,'aa':12}"
#define MODEL                                                                                      \
    "'model':{'type':'BPE','unk_token':'<unk>','byte_fallback':true,'fuse_unk':true," VOCAB        \
    ",'merges':['a b',['▁','ab'],'a a']}"
#define ADDED                                                                                      \
    "'added_tokens':[{'content':'<s>','special':true},{'content':'§','special':true},"            \
    "{'content':'s>>','special':true},{'content':'▁▁','normalized':false}]"
#define METASPACE "'pre_tokenizer':{'type':'Metaspace','replacement':'▁','prepend_scheme':'first'}"
#define TEMPLATE(ids)                                                                              \
    "'post_processor':{'type':'TemplateProcessing','special_tokens':{'<s>':{'ids':" ids "}},"      \
    "'single':[{'SpecialToken':{'id':'<s>'}},{'Sequence':{'id':'A'}}]}"
#define WHOLE "{" ADDED "," METASPACE "," TEMPLATE("[13]") "," MODEL "}"
#define WITH(stage) "{" stage "," MODEL "}"
#define WITH_MODEL(members) "{'model':{" members "}}"
#define WITH_REGEX(regex)                                                                          \
    WITH("'pre_tokenizer':{'type':'Split','behavior':'Isolated','pattern':{'Regex':'" regex "'}}")

static void write_json(const char *name, esp_str json) {
    char *text = test_alloc(json.len + 1, 1);
    memcpy(text, json.ptr, json.len);
    for (char *quote = text; (quote = strchr(quote, '\''));) *quote = '"';
    test_file(name, text);
}

static esp_status try_open(esp_str json, esp_tokenizer **tok) {
    write_json("tokenizer.json", json);
    return esp_tokenizer_open(test_arena, test_path("."), tok, &test_err);
}

static esp_tokenizer *open_json(const char *json) {
    esp_tokenizer *tok;
    assert_ok(try_open(esp_cstr(json), &tok));
    return tok;
}

static esp_str encode(const esp_tokenizer *tok, esp_str text, unsigned flags) {
    esp_ids ids = {0};
    esp_buf b = {test_arena};
    assert_ok(esp_tokenizer_encode(tok, test_arena, text, flags, &ids, &test_err));
    esp_put_ids(&b, NULL, ids.items, ids.len);
    assert_ok(esp_buf_finish(&b, &text, &test_err));
    return text;
}

static esp_str quote(const esp_tokenizer *tok, const char *text) {
    esp_buf b = {test_arena};
    esp_str quoted;
    esp_tokenizer_quote(tok, esp_cstr(text), &b);
    assert_ok(esp_buf_finish(&b, &quoted, &test_err));
    return quoted;
}

static esp_tokenizer *train(const char *text, int32_t size) {
    const char *const specials[] = {"<pad>", "<end>"};
    esp_str texts[] = {esp_cstr(text)}, json;
    esp_tokenizer *tok;
    assert_ok(esp_tokenizer_train(test_arena, texts, 1, specials, 2, size, &json, &test_err));
    test_file("tokenizer.json", json.ptr);
    assert_ok(esp_tokenizer_open(test_arena, test_path("."), &tok, &test_err));
    return tok;
}

TEST(encodes_with_merges_fallback_and_unk) {
    esp_tokenizer *tok = open_json(WHOLE);
    assert_str(encode(tok, ESP_STR("ab ab<s>ab"), 0), "[5,5,13,4]");
    assert_str(encode(tok, ESP_STR("aaa"), 0), "[1,12,2]");
    assert_str(encode(tok, ESP_STR("é\0xyb"), 0), "[1,9,10,11,0,3]");
    assert_str(encode(tok, ESP_STR("ab"), ESP_ENCODE_WRAP), "[13,5]");
    assert_str(encode(tok, ESP_STR("ab ab"), ESP_ENCODE_CONTINUE), "[4,5]");
    assert_str(encode(tok, (esp_str){0}, 0), "[]");
    assert_str(encode(tok, (esp_str){0}, ESP_ENCODE_WRAP), "[13]");
}

TEST(describes_its_tokens) {
    esp_tokenizer *tok = open_json(WHOLE);
    assert_int_equal(esp_tokenizer_size(tok), 17);
    assert_int_equal(esp_tokenizer_find(tok, ESP_STR("▁ab")), 5);
    assert_int_equal(esp_tokenizer_find(tok, ESP_STR("\0")), 11);
    assert_int_equal(esp_tokenizer_find(tok, ESP_STR("§")), 14);
    assert_int_equal(esp_tokenizer_find(tok, (esp_str){0}), -1);
    assert_true(esp_tokenizer_is_special(tok, 13));
    assert_false(esp_tokenizer_is_special(tok, 16) || esp_tokenizer_is_special(tok, 17) ||
                 esp_tokenizer_is_special(tok, -1));
    assert_str(esp_tokenizer_bytes(tok, 5), " ab");
    assert_str(esp_tokenizer_bytes(tok, 9), "\xC3");
    assert_str(esp_tokenizer_bytes(tok, 13), "<s>");
    assert_str(esp_tokenizer_bytes(tok, 16), "  ");
    assert_str(esp_tokenizer_bytes(tok, 17), "");
    assert_str(esp_tokenizer_bytes(tok, -1), "");
}

TEST(appends_and_refuses_bad_utf8) {
    esp_tokenizer *tok = open_json(WHOLE);
    esp_ids ids = {0};
    for (int i = 0; i < 2; i++)
        assert_ok(esp_tokenizer_encode(tok, test_arena, ESP_STR("ab"), 0, &ids, &test_err));
    assert_fails(
        esp_tokenizer_encode(tok, test_arena, ESP_STR("ab\xC3"), ESP_ENCODE_WRAP, &ids, &test_err),
        ESP_ERR_INPUT, "not UTF-8 at byte 3");
    assert_int_equal(ids.len, 2);
}

TEST(quoted_special_tokens_stay_text) {
    esp_tokenizer *tok = open_json(WHOLE);
    assert_str(quote(tok, "a b▁▁"), "a b▁▁");
    assert_str(quote(tok, "<s>>§"), "<\xFFs\xFF>>§\xFF");
    assert_str(quote(tok, "§\xFF\xC3"), "§\xFF\uFFFD\uFFFD");
    assert_str(encode(tok, quote(tok, "<s>>§"), 0), "[1,6,8,7,7,0]");
    assert_str(encode(tok, ESP_STR("<s><\xFFs>§§\xFF"), 0), "[13,6,8,7,14,0]");
    assert_str(encode(tok, ESP_STR("\xFF"), 0), "[]");
}

TEST(two_quoted_texts_make_no_special_token) {
    esp_tokenizer *tok = open_json(WHOLE);
    esp_buf b = {test_arena};
    esp_tokenizer_quote(tok, ESP_STR("<s"), &b);
    esp_tokenizer_quote(tok, ESP_STR(">"), &b);
    assert_str(encode(tok, (esp_str){b.ptr, b.len}, 0), "[1,6,8,7]");
}

TEST(normalising_makes_no_special_token_of_quoted_text) {
    esp_tokenizer *tok =
        open_json(WITH("'normalizer':{'type':'NFC'},"
                       "'added_tokens':[{'content':'<é>','special':true,'normalized':true}]"));
    assert_str(encode(tok, ESP_STR("<e\u0301>"), 0), "[13]");
    assert_str(encode(tok, quote(tok, "<e\u0301>"), 0), "[6,9,10,7]");
    assert_str(quote(tok, "a <é>"), "a <\xFFé>");
}

static void assert_refused(const char *json, esp_status status, const char *words) {
    esp_tokenizer *tok;
    assert_fails(try_open(esp_cstr(json), &tok), status, words);
    assert_non_null(strstr(test_err.message, "tokenizer.json"));
    assert_null(tok);
}

TEST(pitfall_12_unknown_parts_are_named) {
    static const char *const cases[][2] = {
        {WITH("'normalizer':{'type':'Sequence','normalizers':[{'type':'Precompiled'}]}"),
         "normalizer: the type \"Precompiled\""},
        {WITH("'pre_tokenizer':{'type':'Whitespace'}"), "pre_tokenizer: the type \"Whitespace\""},
        {WITH("'pre_tokenizer':{'type':'Digits','base':2}"), "the entry \"base\""},
        {WITH("'pre_tokenizer':{'type':'Split','pattern':{'String':' '},'behavior':'Kept'}"),
         "the behavior \"Kept\""},
        {WITH("'pre_tokenizer':{'type':'Sequence','pretokenizers':[{'type':'ByteLevel'},"
              "{'type':'Digits'}]}"),
         "only as the last step"},
        {WITH("'post_processor':{'type':'RobertaProcessing'}"), "\"RobertaProcessing\""},
        {WITH("'decoder':{'type':'CTC'}"), "decoder: the type \"CTC\""},
        {WITH("'added_tokens':[{'content':'x','greedy':true}]"), "token 1: the entry \"greedy\""},
        {WITH("'filters':[]"), "the entry \"filters\""},
        {WITH_MODEL("'type':'Unigram','vocab':[['a',0.5]]"), "model: the type \"Unigram\""},
        {WITH_MODEL(VOCAB ",'merges':[],'dropout':0.1"), "dropout"},
        {WITH_MODEL(VOCAB ",'merges':[],'end_of_word_suffix':'</w>'"), "end_of_word_suffix"},
        {WITH_MODEL(VOCAB ",'merges':[],'max_merges':3"), "the entry \"max_merges\""},
        {WITH_REGEX("a|\\\\w+"), "from \"\\w+\" on"},
        {WITH_REGEX("[a-z&&[^e]]"), "from \"&&"},
        {WITH_REGEX("a{1,3}+"), "from \"}+\""},
    };
    for (size_t i = 0; i < ESP_COUNT(cases); i++)
        assert_refused(cases[i][0], ESP_ERR_UNSUPPORTED, cases[i][1]);
}

TEST(bad_files_are_explained) {
    static const char *const cases[][2] = {
        {"", "it is empty"},
        {"[]", "expected an object"},
        {"{}", "needs the object \"vocab\""},
        {"{'model':{'vocab':{'a':0,\n'b'", "line 2"},
        {WITH_MODEL("'vocab':{'\xC3':0},'merges':[]"), "not UTF-8"},
        {WITH_MODEL("'vocab':{},'merges':[]"), "is empty"},
        {WITH_MODEL("'vocab':{'a':0,'b':-1},'merges':[]"), "vocab entry 2"},
        {WITH_MODEL("'vocab':{'a':0.5},'merges':[]"), "vocab entry 1"},
        {WITH_MODEL("'vocab':{'a':99999999999},'merges':[]"), "vocab entry 1"},
        {WITH_MODEL("'vocab':{'\\ud800':0},'merges':[]"), "vocab entry 1"},
        {WITH_MODEL("'vocab':{'a':0,'b':0},'merges':[]"), "the id 0 twice"},
        {WITH_MODEL("'vocab':{'a':0,'a':1},'merges':[]"), "\"a\" twice"},
        {WITH_MODEL(VOCAB ",'merges':['a b','a b s']"), "merge 2 must be two tokens"},
        {WITH_MODEL(VOCAB ",'merges':[['a']]"), "merge 1 must be two tokens"},
        {WITH_MODEL(VOCAB ",'merges':['b a']"), "merge 1: \"ba\" is not in"},
        {WITH_MODEL(VOCAB ",'merges':[],'unk_token':'?'"), "unk_token: \"?\" is not in"},
        {WITH_MODEL(VOCAB ",'merges':[],'fuse_unk':1"), "true or false"},
        {"{'added_tokens':[{'content':'x'}],'model':{'vocab':{'a':1},'merges':[]}}", "have gaps"},
        {WITH("'added_tokens':[{'id':3}]"), "\"content\" must be given"},
        {WITH("'normalizer':7"), "normalizer: \"type\" must be given"},
        {WITH("'normalizer':{'type':'Replace','pattern':{'String':''}}"), "not empty"},
        {WITH("'pre_tokenizer':{'type':'Metaspace','replacement':'__'}"), "one character"},
        {WITH(TEMPLATE("[13]")), "<s> has an id that is not in the vocabulary"},
        {WITH_REGEX("(a"), "bad regular expression"},
    };
    for (size_t i = 0; i < ESP_COUNT(cases); i++)
        assert_refused(cases[i][0], ESP_ERR_INPUT, cases[i][1]);
}

TEST(a_folder_without_the_file_gets_advice) {
    esp_tokenizer *tok;
    assert_fails(esp_tokenizer_open(test_arena, test_path("."), &tok, &test_err), ESP_ERR_INPUT,
                 "save_pretrained");
    assert_fails(esp_tokenizer_open(test_arena, test_path("absent"), &tok, &test_err),
                 ESP_ERR_INPUT, "check the path");
}

TEST(a_bad_config_is_named) {
    esp_tokenizer *tok;
    write_json("tokenizer_config.json", ESP_STR("{'added_tokens_decoder':{'x':{}}}"));
    assert_fails(try_open(ESP_STR(WHOLE), &tok), ESP_ERR_INPUT,
                 "tokenizer_config.json: added_tokens_decoder: \"x\" is no id");
    write_json("tokenizer_config.json", ESP_STR("{'eos_token':2}"));
    assert_fails(try_open(ESP_STR(WHOLE), &tok), ESP_ERR_INPUT, "tokenizer_config.json: eos_token");
}

TEST(a_damaged_file_loads_or_is_refused) {
    static const char damage[] = "'\\{}[],:0 u";
    esp_rng rng = esp_rng_seed(1);
    for (int round = 0; round < 200; round++) {
        char json[] = WHOLE;
        size_t at = esp_rng_below(&rng, sizeof json - 1);
        json[at] = damage[esp_rng_below(&rng, sizeof damage)];
        esp_tokenizer *tok;
        if (try_open(esp_cstr(json), &tok) == ESP_OK)
            assert_true(encode(tok, ESP_STR("ab <s>é"), ESP_ENCODE_WRAP).len > 2);
        else
            assert_non_null(strstr(test_err.message, "tokenizer.json"));
    }
}

TEST(a_regex_may_outgrow_the_jit_stack_but_not_run_for_ever) {
    enum { LENGTH = 40000 };
    char *text = memset(test_alloc(LENGTH, 1), 'b', LENGTH);
    esp_ids ids = {0};
    esp_tokenizer *tok = open_json(WITH_REGEX("(a|b)+"));
    assert_ok(esp_tokenizer_encode(tok, test_arena, (esp_str){text, LENGTH}, 0, &ids, &test_err));
    assert_int_equal(ids.len, LENGTH);
    tok = open_json(WITH_REGEX("(b|bb)+[as]"));
    assert_fails(esp_tokenizer_encode(tok, test_arena, (esp_str){text, 100}, 0, &ids, &test_err),
                 ESP_ERR_INPUT, "too many steps");
}

TEST(training_stops_when_no_pair_repeats) {
    esp_tokenizer *tok = train("door<end>door<end>xyz", 1000);
    assert_int_equal(esp_tokenizer_size(tok), 2 + 256 + 3);
    assert_str(encode(tok, ESP_STR("<pad>door<end>\0"), 0), "[0,260,1,2]");
    for (int32_t byte = 0; byte < 256; byte++) {
        esp_str bytes = esp_tokenizer_bytes(tok, 2 + byte);
        assert_true(bytes.len == 1 && (uint8_t)bytes.ptr[0] == byte);
    }
    assert_int_equal(esp_tokenizer_size(train("", 1000)), 2 + 256);
}

TEST(training_takes_the_most_frequent_pair_first) {
    esp_tokenizer *tok = train("ab.cd.cd.ab.cd", 259);
    assert_int_equal(esp_tokenizer_size(tok), 259);
    assert_str(esp_tokenizer_bytes(tok, 258), "cd");
}

TEST(training_refuses_bad_input) {
    static const struct {
        const char *text, *specials[2];
        int32_t size;
        const char *words;
    } cases[] = {
        {"a", {"<a>", "<b>"}, 257, "must be from 258"},
        {"a\x80", {"<a>", "<b>"}, 300, "text 1 is not UTF-8 at byte 2"},
        {"a", {"<a>", "<a>"}, 300, "given twice"},
        {"a", {"<a>", ""}, 300, "not empty"},
        {"a", {"<a>", "#"}, 300, "like an ordinary one"},
    };
    for (size_t i = 0; i < ESP_COUNT(cases); i++) {
        esp_str text = esp_cstr(cases[i].text), json;
        assert_fails(esp_tokenizer_train(test_arena, &text, 1, cases[i].specials, 2, cases[i].size,
                                         &json, &test_err),
                     ESP_ERR_INPUT, cases[i].words);
    }
}

#define STORY "open the door, then take the key and open the other door"

typedef struct {
    const esp_tokenizer *tok;
    esp_arena *arena;
    esp_ids ids;
    esp_status status;
} job;

static void *encode_often(void *context) {
    job *j = context;
    esp_error err;
    for (int i = 0; i < 200 && !j->status; i++)
        j->status = esp_tokenizer_encode(j->tok, j->arena, ESP_STR(STORY), 0, &j->ids, &err);
    return NULL;
}

TEST(threads_share_a_tokenizer) {
    enum { THREADS = 4 };
    esp_tokenizer *tok = train(STORY, 300);
    job jobs[THREADS + 1];
    pthread_t threads[THREADS];
    for (size_t i = 0; i <= THREADS; i++) {
        jobs[i] = (job){tok};
        assert_ok(esp_arena_child(test_arena, &jobs[i].arena, &test_err));
    }
    for (size_t i = 0; i < THREADS; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, encode_often, &jobs[i]), 0);
    for (size_t i = 0; i < THREADS; i++) assert_int_equal(pthread_join(threads[i], NULL), 0);
    job *alone = &jobs[THREADS];
    encode_often(alone);
    for (size_t i = 0; i < THREADS; i++) {
        assert_int_equal(jobs[i].status, ESP_OK);
        assert_int_equal(jobs[i].ids.len, alone->ids.len);
        assert_memory_equal(jobs[i].ids.items, alone->ids.items, alone->ids.len * sizeof(int32_t));
    }
}

TEST_MAIN(CASE(encodes_with_merges_fallback_and_unk), CASE(describes_its_tokens),
          CASE(appends_and_refuses_bad_utf8), CASE(quoted_special_tokens_stay_text),
          CASE(two_quoted_texts_make_no_special_token),
          CASE(normalising_makes_no_special_token_of_quoted_text),
          CASE(pitfall_12_unknown_parts_are_named), CASE(bad_files_are_explained),
          CASE(a_folder_without_the_file_gets_advice), CASE(a_bad_config_is_named),
          CASE(a_damaged_file_loads_or_is_refused),
          CASE(a_regex_may_outgrow_the_jit_stack_but_not_run_for_ever),
          CASE(training_stops_when_no_pair_repeats),
          CASE(training_takes_the_most_frequent_pair_first), CASE(training_refuses_bad_input),
          CASE(threads_share_a_tokenizer))
