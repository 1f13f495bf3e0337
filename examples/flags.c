#include "flags.h"

#include <getopt.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "support.h"

enum { HELP = 'h', FIRST_FLAG = 256 };

static void show_help(const char *usage, const struct flag *flags, size_t count)
{
    printf("%s\n", usage);
    for (const struct flag *flag = flags; flag < flags + count; flag++) {
        int width = printf("  --%s %s", flag->name, flag->argument);
        printf("%*s%s", 28 - width, "", flag->help);
        if (flag->count && *flag->count && *flag->count != UNSET)
            printf(" [%u]", *flag->count);
        if (flag->real && *flag->real > 0)
            printf(" [%g]", *flag->real);
        if (flag->text && *flag->text)
            printf(" [%s]", *flag->text);
        printf("\n");
    }
}

static void set_flag(const struct flag *flag, const char *text)
{
    if (flag->text) {
        *flag->text = text;
        return;
    }
    char *end;
    double value = strtod(text, &end);
    bool valid = end != text && !*end && isfinite(value) && value >= flag->least;
    if (flag->real && valid)
        *flag->real = value;
    else if (flag->real)
        die(EXIT_USAGE, "--%s takes a number that is not negative, not \"%s\"", flag->name, text);
    else if (valid && value == floor(value) && value <= INT32_MAX)
        *flag->count = (uint32_t)value;
    else
        die(EXIT_USAGE, "--%s takes a whole number from %u to %d, not \"%s\"", flag->name,
            flag->least, INT32_MAX, text);
}

char **parse_flags(int argc, char **argv, const char *usage, const struct flag *flags, size_t count)
{
    struct option *options = resize(NULL, count + 2, sizeof *options);
    for (size_t i = 0; i < count; i++)
        options[i] = (struct option){flags[i].name, required_argument, NULL, FIRST_FLAG + (int)i};
    options[count] = (struct option){"help", no_argument, NULL, HELP};
    options[count + 1] = (struct option){0};

    int found;
    bool help = false;
    while (!help && (found = getopt_long(argc, argv, ":h", options, NULL)) != -1) {
        if (found >= FIRST_FLAG)
            set_flag(&flags[found - FIRST_FLAG], optarg);
        else if (found == HELP)
            help = true;
        else if (found == ':')
            die(EXIT_USAGE, "%s needs a value; see --help", argv[optind - 1]);
        else if (optopt && optopt != HELP)
            die(EXIT_USAGE, "unknown option -%c; see --help", optopt);
        else
            die(EXIT_USAGE, "unknown option %s; see --help", argv[optind - 1]);
    }
    free(options);
    if (help) {
        show_help(usage, flags, count);
        exit(EXIT_SUCCESS);
    }
    return argv + optind;
}
