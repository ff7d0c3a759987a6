/* Random patterns and hosts, from a fixed seed, against a reference that is too simple to be wrong:
 * names are compared label by label, and addresses bit by bit. */
#include <arpa/inet.h>

#include "policy/pattern.h"

#define ROUNDS 20000
#define MATCHES_MIN (ROUNDS / 50)

/* A host, or the base of a pattern: labels from the right, or an address's bits from the left. */
typedef struct {
    int family; /* AF_UNSPEC for a name */
    int size;
    int parts[128];
} Sample;

typedef struct {
    Sample base;
    int fixed; /* how many of its parts a host must share */
    bool is_wildcard;
} Reference;

/* Each of the later ones ends in an earlier one, to catch a match inside a label. */
static const char *const LABELS[] = {"a", "b", "ab", "b-a"};
static GRand *dice;

static int roll(int sides)
{
    return g_rand_int_range(dice, 0, sides);
}

static Sample random_sample(void)
{
    Sample sample = {(int[]){AF_UNSPEC, AF_UNSPEC, AF_INET, AF_INET6}[roll(4)]};

    sample.size = sample.family == AF_INET ? 32 : sample.family == AF_INET6 ? 128 : 1 + roll(3);
    for (int i = 0; i < sample.size; i++)
        sample.parts[i] = roll(sample.family ? 2 : G_N_ELEMENTS(LABELS));
    return sample;
}

/* Most often one step away from `sample`, since far misses prove little. */
static Sample random_neighbour(Sample sample)
{
    int step = roll(4), choices = sample.family ? 2 : G_N_ELEMENTS(LABELS);

    if (step == 0)
        return random_sample();
    if (step == 1)
        sample.parts[roll(sample.size)] = roll(choices);
    for (int more = step == 2 && !sample.family ? 1 + roll(2) : 0; more > 0; more--)
        sample.parts[sample.size++] = roll(choices);
    return sample;
}

/* In any of the spellings that mean the same. */
static char *spell(const Sample *sample, bool may_map)
{
    GString *text = g_string_new(NULL);
    uint8_t bytes[16] = {0};
    char address[INET6_ADDRSTRLEN] = "";

    for (int i = 0; sample->family && i < sample->size; i++)
        bytes[i / 8] |= sample->parts[i] << (7 - i % 8);
    if (sample->family)
        g_string_printf(text, "%s%s",
                        may_map && sample->family == AF_INET && roll(2) ? "::ffff:" : "",
                        inet_ntop(sample->family, bytes, address, sizeof address));
    for (int i = sample->size - 1; !sample->family && i >= 0; i--)
        g_string_append_printf(text, "%s.", LABELS[sample->parts[i]]);
    if (!sample->family)
        g_string_append(text, roll(2) ? "example" : "example.");
    return g_string_free(roll(2) ? g_string_ascii_up(text) : text, false);
}

static Reference random_pattern(Sample base, HostPattern *ret_pattern)
{
    Reference reference = {base, base.family ? roll(base.size + 1) : base.size,
                           !base.family && roll(2)};

    for (int i = reference.fixed; i < base.size; i++)
        reference.base.parts[i] = 0;

    g_autofree char *spelt = spell(&reference.base, false);
    g_autofree char *text = base.family
                                ? g_strdup_printf("%s/%d", spelt, reference.fixed)
                                : g_strconcat(reference.is_wildcard ? "*." : "", spelt, NULL);
    if (!host_pattern_parse(text, ret_pattern, &(uint16_t){0}, NULL))
        g_error("refused the pattern %s", text);
    return reference;
}

static bool reference_matches(const Reference *pattern, const Sample *host)
{
    if (host->family != pattern->base.family ||
        (pattern->is_wildcard ? host->size <= pattern->base.size
                              : host->size != pattern->base.size))
        return false;
    for (int i = 0; i < pattern->fixed; i++)
        if (host->parts[i] != pattern->base.parts[i])
            return false;
    return true;
}

static Host parse(const Sample *sample)
{
    g_autofree char *text = spell(sample, true);
    Host host = {0};

    if (!host_parse(cursor_from_string(text), &host, NULL))
        g_error("refused the host %s", text);
    return host;
}

static void test_matching_agrees_with_the_reference(void)
{
    g_autoptr(GRand) seeded = dice = g_rand_new_with_seed(1);
    int matches = 0;

    for (int round = 0; round < ROUNDS; round++) {
        HostPattern pattern = {0};
        Sample base = random_sample(), sample = random_neighbour(base);
        Reference reference = random_pattern(base, &pattern);
        Host host = parse(&sample);

        if (host_pattern_matches(&pattern, &host) != reference_matches(&reference, &sample))
            g_error("%s is judged wrongly by %s", host.text, host_pattern_to_string(&pattern, 0));
        matches += reference_matches(&reference, &sample);
    }
    g_assert_true(matches > MATCHES_MIN && ROUNDS - matches > MATCHES_MIN);
}

/* Narrowing a grant relies on both: what a covered pattern matches, its cover does; and two
 * patterns that share a host are nested. */
static void test_covering_agrees_with_the_reference(void)
{
    g_autoptr(GRand) seeded = dice = g_rand_new_with_seed(2);
    int shared = 0;

    for (int round = 0; round < ROUNDS; round++) {
        HostPattern outer = {0}, inner = {0};
        Sample base = random_sample(), near = random_neighbour(base);
        Sample host = random_neighbour(near);
        Reference one = random_pattern(base, &outer), other = random_pattern(near, &inner);

        if (!reference_matches(&other, &host))
            continue;
        if (reference_matches(&one, &host)) {
            g_assert_true(host_pattern_covers(&outer, &inner) ||
                          host_pattern_covers(&inner, &outer));
            shared++;
        } else {
            g_assert_false(host_pattern_covers(&outer, &inner));
        }
    }
    g_assert_cmpint(shared, >, MATCHES_MIN);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/matching/agrees_with_the_reference", test_matching_agrees_with_the_reference);
    g_test_add_func("/matching/covering_agrees_with_the_reference",
                    test_covering_agrees_with_the_reference);
    return g_test_run();
}
