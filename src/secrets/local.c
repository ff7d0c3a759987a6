#include <sys/stat.h>

#include "base/fd.h"
#include "secrets/source.h"

#define LOCAL_SIZE_MAX (64 * KIB)
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

static int open_file(const Errand *errand, const char *path, GError **error)
{
    const Broker *broker = errand->broker;

    for (size_t i = 0; broker->open_file && broker->file_paths[i]; i++)
        if (g_str_equal(broker->file_paths[i], path))
            return broker->open_file(broker->context, i, errand->wait, error);

    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    return fd >= 0 ? fd : fail_errno_fd(error, "cannot open %s", path);
}

static GByteArray *read_file(const Errand *errand, const char *path, GError **error)
{
    auto_fd int fd = open_file(errand, path, error);
    struct stat status = {0};

    if (fd < 0)
        return NULL;
    if (fstat(fd, &status) < 0 || !S_ISREG(status.st_mode))
        return fail_null(error, ERR_INVALID, "%s is not a regular file", path);
    GByteArray *bytes = fd_read_all(fd, LOCAL_SIZE_MAX, error);
    if (!bytes)
        g_prefix_error(error, "%s: ", path);
    return bytes;
}

char *trimmed_text(Cursor bytes, GError **error)
{
    cursor_take_literal(&bytes, BYTE_ORDER_MARK);
    g_autofree char *text = cursor_to_string(bytes);

    if (!text)
        return fail_null(error, ERR_INVALID, "the value holds a NUL; it must be text, in UTF-8");
    if (!*g_strstrip(text))
        return fail_null(error, ERR_INVALID, "the value is empty");
    return g_steal_pointer(&text);
}

char *local_read(const Errand *errand, json_t *from, GError **error)
{
    const char *path = field_text(from, "file"), *variable = field_text(from, "env");
    const json_t *stored = field_get(from, "stored");

    /* These two come from a request's headers; the configuration cannot name them. */
    if (field_text(from, "request"))
        return g_strdup(field_text(from, "request"));
    if (stored)
        return store_secret_read(
            errand->broker->store,
            (SecretOwner){field_text(stored, "agent"), field_text(stored, "user")},
            field_text(stored, "name"), error);
    if (variable && !g_getenv(variable))
        return fail_null(error, ERR_NOT_FOUND,
                         "%s is not set in the server's environment; restart the server with it "
                         "(sudo drops it without --preserve-env=%s)",
                         variable, variable);
    if (variable)
        return trimmed_text(cursor_from_string(g_getenv(variable)), error);

    g_autoptr(GByteArray) bytes =
        path ? read_file(errand, path, error)
             : command_output(errand, field_get(from, "command"), LOCAL_SIZE_MAX, error);
    return bytes ? trimmed_text(cursor_from_array(bytes), error) : NULL;
}

char *local_read_setting(const Errand *errand, json_t *settings, const char *name, GError **error)
{
    char *text = local_read(errand, field_get(settings, name), error);

    if (!text)
        g_prefix_error(error, "%s: ", name);
    return text;
}
