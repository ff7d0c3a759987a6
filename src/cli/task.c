#include "cli/task.h"

#include "cli/client.h"
#include "cli/commands.h"
#include "cli/conversation.h"
#include "cli/inputs.h"
#include "cli/interrupt.h"
#include "cli/request.h"

#define NOTICES_SHOWN_MAX 20 /* of each kind */

static void show_refusal(const json_t *refusal)
{
    g_autoptr(GString) line = g_string_new(NULL);
    json_int_t count = field_number(refusal, "count");

    g_string_printf(line, "refused %s", field_text(refusal, "destination") ?: "a connection");
    if (count > 1)
        g_string_append_printf(line, " (%lld times)", count);
    if (field_text(refusal, "reason"))
        g_string_append_printf(line, ": %s", field_text(refusal, "reason"));
    if (field_text(refusal, "hint"))
        g_string_append_printf(line, "; it needs %s", field_text(refusal, "hint"));
    log_line("%s", line->str);
}

static void show_withheld(const json_t *file)
{
    log_line("withheld %s: %s", field_text(file, "path") ?: "a file",
             field_text_or_empty(file, "reason"));
}

static void show_each(const json_t *list, void (*show)(const json_t *))
{
    for (size_t i = 0; i < MIN(json_array_size(list), NOTICES_SHOWN_MAX); i++)
        show(json_array_get(list, i));
    if (json_array_size(list) > NOTICES_SHOWN_MAX)
        log_line("and %zu more; fumehood audit show lists them",
                 json_array_size(list) - NOTICES_SHOWN_MAX);
}

void task_show_ending(const json_t *result)
{
    show_each(field_get(result, "refusals"), show_refusal);
    if (field_text(result, "reason"))
        log_line("%s", field_text(result, "reason"));
}

void task_show_withheld(const json_t *result)
{
    show_each(field_get(result, "withheld"), show_withheld);
}

/* Everything staged is gone by the time this returns. */
static json_t *perform(const char *target, const Arguments *arguments, guint skipped,
                       int *ret_status, GError **error)
{
    json_auto_t *request = request_from_options(arguments, error);
    if (!request || !request_add_program(request, arguments, skipped, error))
        return NULL;

    g_autoptr(GPtrArray) inputs = inputs_parse(argument_list(arguments, "--in"), error);
    g_autoptr(Outputs) outputs = inputs ? outputs_parse(arguments, inputs, error) : NULL;
    if (!outputs)
        return NULL;
    outputs_add_to_request(outputs, request);

    g_autofree char *whole =
        g_strconcat(target, argument(arguments, "--json") ? "?capture=1" : "", NULL);
    json_auto_t *result = converse(&(Conversation){whole, request, inputs, outputs, true}, error);
    int64_t status = -1;
    if (!result || !field_integer(result, "exit_code", 0, 255, &status, error))
        return NULL;
    if (status < 0)
        return fail_null(error, ERR_PROTOCOL, "the server's result has no exit_code");

    task_show_ending(result);
    *ret_status = outputs_deliver(outputs, result) || status != 0 ? (int)status : EXIT_REFUSED;
    task_show_withheld(result);
    return g_steal_pointer(&result);
}

int task_run(const char *target, const Arguments *arguments, guint skipped)
{
    g_autoptr(GError) error = NULL;
    int status = 0;

    interrupt_install();
    json_auto_t *result = perform(target, arguments, skipped, &status, &error);
    interrupt_resume();
    if (!result)
        return task_refused(arguments, error);
    if (argument(arguments, "--json"))
        print_json(result);
    return status;
}

int task_refused(const Arguments *arguments, const GError *error)
{
    if (argument(arguments, "--json")) {
        json_auto_t *object = json_pack("{so}", "error", error_to_json(error));
        print_json(object);
    }
    return exit_refused(error);
}
