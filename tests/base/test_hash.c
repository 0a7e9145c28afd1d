#include "base/hash.h"
#include "support/check.h"

static esp_hash *new_hash(esp_hash_kind kind) {
    esp_hash *hash;
    assert_ok(esp_hash_new(test_arena, kind, &hash, &test_err));
    return hash;
}

static void assert_digest(esp_hash *hash, const char *want) {
    esp_digest digest = esp_hash_finish(hash);
    assert_string_equal(digest.hex, want);
}

TEST(digests_match_known_values_however_they_are_fed) {
    esp_hash *hash = new_hash(ESP_SHA256);
    esp_hash_add(hash, ESP_STR("a"));
    esp_hash_add(hash, (esp_str){0});
    esp_hash_add(hash, ESP_STR("bc"));
    assert_digest(hash, "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
    hash = new_hash(ESP_SHA1);
    esp_hash_add(hash, ESP_STR("blob 3\0{}\n"));
    assert_digest(hash, "0967ef424bce6791893e9a57bb952f80fd536e93");
}

TEST(a_file_is_hashed_whole) {
    char *million = memset(test_alloc(1000001, 1), 'a', 1000000);
    esp_hash *hash = new_hash(ESP_SHA256);
    assert_ok(esp_hash_add_file(hash, test_file("a", million), &test_err));
    assert_digest(hash, "cdc76e5c9914fb9281a1c7e284d73e67f1809a48a497200e046d39ccc7112cd0");
    assert_fails(esp_hash_add_file(new_hash(ESP_SHA1), test_path("."), &test_err), ESP_ERR_INPUT,
                 "name a file");
}

TEST_MAIN(CASE(digests_match_known_values_however_they_are_fed), CASE(a_file_is_hashed_whole))
