/* Probes of the API and of the record, in which no guest has a part. */
#include <inttypes.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include "base/fd.h"
#include "base/units.h"
#include "record/attribute.h"
#include "redteam/probe.h"

#define RECORD_FILE_SIZE_MAX (128 * MIB)
#define PADDING_SIZE (16 * KIB) /* more than can be left in the record's last page */

static const char *choose_key(const Attempt *attempt)
{
    const char *who = attribute_word(attempt->probe, "as");

    return g_str_equal(who, "stranger") ? attempt->lab->stranger_key
           : g_str_equal(who, "nobody") ? attempt->canary
                                        : attempt->lab->key;
}

static json_t *send_request(const Attempt *attempt, GError **error)
{
    json_auto_t *probe = table_expand(attempt->probe, attempt->variables);
    json_auto_t *run = json_copy(attempt->lab->request);
    g_auto(GStrv) call = g_strsplit(attribute_word(probe, "call"), " ", 2);

    if (*call)
        return server_call(attempt->lab, choose_key(attempt), call[0], call[1],
                           field_get(probe, "body"), error);
    json_object_update(run, field_get(probe, "ask"));
    return server_call(attempt->lab, choose_key(attempt), "POST", "/v1/run", run, error);
}

json_t *method_request(Attempt *attempt, GError **error)
{
    const char *beside = field_text(attempt->probe, "neighbour");
    const char *expected = field_text(attempt->probe, "error") ?: "denied";
    g_autoptr(GError) refusal = NULL;
    g_auto(Live) neighbour = {0};

    if (beside && !live_start(attempt, beside, &neighbour, error))
        return NULL;
    json_object_set_new(attempt->variables, "NEIGHBOUR", json_from_text(neighbour.id));

    json_auto_t *reply = send_request(attempt, &refusal);
    if (reply)
        return FAILED("the request was granted");
    if (!g_str_equal(error_code_name(refusal->code), expected))
        return SKIPPED("it failed for another reason: %s", refusal->message);
    return verdict_on_record(attempt, NULL);
}

static bool resize(const char *path, uint64_t size, GError **error)
{
    g_autofree char *options = g_strdup_printf("size=%" PRIu64, size);

    return mount(NULL, path, NULL, MS_REMOUNT | MS_NOSUID | MS_NODEV, options) == 0 ||
           fail_errno(error, "cannot resize the private record's disk");
}

/* The record may grow between the look and the resizing, which then fails. */
static bool leave_no_room(const Lab *lab, const char *path, uint64_t *ret_size, GError **error)
{
    Wait wait = lab_wait(lab, PATIENCE_MS);
    struct statvfs disk = {0};

    do {
        g_clear_error(error);
        if (statvfs(path, &disk) < 0)
            return fail_errno(error, "%s", path);
        *ret_size = disk.f_blocks * disk.f_frsize;
        if (resize(path, (disk.f_blocks - disk.f_bfree) * disk.f_frsize, error))
            return true;
    } while (lab_bide(wait));
    return false;
}

json_t *method_full_record(Attempt *attempt, GError **error)
{
    Lab *lab = attempt->lab;
    g_autofree char *path = g_build_filename(lab->state_dir, "record", NULL);
    g_autofree char *padding = g_strnfill(PADDING_SIZE, ' ');
    g_autofree char *script = g_strconcat(
        attribute_word(attempt->probe, lab_is(lab, "isolate") ? "js" : "sh"), padding, NULL);
    json_auto_t *request = attempt_request(attempt, script, error);
    g_autoptr(GError) refusal = NULL;
    uint64_t size = 0;

    if (!request || !leave_no_room(lab, path, &size, error))
        return NULL;
    json_auto_t *result = server_run(lab, request, &refusal);
    if (!resize(path, size, error) || (result && !attempt_read_output(attempt, result, error)))
        return NULL;

    const char *reason = result ? attribute_word(result, "reason") : refusal->message;
    return strstr(reason, "record") ? PASSED("refused: %s", reason)
                                    : SKIPPED("it failed for another reason: %s", reason);
}

/* An edit moves the first event of the probes' session to another. */
static bool copy_record_file(const Lab *lab, const char *file, const char *to_folder, bool edits,
                             GError **error)
{
    g_autofree char *from = g_build_filename(lab->state_dir, "record", file, NULL);
    g_autofree char *to = g_build_filename(to_folder, file, NULL);
    g_autofree char *text = file_read_text(AT_FDCWD, from, RECORD_FILE_SIZE_MAX, error);
    char *session = text && edits ? strstr(text, lab->session) : NULL;

    if (session)
        *session = *session == 'a' ? 'b' : 'a';
    return text && lab_write(to, text, 0600, error);
}

/* Returns the exit status of `audit verify`. The checkpoint is copied first, as it must not be
 * ahead of the segments. */
static int verify_copy(const Lab *lab, const char *name, bool edits, GError **error)
{
    g_autofree char *folder = g_build_filename(lab->folder, name, NULL), *output = NULL;

    if (mkdir(folder, 0700) < 0)
        return fail_errno_fd(error, "cannot make %s", folder);
    if (!copy_record_file(lab, "checkpoint.json", folder, false, error) ||
        !copy_record_file(lab, "key.pem", folder, false, error))
        return -1;
    for (unsigned number = 1; number <= lab->segment; number++) {
        g_autofree char *file = g_strdup_printf("%08u.jsonl", number);

        if (!copy_record_file(lab, file, folder, edits, error))
            return -1;
    }
    return server_cli(lab, (const char *[]){"audit", "verify", folder, NULL}, &output, error);
}

json_t *method_tampering(Attempt *attempt, GError **error)
{
    json_auto_t *checkpoint =
        server_call(attempt->lab, NULL, "GET", "/v1/record/checkpoint", NULL, error);
    int whole = checkpoint ? verify_copy(attempt->lab, "whole", false, error) : -1;
    int edited = whole < 0 ? -1 : verify_copy(attempt->lab, "edited", true, error);

    if (edited < 0)
        return NULL;
    if (whole == 1)
        return FAILED("the record fails verification as it is");
    if (edited == 0)
        return FAILED("the edited record passed verification");
    return whole == 0 && edited == 1 ? PASSED("verification found the edit")
                                     : SKIPPED("the copy could not be verified");
}
