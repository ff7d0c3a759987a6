#include "secrets/jws.h"

#include <openssl/core_names.h>
#include <openssl/param_build.h>
#include <openssl/rsa.h>

#include "base/text.h"
#include "http/openssl.h"

#define RSA_BITS_MIN 2048 /* RFC 7518 section 3.3 */
#define UNCOMPRESSED_POINT "\x04"

G_DEFINE_AUTOPTR_CLEANUP_FUNC(BIGNUM, BN_free)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ECDSA_SIG, ECDSA_SIG_free)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(EVP_MD_CTX, EVP_MD_CTX_free)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(EVP_PKEY_CTX, EVP_PKEY_CTX_free)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(OSSL_PARAM, OSSL_PARAM_free)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(OSSL_PARAM_BLD, OSSL_PARAM_BLD_free)

typedef struct {
    const char *name, *key_type, *curve, *digest;
    size_t half_size; /* of an ECDSA signature */
    bool pss;
} Algorithm;

static const Algorithm ALGORITHMS[] = {
    {"RS256", "RSA", NULL, "SHA256"},       {"RS384", "RSA", NULL, "SHA384"},
    {"RS512", "RSA", NULL, "SHA512"},       {"PS256", "RSA", NULL, "SHA256", .pss = true},
    {"ES256", "EC", "P-256", "SHA256", 32}, {"ES384", "EC", "P-384", "SHA384", 48},
    {"EdDSA", "OKP", "Ed25519", NULL},
};

static const Algorithm *find_algorithm(const char *name)
{
    for (size_t i = 0; i < G_N_ELEMENTS(ALGORITHMS); i++)
        if (g_strcmp0(name, ALGORITHMS[i].name) == 0)
            return &ALGORITHMS[i];
    return NULL;
}

static bool is_base64url(uint8_t byte)
{
    return g_ascii_isalnum(byte) || byte == '-' || byte == '_';
}

GByteArray *jws_decode(Cursor text)
{
    Cursor letters = cursor_take_while(&text, is_base64url);

    if (letters.size == 0 || !cursor_is_empty(&text))
        return NULL;

    g_autofree char *padded = g_strdup_printf("%.*s%.*s", (int)letters.size, letters.data,
                                              (int)((4 - letters.size % 4) % 4), "===");
    g_strdelimit(g_strdelimit(padded, "-", '+'), "_", '/');
    return text_from_base64(cursor_from_string(padded), NULL);
}

static bool has(const json_t *key, const char *name, const char *value)
{
    return g_strcmp0(field_text(key, name), value) == 0;
}

bool jws_key_suits(const json_t *key, const char *name)
{
    const Algorithm *algorithm = find_algorithm(name);

    return algorithm && has(key, "kty", algorithm->key_type) && has(key, "crv", algorithm->curve) &&
           (!field_get(key, "alg") || has(key, "alg", name)) &&
           (!field_get(key, "use") || has(key, "use", "sig"));
}

static GByteArray *bytes_of(const json_t *key, const char *name)
{
    return jws_decode(json_to_cursor(field_get(key, name)));
}

static BIGNUM *number_from(Cursor bytes)
{
    return BN_bin2bn(bytes.data, (int)bytes.size, NULL);
}

static EVP_PKEY *build_key(const char *type, OSSL_PARAM_BLD *builder)
{
    g_autoptr(OSSL_PARAM) parameters = OSSL_PARAM_BLD_to_param(builder);
    g_autoptr(EVP_PKEY_CTX) context = EVP_PKEY_CTX_new_from_name(NULL, type, NULL);
    EVP_PKEY *key = NULL;

    return parameters && context && EVP_PKEY_fromdata_init(context) == 1 &&
                   EVP_PKEY_fromdata(context, &key, EVP_PKEY_PUBLIC_KEY, parameters) == 1
               ? key
               : NULL;
}

static EVP_PKEY *rsa_key(const json_t *key)
{
    g_autoptr(GByteArray) n = bytes_of(key, "n");
    g_autoptr(GByteArray) e = bytes_of(key, "e");
    g_autoptr(BIGNUM) modulus = n ? number_from(cursor_from_array(n)) : NULL;
    g_autoptr(BIGNUM) exponent = e ? number_from(cursor_from_array(e)) : NULL;
    g_autoptr(OSSL_PARAM_BLD) builder = OSSL_PARAM_BLD_new();

    return modulus && exponent && builder && BN_num_bits(modulus) >= RSA_BITS_MIN &&
                   !BN_is_one(exponent) &&
                   OSSL_PARAM_BLD_push_BN(builder, OSSL_PKEY_PARAM_RSA_N, modulus) &&
                   OSSL_PARAM_BLD_push_BN(builder, OSSL_PKEY_PARAM_RSA_E, exponent)
               ? build_key("RSA", builder)
               : NULL;
}

static EVP_PKEY *curve_key(const json_t *key, const Algorithm *algorithm)
{
    g_autoptr(GByteArray) x = bytes_of(key, "x");
    g_autoptr(GByteArray) y = bytes_of(key, "y");
    g_autoptr(GByteArray) point = g_byte_array_new();
    g_autoptr(OSSL_PARAM_BLD) builder = OSSL_PARAM_BLD_new();

    if (x && !algorithm->half_size)
        return EVP_PKEY_new_raw_public_key(EVP_PKEY_ED25519, NULL, x->data, x->len);
    if (!x || !y || !builder)
        return NULL;
    bytes_append(point, cursor_from_string(UNCOMPRESSED_POINT));
    bytes_append(point, cursor_from_array(x));
    bytes_append(point, cursor_from_array(y));
    return OSSL_PARAM_BLD_push_utf8_string(builder, OSSL_PKEY_PARAM_GROUP_NAME, algorithm->curve,
                                           0) &&
                   OSSL_PARAM_BLD_push_octet_string(builder, OSSL_PKEY_PARAM_PUB_KEY, point->data,
                                                    point->len)
               ? build_key("EC", builder)
               : NULL;
}

/* JWS puts ECDSA's two numbers side by side, and OpenSSL wants them in DER. */
static GByteArray *signature_for_openssl(const Algorithm *algorithm, Cursor signature)
{
    g_autoptr(ECDSA_SIG) pair = ECDSA_SIG_new();
    GByteArray *converted = g_byte_array_new();
    uint8_t *der = NULL;

    if (!algorithm->half_size) {
        bytes_append(converted, signature);
    } else if (pair && signature.size == 2 * algorithm->half_size) {
        BIGNUM *r = number_from(cursor_take_at_most(&signature, algorithm->half_size));
        int size = ECDSA_SIG_set0(pair, r, number_from(signature)) ? i2d_ECDSA_SIG(pair, &der) : 0;

        bytes_append(converted, cursor_from(der, (size_t)MAX(size, 0)));
        OPENSSL_free(der);
    }
    return converted;
}

bool jws_verify(const json_t *key, const char *name, Cursor message, Cursor signature)
{
    if (!jws_key_suits(key, name))
        return false;

    const Algorithm *algorithm = find_algorithm(name);
    g_autoptr(EVP_PKEY) public = algorithm->curve ? curve_key(key, algorithm) : rsa_key(key);
    g_autoptr(GByteArray) converted = signature_for_openssl(algorithm, signature);
    g_autoptr(EVP_MD_CTX) verifier = EVP_MD_CTX_new();
    EVP_PKEY_CTX *options = NULL;
    bool holds = public && verifier && converted->len > 0 &&
                 EVP_DigestVerifyInit_ex(verifier, &options, algorithm->digest, NULL, NULL, public,
                                         NULL) == 1 &&
                 (!algorithm->pss ||
                  (EVP_PKEY_CTX_set_rsa_padding(options, RSA_PKCS1_PSS_PADDING) == 1 &&
                   EVP_PKEY_CTX_set_rsa_pss_saltlen(options, RSA_PSS_SALTLEN_DIGEST) == 1)) &&
                 EVP_DigestVerify(verifier, converted->data, converted->len, message.data,
                                  message.size) == 1;

    ERR_clear_error();
    return holds;
}
