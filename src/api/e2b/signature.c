#include "api/e2b/signature.h"

#include "base/text.h"
#include "sandbox/registry.h"

#define SHA256_SIZE 32
#define PATH_SIZE_MAX 4096 /* it is hashed once for each sandbox, before anybody is known */
#define USER_SIZE_MAX 256
#define NOT_SIGNED "the URL's signature is wrong or missing, or its sandbox has ended"

static const char *parameter(const E2bCall *call, const char *name)
{
    return http_target_parameter(call->target, name) ?: "";
}

bool signature_is_given(const E2bCall *call)
{
    return *parameter(call, "signature");
}

static bool is_signed_by(const E2bCall *call, const Sandbox *sandbox)
{
    bool reads = g_str_equal(http_exchange_request(call->exchange)->method, "GET");
    const char *path = parameter(call, "path"), *user = parameter(call, "username");
    const char *expiry = parameter(call, "signature_expiration");

    /* With a colon in these, one text could stand for two requests. */
    if (strlen(path) > PATH_SIZE_MAX || strlen(user) + strlen(expiry) > USER_SIZE_MAX ||
        strchr(user, ':') || strchr(expiry, ':'))
        return false;

    g_autofree char *text = g_strdup_printf("%s:%s:%s:%s%s%s", path, reads ? "read" : "write", user,
                                            sandbox->access_token, *expiry ? ":" : "", expiry);
    g_autoptr(GChecksum) checksum = g_checksum_new(G_CHECKSUM_SHA256);
    uint8_t digest[SHA256_SIZE];
    gsize size = sizeof digest;

    g_checksum_update(checksum, (const guchar *)text, -1);
    g_checksum_get_digest(checksum, digest, &size);
    g_autofree char *padded = text_to_base64(cursor_from(digest, size));
    g_autofree char *expected = g_strdup_printf("v1_%.*s", (int)strcspn(padded, "="), padded);
    return token_matches(expected, parameter(call, "signature"));
}

bool signature_check(const E2bCall *call, const Sandbox *sandbox, GError **error)
{
    Cursor expiry = cursor_from_string(parameter(call, "signature_expiration"));
    uint64_t seconds = 0;

    if (!is_signed_by(call, sandbox))
        return fail(error, ERR_UNAUTHENTICATED, NOT_SIGNED);
    return cursor_is_empty(&expiry) ||
           (cursor_take_decimal(&expiry, &seconds) && cursor_is_empty(&expiry) &&
            seconds >= (uint64_t)(g_get_real_time() / G_USEC_PER_SEC)) ||
           fail(error, ERR_UNAUTHENTICATED, "signature is already expired");
}

Sandbox *signature_look_up(const E2bCall *call)
{
    g_autoptr(GPtrArray) sandboxes = registry_all(call->service->registry);

    for (guint i = 0; i < sandboxes->len; i++) {
        Sandbox *sandbox = g_ptr_array_index(sandboxes, i);

        if (sandbox_takes_tokens(sandbox) && is_signed_by(call, sandbox))
            return sandbox_ref(sandbox);
    }
    return NULL;
}

Sandbox *signature_find_sandbox(const E2bCall *call, GError **error)
{
    Sandbox *sandbox = signature_look_up(call);

    if (sandbox)
        return sandbox;
    /* It is refused whether or not that can be recorded. */
    ignore_result(
        record_bad_key(call->service->record, &(Actor){.client = call->client.address}, NULL));
    return fail_null(error, ERR_UNAUTHENTICATED, NOT_SIGNED);
}
