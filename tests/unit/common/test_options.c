/* Command lines, and the escaping of what they echo. */
#include "common/program/options.h"
#include "common/program/printable.h"
#include "tests/support/testing.h"

#include <sys/mman.h>
#include <unistd.h>

typedef struct settings {
    bool verbose;
    const char *address;
    uint32_t servers;
    option_range trainers;
    double timeout;
    uint64_t memory;
} settings;

static const option options[] = {
    {"verbose", OPTION_FLAG, offsetof(settings, verbose), .help = "Say more."},
    {"address", OPTION_TEXT, offsetof(settings, address), "HOST:PORT", .variable = "THE_ADDRESS",
     .help = "A sentence that is long enough to need a second line when it is shown on a terminal "
             "of eighty columns."},
    {"servers", OPTION_COUNT, offsetof(settings, servers), "N", "2", 1, 4096, .help = "Servers."},
    {"trainers", OPTION_RANGE, offsetof(settings, trainers), "MIN[:MAX]", "1", 1, 8192,
     .help = "Trainers."},
    {"first-timeout", OPTION_SECONDS, offsetof(settings, timeout), "SECONDS", "10",
     .help = "Patience."},
    {"memory", OPTION_SIZE, offsetof(settings, memory), "SIZE", .help = "A budget."},
};

static const program demo = {"demo", "DEMO_", "[OPTION]...", "About.", options, COUNT_OF(options)};

typedef struct outcome {
    bool goes_on;
    int exit_status, operands;
    settings settings;
    char *argv[16];
    char words[256], output[4096];
} outcome;

typedef bool parser(const program *, int, char **, void *, int *, int *);

/* Splits `line` at spaces and parses it. The outcome lasts until the next call. */
static const outcome *parse_with(parser *parse_line, bool takes_operands, const char *line)
{
    static outcome seen;
    seen = (outcome){0};
    snprintf(seen.words, sizeof seen.words, "demo %s", line);
    int argc = 0;
    for (char *word = strtok(seen.words, " "); word; word = strtok(NULL, " "))
        seen.argv[argc++] = word;

    fflush(stdout);
    int capture = memfd_create("output", 0);
    int saved[] = {dup(STDOUT_FILENO), dup(STDERR_FILENO)};
    dup2(capture, STDOUT_FILENO);
    dup2(capture, STDERR_FILENO);
    seen.goes_on = parse_line(&demo, argc, seen.argv, &seen.settings,
                              takes_operands ? &seen.operands : NULL, &seen.exit_status);
    fflush(stdout);
    for (int i = 0; i < 2; i++) {
        dup2(saved[i], STDOUT_FILENO + i);
        close(saved[i]);
    }
    assert_true(pread(capture, seen.output, sizeof seen.output - 1, 0) >= 0);
    close(capture);
    return &seen;
}

static const settings *accepted(const char *line)
{
    const outcome *seen = parse_with(options_parse, false, line);
    assert_string_equal(seen->output, "");
    assert_true(seen->goes_on);
    return &seen->settings;
}

static void assert_refused(const char *line, const char *complaint)
{
    const outcome *seen = parse_with(options_parse, false, line);
    assert_false(seen->goes_on);
    assert_int_equal(seen->exit_status, EXIT_USAGE);
    assert_contains(seen->output, complaint);
    assert_string_equal(strchr(seen->output, '\n'), "\n");
}

static void flags_beat_variables_which_beat_defaults(void **state)
{
    (void)state;
    assert_int_equal(accepted("")->servers, 2);
    assert_null(accepted("")->address);
    setenv("DEMO_SERVERS", "", 1);
    assert_int_equal(accepted("")->servers, 2);
    setenv("DEMO_SERVERS", "3", 1);
    assert_int_equal(accepted("")->servers, 3);
    setenv("DEMO_SERVERS", "many", 1);
    assert_refused("", "$DEMO_SERVERS must be a whole number, not 'many'");
    assert_int_equal(accepted("--servers 4")->servers, 4);
    assert_int_equal(accepted("--servers=5")->servers, 5);
    unsetenv("DEMO_SERVERS");

    setenv("THE_ADDRESS", "a:1", 1);
    setenv("DEMO_FIRST_TIMEOUT", "7", 1);
    assert_string_equal(accepted("")->address, "a:1");
    assert_true(accepted("")->timeout == 7);
    unsetenv("THE_ADDRESS");
    unsetenv("DEMO_FIRST_TIMEOUT");
}

static void values_are_read_with_their_units(void **state)
{
    (void)state;
    assert_true(accepted("--verbose")->verbose);
    assert_false(accepted("--verbose=No")->verbose);
    assert_string_equal(accepted("--address=a=b")->address, "a=b");
    assert_int_equal(accepted("--trainers 3")->trainers.high, 8192);
    assert_int_equal(accepted("--trainers 3:5")->trainers.low, 3);
    assert_int_equal(accepted("--trainers 3:5")->trainers.high, 5);
    assert_true(accepted("--first-timeout 1.5")->timeout == 1.5);
    assert_true(accepted("--first-timeout 250ms")->timeout == 0.25);
    assert_true(accepted("--first-timeout 2m")->timeout == 120);
    assert_int_equal(accepted("--memory 512m")->memory, 512 * MIB);
    assert_int_equal(accepted("--memory 1.5GiB")->memory, 1536 * MIB);
    assert_int_equal(accepted("--memory 2MB")->memory, 2000000);
}

static void a_bad_line_gets_one_line_that_names_the_cause(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"--servers 0", "--servers must be at least 1, not '0'"},
        {"--servers 99999999999999999999999", "must be at most 4096"},
        {"--servers -1", "must be a whole number"},
        {"--servers 1.5", "must be a whole number"},
        {"--servers", "--servers needs a value"},
        {"--servers --verbose", "--servers needs a value"},
        {"--address=", "--address needs a value"},
        {"--trainers 5:3", "smaller number first"},
        {"--trainers 5:", "MIN:MAX"},
        {"--first-timeout nan", "must be a time"},
        {"--first-timeout 1,5", "must be a time"},
        {"--first-timeout -1", "must be at least 0"},
        {"--first-timeout 1e999", "must be at most"},
        {"--memory 4X", "must be a size"},
        {"--memory 1e30", "must be at most"},
        {"--verbose=maybe", "true or false"},
        {"stray", "unexpected argument 'stray'"},
        {"--severs=2", "did you mean --servers?"},
        {"-servers", "did you mean --servers?"},
        {"--timeout 1", "did you mean --first-timeout?"},
        {"--colour", "unknown option '--colour' (see 'demo --help')"},
        {"--\033[2J\n", "'--\\x1b[2J\\x0a'"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_refused(cases[i][0], cases[i][1]);
}

static void operands_may_stand_among_options(void **state)
{
    (void)state;
    const outcome *seen = parse_with(options_parse, true, "a --servers 3 - -- --help");
    assert_true(seen->goes_on);
    assert_int_equal(seen->settings.servers, 3);
    assert_int_equal(seen->operands, 3);
    assert_string_equal(seen->argv[1], "a");
    assert_string_equal(seen->argv[2], "-");
    assert_string_equal(seen->argv[3], "--help");
}

static void a_command_keeps_its_own_options(void **state)
{
    (void)state;
    const outcome *seen = parse_with(options_parse_command, true, "--servers 3 train --servers");
    assert_true(seen->goes_on);
    assert_int_equal(seen->operands, 2);
    assert_string_equal(seen->argv[2], "--servers");
    assert_null(seen->argv[3]);
}

static void help_shows_defaults_and_variables_within_eighty_columns(void **state)
{
    (void)state;
    const outcome *seen = parse_with(options_parse, false, "--servers 0 --help");
    assert_false(seen->goes_on);
    assert_int_equal(seen->exit_status, 0);
    assert_contains(seen->output, "--first-timeout SECONDS  (default 10)  [$DEMO_FIRST_TIMEOUT]");
    assert_contains(seen->output, "eighty columns.");
    for (const char *line = seen->output; *line; line = strchr(line, '\n') + 1)
        assert_in_range(strcspn(line, "\n"), 0, 80);
    assert_contains(parse_with(options_parse, false, "--version")->output,
                    "demo " PACKAGE_VERSION "\n");
}

static void only_harmful_bytes_are_escaped(void **state)
{
    (void)state;
    char text[64];
    assert_string_equal(printable(text, sizeof text, "größe 表 🐟"), "größe 表 🐟");
    assert_string_equal(printable(text, sizeof text, "\t\x7f\xc2\x9b"), "\\x09\\x7f\\xc2\\x9b");
    assert_string_equal(printable(text, sizeof text, "\xe2\x80\xa8"), "\\xe2\\x80\\xa8");
    assert_string_equal(printable(text, sizeof text, "\xc1\x81\xe8"), "\\xc1\\x81\\xe8");
    assert_string_equal(printable(text, 5, "ab表"), "ab");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(flags_beat_variables_which_beat_defaults),
        cmocka_unit_test(values_are_read_with_their_units),
        cmocka_unit_test(a_bad_line_gets_one_line_that_names_the_cause),
        cmocka_unit_test(operands_may_stand_among_options),
        cmocka_unit_test(a_command_keeps_its_own_options),
        cmocka_unit_test(help_shows_defaults_and_variables_within_eighty_columns),
        cmocka_unit_test(only_harmful_bytes_are_escaped),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
