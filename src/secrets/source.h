/* Where credentials come from. `settings` is what follows a source's name under `from`, and has
 * been checked against the configuration's schema. */
#pragma once

#include "secrets/leases.h"

struct Broker {
    const Config *config;
    Record *record;
    char **file_paths;
    SecretFileOpener *open_file;
    void *context;
    Store *store;
};

/* On whose behalf, and until when. */
typedef struct {
    const Broker *broker;
    const Actor *actor;
    Wait wait;
} Errand;

/* A source that makes a credential for each sandbox. */
typedef struct {
    const char *name;
    Credential *(*mint)(const Errand *errand, json_t *settings, GError **error);
    /* NULL where the issuer has no such thing. */
    bool (*revoke)(const Errand *errand, json_t *settings, const Credential *credential,
                   GError **error);
    const char *revoke_needs; /* a setting without which it cannot revoke; may be NULL */
} Minter;

extern const Minter OAUTH2_MINTER, TOKEN_EXCHANGE_MINTER, GITHUB_APP_MINTER, AWS_STS_MINTER;

/* Without a byte-order mark or space at its ends. It must be text, and not empty. */
MUST_CHECK char *trimmed_text(Cursor bytes, GError **error);
/* The text that {file: ...}, {env: ...} or {command: ...} gives, without space at its ends. */
MUST_CHECK char *local_read(const Errand *errand, json_t *from, GError **error);
/* The same for such an object under `name`, which then starts any error. */
MUST_CHECK char *local_read_setting(const Errand *errand, json_t *settings, const char *name,
                                    GError **error);
/* Standard output of a program, given as an array of strings. */
MUST_CHECK GByteArray *command_output(const Errand *errand, json_t *command, size_t size_max,
                                      GError **error);

/* AWS keys, in the JSON that a `credential_process` prints. */
MUST_CHECK Credential *aws_keys_parse(const char *text, GError **error);
/* An object with the text of each innermost element, by its name; empty unless `xml` is sound. */
json_t *aws_xml_fields(Cursor xml);
/* A token endpoint's answer (RFC 6749 section 5.1). */
MUST_CHECK Credential *oauth_token_parse(json_t *reply, GError **error);

/* Adds `iat` and `exp` to `claims`, and signs them with RS256. `key_id` may be NULL. */
MUST_CHECK char *jwt_sign(json_t *claims, const char *key_pem, const char *key_id, GError **error);
