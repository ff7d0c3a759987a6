#include "cli/settings.h"

#include <errno.h>

#include "base/fd.h"
#include "base/text.h"
#include "cli/client.h"
#include "host/identity.h"
#include "wire/launch.h"

#define DEFAULT_CONFIG "/etc/fumehood/config.yaml"
#define DEFAULT_CACHE_DIR "/var/cache/fumehood"

static const char *const PROGRAMS[] = {"fumehood-launcher", "fumehood-server", "fumehood-gate",
                                       "fumehood-init",     "fumehood-tracer", "fumehood-changes",
                                       "fumehood-volume",   "fumehood-remote", "fumehood-isolate"};

void settings_clear(Settings *settings)
{
    g_free(settings->config_name);
    g_clear_pointer(&settings->config_text, g_byte_array_unref);
    g_clear_pointer(&settings->config, config_free);
    g_free(settings->cache_dir);
}

bool settings_load(Settings *settings, GError **error)
{
    return settings_load_from(settings, cli_setting("FUMEHOOD_CONFIG"), error);
}

bool settings_load_from(Settings *settings, const char *named, GError **error)
{
    auto_fd int fd = open(named ?: DEFAULT_CONFIG, O_RDONLY | O_CLOEXEC);

    if (fd < 0 && (named || errno != ENOENT))
        return fail_errno(error, "cannot read the configuration %s", named ?: DEFAULT_CONFIG);
    settings->config_name = g_strdup(named ?: DEFAULT_CONFIG);
    settings->cache_dir =
        g_canonicalize_filename(cli_setting("FUMEHOOD_CACHE_DIR") ?: DEFAULT_CACHE_DIR, NULL);
    settings->config_text = fd < 0 ? g_byte_array_new() : fd_read_all(fd, CONFIG_SIZE_MAX, error);
    if (!settings->config_text)
        return fail_prefix(error, "%s: ", settings->config_name);
    return (settings->config = config_parse(cursor_from_array(settings->config_text),
                                            settings->config_name, error));
}

char *settings_fingerprint(const Settings *settings)
{
    g_autoptr(GChecksum) checksum = g_checksum_new(G_CHECKSUM_SHA256);
    g_autofree char *engines = g_build_filename(settings->cache_dir, "engines", NULL);

    for (size_t i = 0; i < G_N_ELEMENTS(PROGRAMS); i++) {
        g_autofree char *path = program_beside_this_one(PROGRAMS[i], NULL);
        checksum_add_file_identity(checksum, path);
    }
    checksum_add_file_identity(checksum, engines);
    return g_strconcat(settings->config->sha256, " ", g_checksum_get_string(checksum), NULL);
}

/* The configuration comes last, for reloads. */
static json_t *list_secret_files(const Settings *settings)
{
    g_auto(GStrv) paths = config_secret_files(settings->config);
    g_autofree char *config_path = g_canonicalize_filename(settings->config_name, NULL);
    json_t *list = json_array();

    for (char **path = paths; *path; path++)
        json_array_append_new(list, json_from_text(*path));
    json_array_append_new(list, json_from_text(config_path));
    return list;
}

json_t *settings_plan(const Settings *settings, const char *state_dir, const char *url)
{
    g_autoptr(HostProbe) host = host_probe(settings->config, settings->cache_dir);
    g_autofree char *vm_identity = host_vm_identity(host);
    g_autofree char *config = text_to_base64(cursor_from_array(settings->config_text));
    json_t *lacks = json_object();

    for (Boundary boundary = 0; boundary < BOUNDARY_COUNT; boundary++) {
        g_autofree char *lack = host_lacks(host, boundary);
        json_object_set_new(lacks, BOUNDARY_NAMES[boundary], json_from_text(lack));
    }
    json_t *paths = json_pack("{so so so so so}", "state", json_from_text(state_dir), "cache",
                              json_from_text(settings->cache_dir), "qemu",
                              json_from_text(host->findings[CHECK_QEMU].path), "runsc",
                              json_from_text(host->findings[CHECK_RUNSC].path), "oci_runtime",
                              json_from_text(host->findings[CHECK_OCI_RUNTIME].path));
    json_object_set_new(paths, "firecracker",
                        json_from_text(host->findings[CHECK_FIRECRACKER].path));
    json_object_set_new(paths, "apparmor_parser",
                        json_from_text(host->findings[CHECK_APPARMOR].path));
    return json_pack("{so so so ss ss so ss? sb sb}", "paths", paths, "secret_files",
                     list_secret_files(settings), "lacks", lacks, "vm_identity", vm_identity,
                     "config", config, "config_name", json_from_text(settings->config_name), "url",
                     url, "on_demand", url == NULL, "gvisor_on_kvm",
                     settings->config->gvisor_on_kvm);
}
