/* OpenSSL's older functions are as fast as its EVP ones, and cannot fail. Those load providers,
 * with thousands of allocations, and may fail at any call. */
#define OPENSSL_SUPPRESS_DEPRECATED
#include "base/hash.h"

#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <openssl/sha.h>
#include <unistd.h>

struct esp_hash {
    esp_hash_kind kind;
    union {
        SHA256_CTX sha256;
        SHA_CTX sha1;
    };
};

esp_status esp_hash_new(esp_arena *arena, esp_hash_kind kind, esp_hash **out, esp_error *err) {
    ESP_ALLOC(arena, *out, 1);
    (*out)->kind = kind;
    if (kind == ESP_SHA1)
        SHA1_Init(&(*out)->sha1);
    else
        SHA256_Init(&(*out)->sha256);
    return ESP_OK;
}

void esp_hash_add(esp_hash *hash, esp_str bytes) {
    if (hash->kind == ESP_SHA1)
        SHA1_Update(&hash->sha1, bytes.ptr, bytes.len);
    else
        SHA256_Update(&hash->sha256, bytes.ptr, bytes.len);
}

esp_status esp_hash_add_mapped(esp_hash *hash, esp_str mapped, const esp_monitor *monitor,
                               esp_error *err) {
    for (size_t at = 0; at < mapped.len; at += ESP_MAPPED_SLICE) {
        ESP_TRY(esp_check_stop(monitor, err));
        esp_str slice = esp_str_slice(mapped, at, ESP_MIN(at + ESP_MAPPED_SLICE, mapped.len));
        esp_hash_add(hash, slice);
        esp_file_evict(slice);
    }
    return ESP_OK;
}

esp_status esp_hash_add_file(esp_hash *hash, const char *path, esp_error *err) {
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0) return esp_fail_errno(err, "read", path);
    char chunk[65536];
    esp_status status = ESP_OK;
    for (ssize_t got; !status && (got = read(fd, chunk, sizeof chunk)) != 0;) {
        if (got > 0) esp_hash_add(hash, (esp_str){chunk, (size_t)got});
        if (got < 0 && errno != EINTR) status = esp_fail_errno(err, "read", path);
    }
    close(fd);
    return status;
}

esp_digest esp_hash_finish(esp_hash *hash) {
    unsigned char bytes[SHA256_DIGEST_LENGTH];
    const size_t len = hash->kind == ESP_SHA1 ? SHA_DIGEST_LENGTH : SHA256_DIGEST_LENGTH;
    if (hash->kind == ESP_SHA1)
        SHA1_Final(bytes, &hash->sha1);
    else
        SHA256_Final(bytes, &hash->sha256);
    esp_digest digest = {0};
    for (size_t i = 0; i < 2 * len; i++)
        digest.hex[i] = "0123456789abcdef"[i % 2 ? bytes[i / 2] & 15 : bytes[i / 2] >> 4];
    return digest;
}
