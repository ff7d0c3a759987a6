#include "host/firecracker.h"

#include <unistd.h>

#include "base/fd.h"
#include "wire/firecracker.h"
#include "wire/launch.h"

#define INSTALL_BOTH                                                                      \
    "install firecracker and jailer of one release, " FIRECRACKER_OLDEST " or later, in " \
    "one folder, for only root to change; see docs/firecracker.md"

static bool is_of_version(uint8_t byte)
{
    return g_ascii_isdigit(byte) || byte == '.';
}

/* Each says "Firecracker v1.16.1" or "Jailer v1.16.1". Empty if it does not. */
static char *ask_version(const char *path, const char *greeting)
{
    const char *argv[] = {path, "--version", NULL};
    g_autofree char *output = NULL;

    g_spawn_sync(NULL, (char **)argv, NULL, G_SPAWN_STDERR_TO_DEV_NULL, NULL, NULL, &output, NULL,
                 NULL, NULL);
    Cursor text = cursor_from_string(output ?: "");
    return cursor_take_literal(&text, greeting)
               ? cursor_to_string(cursor_take_while(&text, is_of_version))
               : g_strdup("");
}

static char *find_fault(const char *path, const char *version)
{
    g_autofree char *folder = g_path_get_dirname(path);
    g_autofree char *jailer = g_build_filename(folder, FIRECRACKER_JAILER, NULL);
    auto_fd int jailer_fd = open_trusted(jailer, NULL);

    if (!*version)
        return g_strdup_printf("%s does not say that it is Firecracker", path);
    if (strverscmp(version, FIRECRACKER_OLDEST) < 0)
        return g_strdup_printf("%s is release %s, which is too old", path, version);
    if (access(jailer, F_OK) < 0)
        return g_strdup_printf("%s has no jailer beside it", path);
    if (jailer_fd < 0)
        return g_strdup_printf("%s can be changed by others than root", jailer);

    g_autofree char *jailer_version = ask_version(jailer, "Jailer v");
    return g_str_equal(version, jailer_version)
               ? NULL
               : g_strdup_printf("%s is not the jailer of release %s", jailer, version);
}

Finding firecracker_examine(Finding program)
{
    g_autofree char *path = program.path;
    g_autofree char *version = ask_version(path, "Firecracker v");
    char *fault = find_fault(path, version);

    g_free(program.found);
    if (fault)
        return (Finding){program.name, fault, .mend = INSTALL_BOTH};
    return (Finding){program.name,
                     g_strdup_printf("%s, release %s; it runs the microVMs on KVM", path, version),
                     g_strdup(path)};
}
