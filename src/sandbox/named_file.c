#include "sandbox/named_file.h"

#include "base/fd.h"
#include "secrets/source.h"

#define FILE_SIZE_MAX MIB
#define OPEN_WAIT_MS (30 * SECOND_MS)

char *service_read_file(Service *service, const char *path, GError **error)
{
    g_auto(GStrv) paths = config_secret_files(service->first_config);
    size_t index = 0;

    while (paths[index] && !g_str_equal(paths[index], path))
        index++;
    if (!paths[index])
        return fail_null(error, ERR_NOT_FOUND, "the configuration names no file %s", path);

    auto_fd int fd = service_open_file(service, index, wait_for(OPEN_WAIT_MS), error);
    g_autoptr(GByteArray) bytes = fd < 0 ? NULL : fd_read_all(fd, FILE_SIZE_MAX, error);
    char *text = bytes ? trimmed_text(cursor_from_array(bytes), error) : NULL;
    if (!text)
        g_prefix_error(error, "%s: ", path);
    return text;
}
