#include "data/address.h"

#include "base/str.h"

#include <arpa/inet.h>
#include <stdio.h>

/* From IANA's registries of special-purpose addresses. The first block that matches decides. */
typedef struct {
    uint8_t prefix[16];
    int bits;
    const char *refusal;
    int ipv4_at; /* where it carries an IPv4 address, which then decides */
} block;

static const block ipv4[] = {
    {{0}, 8, "unspecified"},
    {{10}, 8, "private"},
    {{100, 64}, 10, "carrier-grade NAT"},
    {{127}, 8, "loopback"},
    {{169, 254}, 16, "link-local"},
    {{172, 16}, 12, "private"},
    {{192, 0, 0}, 24, "reserved"},
    {{192, 0, 2}, 24, "reserved"},
    {{192, 88, 99}, 24, "reserved"},
    {{192, 168}, 16, "private"},
    {{198, 18}, 15, "reserved"},
    {{198, 51, 100}, 24, "reserved"},
    {{203, 0, 113}, 24, "reserved"},
    {{224}, 4, "multicast"},
    {{240}, 4, "reserved"},
    {{0}, 0, NULL},
};

static const block ipv6[] = {
    {{0}, 128, "unspecified"},
    {{[15] = 1}, 128, "loopback"},
    {{[10] = 0xFF, 0xFF}, 96, .ipv4_at = 12},   /* mapped */
    {{0, 0x64, 0xFF, 0x9B}, 96, .ipv4_at = 12}, /* NAT64 */
    {{0x20, 0x02}, 16, .ipv4_at = 2},           /* 6to4 */
    {{0x20, 0x01}, 23, "reserved"},             /* Teredo, among others */
    {{0x20, 0x01, 0x0D, 0xB8}, 32, "reserved"},
    {{0x3F, 0xFF}, 20, "reserved"},
    {{0x20}, 3, NULL},
    {{0xFC}, 7, "private"},
    {{0xFE, 0x80}, 10, "link-local"},
    {{0xFE, 0xC0}, 10, "private"},
    {{0xFF}, 8, "multicast"},
    {{0}, 0, "reserved"},
};

static bool holds(const block *b, const uint8_t *address) {
    for (int bit = 0; bit < b->bits; bit++)
        if ((address[bit / 8] ^ b->prefix[bit / 8]) & 0x80 >> bit % 8) return false;
    return true;
}

static const char *judge(const block *b, const void *address) {
    while (!holds(b, address)) b++;
    return b->ipv4_at ? judge(ipv4, (const uint8_t *)address + b->ipv4_at) : b->refusal;
}

const char *esp_address_refusal(const struct sockaddr *address) {
    if (address->sa_family == AF_INET)
        return judge(ipv4, &((const struct sockaddr_in *)address)->sin_addr);
    if (address->sa_family == AF_INET6)
        return judge(ipv6, &((const struct sockaddr_in6 *)address)->sin6_addr);
    return "local";
}

typedef struct {
    char text[256];
} bare_host;

/* Without its brackets, zone, port or last dot. */
static bare_host bare(const char *host) {
    const bool is_six = *host == '[' || strchr(host, ':') != strrchr(host, ':');
    bare_host name;
    host += *host == '[';
    snprintf(name.text, sizeof name.text, "%.*s", (int)strcspn(host, is_six ? "%]" : ":"), host);
    const size_t len = strlen(name.text);
    if (len && name.text[len - 1] == '.') name.text[len - 1] = '\0';
    return name;
}

const char *esp_host_refusal(const char *host) {
    const bare_host name = bare(host);
    struct in6_addr six;
    struct in_addr four;
    if (inet_pton(AF_INET6, name.text, &six) == 1) return judge(ipv6, &six);
    if (inet_aton(name.text, &four)) return judge(ipv4, &four); /* also "127.1" and "0x7f000001" */
    const char *dot = strrchr(name.text, '.');
    return esp_caseless_same(dot ? dot + 1 : name.text, "localhost") ? "loopback" : NULL;
}

bool esp_host_is_loopback(const char *host) {
    const bare_host name = bare(host);
    struct in6_addr six;
    if (strlen(host) >= sizeof name.text) return false;
    if (inet_pton(AF_INET6, name.text, &six) == 1) return IN6_IS_ADDR_LOOPBACK(&six);
    return esp_str_equal(esp_cstr(esp_host_refusal(host)), ESP_STR("loopback"));
}
