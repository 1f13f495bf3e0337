/* What the programs read and show. The input is a command line, with a NUL after each argument, or
 * a job's status if it begins with a brace. Nothing in either may reach the terminal as it is. */
#include "common/program/options.h"
#include "common/table/table_spec.h"
#include "tests/fuzz/fuzz.h"
#include "tools/cli/report_printer.h"
#include "tools/cli/table_flags.h"

enum { MOST_ARGUMENTS = 12 };

typedef struct settings {
    table_flags table;
    uint32_t servers;
    option_range trainers;
    double timeout;
    uint64_t memory;
} settings;

#define ROW(name, type, field)                                                                     \
    {                                                                                              \
        name, type, offsetof(settings, field), .help = "Help."                                     \
    }

static const option options[] = {
    ROW("optimizer", OPTION_TEXT, table.optimizer),
    ROW("lr", OPTION_TEXT, table.lr),
    ROW("init", OPTION_TEXT, table.init),
    ROW("seed", OPTION_TEXT, table.seed),
    ROW("reduce", OPTION_TEXT, table.reduce),
    ROW("admit-after", OPTION_TEXT, table.admit_after),
    ROW("dtype", OPTION_TEXT, table.dtype),
    ROW("admit-probability", OPTION_TEXT, table.admit_probability),
    ROW("evict-after", OPTION_TEXT, table.evict_after),
    ROW("max-rows", OPTION_TEXT, table.max_rows),
    ROW("clicks", OPTION_FLAG, table.clicks),
    ROW("servers", OPTION_COUNT, servers),
    ROW("trainers", OPTION_RANGE, trainers),
    ROW("timeout", OPTION_SECONDS, timeout),
    ROW("memory", OPTION_SIZE, memory),
};

static const program command = {"corf", NULL, "", "", options, COUNT_OF(options)};

static void define_table(const table_flags *flags)
{
    corf_table_options definition = CORF_TABLE_OPTIONS_INIT;
    definition.dim = 1;
    table_spec spec;
    if (TAKES(table_flags_apply(flags, &definition)))
        (void)TAKES(table_spec_make(&spec, "table", false, &definition));
}

static void read_command_line(const uint8_t *data, size_t size, FILE *terminal)
{
    char *arguments[MOST_ARGUMENTS + 1] = {0};
    split_texts(data, size, arguments, MOST_ARGUMENTS);
    char *argv[MOST_ARGUMENTS + 2] = {"corf"};
    int argc = 1;
    for (; arguments[argc - 1] != NULL; argc++)
        argv[argc] = arguments[argc - 1];

    settings given = {0};
    int operands, exit_status;
    FILE *const real[] = {stdout, stderr};
    stdout = stderr = terminal;
    bool goes_on = (size % 2 ? options_parse : options_parse_command)(&command, argc, argv, &given,
                                                                      &operands, &exit_status);
    stdout = real[0];
    stderr = real[1];
    INSIST(goes_on == (ftell(terminal) == 0));
    if (goes_on)
        define_table(&given.table);
    free_texts(arguments);
}

static void read_status(const uint8_t *data, size_t size, FILE *terminal)
{
    json_t *report = json_loadb((const char *)data, size, 0, NULL);
    if (report != NULL)
        report_print(report, terminal);
    json_decref(report);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *shown;
    size_t length;
    FILE *terminal = open_memstream(&shown, &length);
    INSIST(terminal != NULL);
    if (size > 0 && data[0] == '{')
        read_status(data, size, terminal);
    else
        read_command_line(data, size, terminal);
    INSIST(fclose(terminal) == 0);
    for (size_t i = 0; i < length; i++)
        INSIST((unsigned char)shown[i] >= ' ' || shown[i] == '\n');
    free(shown);
    return 0;
}
