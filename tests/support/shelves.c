#include "support/shelves.h"

#include "support/check.h"

esp_library test_library(const char *const *texts) {
    esp_library l = {.encoders = test_alloc(1, sizeof(esp_encoders))};
    esp_buf lines = {test_arena};
    esp_str corpus;
    for (int i = 0; texts[i]; i++)
        esp_buf_printf(&lines, "{\"_id\":%d,\"text\":\"%s\"}\n", i, texts[i]);
    assert_ok(esp_buf_finish(&lines, &corpus, &test_err));
    esp_backend_config *config = test_alloc(1, sizeof *config);
    *config = (esp_backend_config){.corpus = test_file("corpus.jsonl", corpus.ptr),
                                   .index = test_path("index")};
    assert_ok(esp_local_open(test_arena, config, l.encoders, &l.backend, &test_err));
    l.analyser = esp_kb_analyser(l.backend->index);
    return l;
}
