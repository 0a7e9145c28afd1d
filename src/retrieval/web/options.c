#include "retrieval/web/client.h"
#include "retrieval/web/web.h"

#define FIELD(f) ESP_FIELD(esp_web_config, f)
static const esp_option options[] = {
    {FIELD(contact), .value = "TEXT", .incidental = true,
     .help = "Your e-mail address or web page, sent in the User-Agent. A wiki on another host "
             "requires it."},
    {FIELD(allow_host), .value = "HOST[:PORT]",
     .help = "A host whose pages may be read although its address is loopback or private."},
    {FIELD(record), .value = "FOLDER", .incidental = true,
     .help = "Keeps every reply there. A good reply that is there already is used again."},
    {FIELD(replay), .value = "FOLDER", .incidental = true,
     .help = "Takes every reply from such a folder, and makes no connection."},
    {FIELD(pause), .initial = "1", .min = 0, .max = 3600, .incidental = true,
     .help = "Seconds between requests to one host. A search server on this host gets none."},
    {FIELD(timeout), .initial = "10", .min = 0.01, .max = 3600, .incidental = true,
     .help = "Seconds that one request may take."},
    {FIELD(max_page), .initial = "2M",
     .help = "A page that is longer than this, once decompressed, is not read."},
    {FIELD(proxy), .initial = "refuse", .choices = "refuse|trust|bypass", .incidental = true,
     .help = "How to read pages when a proxy variable is set, which hides their addresses: not at "
             "all, through the proxy, or directly."},
};
const esp_option_group esp_web_options = ESP_GROUP("The web", "web", esp_web_config, options);
