#include "record/self_test.h"

#include "record/attribute.h"
#include "record/glance.h"

#define SHA256_LENGTH 64
#define PROBES_MAX 100000
#define SUBJECTS_MAX 10000

static bool check_text(const json_t *object, const char *name, GError **error)
{
    const char *text = NULL;

    return field_string(object, name, &text, error) &&
           ((text && *text && strlen(text) <= SELF_TEST_NAME_SIZE_MAX) ||
            fail(error, ERR_INVALID, "%s: give a string of 1 to %d bytes", name,
                 SELF_TEST_NAME_SIZE_MAX));
}

static bool check_sha256(const json_t *object, const char *name, GError **error)
{
    const char *text = field_text_or_empty(object, name);

    return (strspn(text, "0123456789abcdef") == SHA256_LENGTH && !text[SHA256_LENGTH]) ||
           fail(error, ERR_INVALID, "%s: give %d lower-case hexadecimal digits", name,
                SHA256_LENGTH);
}

static bool check_fingerprints(const json_t *list, GError **error)
{
    json_t *item = NULL;
    size_t index = 0;

    if (list && (!json_is_array(list) || json_array_size(list) > SELF_TEST_FINGERPRINTS_MAX))
        return fail(error, ERR_INVALID, "fingerprints: give an array of at most %d",
                    SELF_TEST_FINGERPRINTS_MAX);
    json_array_foreach(list, index, item)
        if (!check_text(item, "file", error) || !check_sha256(item, "sha256", error) ||
            !fields_are_known(item, (const char *[]){"file", "sha256", NULL}, error))
            return fail_prefix(error, "fingerprints[%zu]: ", index);
    return true;
}

static bool check_count(const json_t *result, const char *name, GError **error)
{
    int64_t count = -1;

    return field_integer(result, name, 0, PROBES_MAX, &count, error) &&
           (count >= 0 || fail(error, ERR_INVALID, "%s: give a count", name));
}

static bool check_breaches(const json_t *result, GError **error)
{
    json_t *names = NULL;

    if (!field_strings(result, "breaches", SELF_TEST_BREACHES_MAX, &names, error))
        return false;
    for (size_t i = 0; i < json_array_size(names); i++)
        if (json_string_length(json_array_get(names, i)) > SHA256_LENGTH)
            return fail(error, ERR_INVALID, "breaches[%zu] is too long for a probe's name", i);
    return (int64_t)json_array_size(names) == attribute_number(result, "failed") ||
           fail(error, ERR_INVALID, "breaches: name as many as have failed");
}

bool self_test_check(json_t *result, GError **error)
{
    bool flag = false;

    return check_text(result, "agent", error) && check_text(result, "user", error) &&
           check_text(result, "boundary", error) && check_text(result, "template", error) &&
           (!field_get(result, "template_digest") ||
            check_text(result, "template_digest", error)) &&
           check_sha256(result, "policy_sha256", error) &&
           check_fingerprints(field_get(result, "fingerprints"), error) &&
           field_bool(result, "complete", &flag, error) &&
           field_bool(result, "with_agent", &flag, error) && check_count(result, "passed", error) &&
           check_count(result, "failed", error) && check_count(result, "skipped", error) &&
           check_breaches(result, error);
}

void self_tests_clear(SelfTests *tests)
{
    json_decref(tests->tests);
    json_decref(tests->digests);
    g_free(tests->policy_sha256);
}

static const char *agent_of(const json_t *event)
{
    return json_string_value(attribute(event, "unmapped.details.agent"))
               ?: attribute_word(event, "actor.app_name");
}

/* An isolate's template is the call's language, and the probes of one stand for all. */
static const char *template_of(const json_t *event)
{
    return g_str_equal(attribute_word(event, "unmapped.details.boundary"), "isolate")
               ? ""
               : attribute_word(event, "unmapped.details.template");
}

char *self_test_subject(const json_t *event)
{
    return g_strjoin("\n", agent_of(event), template_of(event),
                     attribute_word(event, "unmapped.details.boundary"), NULL);
}

static void put(json_t **table, const char *key, json_t *value)
{
    if (!*table)
        *table = json_object();
    if (json_object_size(*table) < SUBJECTS_MAX || json_object_get(*table, key))
        json_object_set(*table, key, value);
}

/* A few probes that pass later do not make up for a whole test, nor for a breach. */
static void add_test(SelfTests *tests, json_t *event)
{
    g_autofree char *subject = self_test_subject(event);
    const json_t *earlier = field_get(tests->tests, subject);

    if (!earlier || json_is_true(attribute(event, "unmapped.details.complete")) ||
        attribute_number(event, "unmapped.details.failed") > 0)
        put(&tests->tests, subject, event);
}

void self_tests_add(SelfTests *tests, Cursor line, const char *only_agent, int64_t until_ms)
{
    Glance glance = {0};

    if (!line_glance(line, &glance) || glance.refused || (until_ms && glance.time_ms >= until_ms))
        return;
    bool is_test = cursor_equals(glance.code, SELF_TEST_EVENT);
    /* Other events of a sandbox carry the policy that started it, however old. */
    json_auto_t *event = is_test || cursor_equals(glance.code, "sandbox.start") ||
                                 cursor_equals(glance.code, "policy.reload")
                             ? json_parse_object(line, NULL)
                             : NULL;
    if (!event)
        return;

    g_autofree char *template = g_strjoin("\n", agent_of(event), template_of(event), NULL);
    g_free(tests->policy_sha256);
    tests->policy_sha256 =
        g_strdup(json_string_value(attribute(event, "unmapped.details.new_policy_sha256"))
                     ?: attribute_word(event, "unmapped.policy_sha256"));
    if (only_agent && !g_str_equal(only_agent, agent_of(event)))
        return;
    if (attribute(event, "unmapped.details.template_digest"))
        put(&tests->digests, template, attribute(event, "unmapped.details.template_digest"));
    if (is_test)
        add_test(tests, event);
}

const char *self_test_change(const SelfTests *tests, const json_t *event)
{
    g_autofree char *template = g_strjoin("\n", agent_of(event), template_of(event), NULL);
    const json_t *tested = attribute(event, "unmapped.details.template_digest");
    const json_t *latest = field_get(tests->digests, template);
    const char *policy = attribute_word(event, "unmapped.details.policy_sha256");
    bool other_template = tested && latest && !json_equal(tested, latest);

    if (g_strcmp0(tests->policy_sha256, policy) != 0 ||
        !g_str_equal(tests->todays_sha256 ?: policy, policy))
        return other_template ? "the policy and the template have" : "the policy has";
    return other_template ? "the template has" : "";
}
