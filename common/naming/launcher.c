#include "common/naming/launcher.h"

#include <jansson.h>
#include <string.h>
#include <strings.h>

#include "common/base/base.h"

#define BLANKS " \t\r\n"
#define DIGITS "0123456789"

static const char *get_variable(char *const *environment, const char *name)
{
    size_t length = name != NULL ? strlen(name) : 0;
    for (; length > 0 && environment != NULL && *environment != NULL; environment++) {
        if (strncmp(*environment, name, length) != 0 || (*environment)[length] != '=')
            continue;
        const char *value = *environment + length + 1;
        value += strspn(value, BLANKS);
        return value[0] != '\0' ? value : NULL;
    }
    return NULL;
}

static bool is_blank(const char *text)
{
    return text[strspn(text, BLANKS)] == '\0';
}

static corf_status read_number(const char *what, const char *text, int32_t *number)
{
    if (text == NULL)
        return CORF_OK;
    char *end;
    long long value = strtoll(text, &end, 10);
    if (end == text || !is_blank(end) || value < 0 || value > INT32_MAX)
        return fail(CORF_INVALID, "%s must be a whole number, not '%.64s'", what, text);
    *number = (int32_t)value;
    return CORF_OK;
}

/* ---- Ways to say where the job meets ---- */

static corf_status read_address(const char *text, size_t length, address *rendezvous)
{
    char copy[ADDRESS_SIZE];
    while (length > 0 && strchr(BLANKS, text[length - 1]) != NULL)
        length--;
    if (length >= sizeof copy)
        return fail(CORF_INVALID, "the host is longer than 255 bytes");
    snprintf(copy, sizeof copy, "%.*s", (int)length, text);
    return address_parse_remote(copy, rendezvous);
}

static corf_status read_first_address(const char *list, address *rendezvous)
{
    return read_address(list, strcspn(list, ","), rendezvous);
}

/* An IPv6 address may come with or without its brackets. */
static corf_status read_host(const char *host, address *rendezvous)
{
    size_t length = strcspn(host, BLANKS);
    const char *colon = strchr(host, ':');
    if (!is_blank(host + length) || length == 0 || (colon != NULL && !strchr(colon + 1, ':')))
        return fail(CORF_INVALID, "'%.300s' is not one host without a port", host);
    char text[2 * ADDRESS_SIZE];
    bool bare = colon != NULL && host[0] != '[';
    snprintf(text, sizeof text, bare ? "[%.*s]:%d" : "%.*s:%d", (int)MIN(length, ADDRESS_SIZE),
             host, DEFAULT_PORT);
    return read_address(text, strlen(text), rendezvous);
}

/* The first host of "rack[1-2]n[03,07-09],login" is rack1n03. */
static corf_status read_node_list(const char *list, address *rendezvous)
{
    char host[HOST_SIZE];
    size_t used = 0;
    for (const char *at = list; *at != '\0' && *at != ',';) {
        bool is_range = *at == '[';
        size_t length = is_range ? strspn(++at, DIGITS) : strcspn(at, "[,");
        if (used + length >= sizeof host)
            return fail(CORF_INVALID, "the host is longer than 255 bytes");
        memcpy(host + used, at, length);
        used += length;
        at += is_range ? strspn(at, DIGITS ",-") : length;
        if (is_range && (length == 0 || *at++ != ']'))
            return fail(CORF_INVALID, "'%.300s' is not a list of nodes like n[01-04,07]", list);
    }
    host[used] = '\0';
    return read_host(host, rendezvous);
}

/* ---- TF_CONFIG ---- */

static corf_status load_config(const char *text, json_t **config)
{
    json_error_t error;
    *config = json_loads(text, 0, &error);
    if (*config == NULL)
        return fail(CORF_INVALID, "it is not JSON: %s", error.text);
    return CORF_OK;
}

/* The trainers are the chief, once called the master, and then the workers. */
static const char *const training_tasks[] = {"chief", "master", "worker"};

static corf_status list_tasks(const json_t *config, const char *type, const json_t **tasks)
{
    const json_t *cluster = json_object_get(config, "cluster");
    *tasks = json_object_get(cluster, type);
    if (!json_is_object(config) || (cluster != NULL && !json_is_object(cluster)) ||
        (*tasks != NULL && !json_is_array(*tasks)))
        return fail(CORF_INVALID, "it must be like {\"cluster\": {\"%s\": [\"HOST:PORT\"]}}", type);
    return CORF_OK;
}

static corf_status read_index(const json_t *index, int32_t *number)
{
    *number = 0;
    if (index == NULL || json_is_string(index))
        return read_number("the task's index", json_string_value(index), number);
    json_int_t value = json_is_integer(index) ? json_integer_value(index) : -1;
    if (value < 0 || value > INT32_MAX)
        return fail(CORF_INVALID, "the task's index must be a whole number");
    *number = (int32_t)value;
    return CORF_OK;
}

static corf_status read_config_rank(const char *text, int32_t *rank, int32_t *size)
{
    json_auto_t *config = NULL;
    TRY(load_config(text, &config));
    const json_t *task = json_object_get(config, "task");
    const char *type = json_string_value(json_object_get(task, "type"));
    int32_t index;
    TRY(read_index(json_object_get(task, "index"), &index));
    size_t count = 0;
    for (size_t i = 0; i < COUNT_OF(training_tasks); i++) {
        const json_t *tasks;
        TRY(list_tasks(config, training_tasks[i], &tasks));
        if (count + json_array_size(tasks) > CORF_MAX_TRAINERS)
            return fail(CORF_LIMIT, "a job may have %d trainers at most", CORF_MAX_TRAINERS);
        bool is_own = type != NULL && strcasecmp(type, training_tasks[i]) == 0;
        if (is_own && (size_t)index < json_array_size(tasks))
            *rank = (int32_t)count + index;
        count += json_array_size(tasks);
    }
    if (count == 0)
        return CORF_OK; /* as TensorFlow takes it: there is no cluster */
    if (type == NULL)
        return fail(CORF_INVALID, "it has a cluster, but no task with a type");
    if (*rank < 0)
        return fail(CORF_INVALID,
                    "task %d of type '%.64s' is not among the cluster's chief and workers; run "
                    "corf-server as a ps, and a client as an evaluator",
                    index, type);
    *size = (int32_t)count;
    return CORF_OK;
}

static corf_status read_config_rendezvous(const char *text, address *rendezvous)
{
    json_auto_t *config = NULL;
    TRY(load_config(text, &config));
    for (size_t i = 0; i < COUNT_OF(training_tasks); i++) {
        const json_t *tasks;
        TRY(list_tasks(config, training_tasks[i], &tasks));
        if (json_array_size(tasks) == 0)
            continue;
        const char *first = json_string_value(json_array_get(tasks, 0));
        if (first == NULL)
            return fail(CORF_INVALID, "the first %s is not \"HOST:PORT\"", training_tasks[i]);
        return read_address(first, strlen(first), rendezvous);
    }
    return fail(CORF_NOT_FOUND, "it has no chief and no worker");
}

/* ---- The launchers ---- */

typedef struct launcher {
    const char *rank, *size, *rendezvous; /* names of variables, or NULL */
    corf_status (*read_rendezvous)(const char *text, address *rendezvous);
    corf_status (*read_rank_and_size)(const char *text, int32_t *rank,
                                      int32_t *size); /* if `rank` has both */
    const char *role; /* a variable that is set even in a process that has no rank */
} launcher;

static const launcher launchers[] = {
    {.rank = "CORF_RANK", .size = "CORF_TRAINERS"},
    {"RANK", "WORLD_SIZE", "MASTER_ADDR", .read_rendezvous = read_host},
    {.rank = "OMPI_COMM_WORLD_RANK", .size = "OMPI_COMM_WORLD_SIZE"},
    {.rank = "PMI_RANK", .size = "PMI_SIZE"},
    {"SLURM_PROCID", "SLURM_NTASKS", "SLURM_STEP_NODELIST", .read_rendezvous = read_node_list},
    {"TF_CONFIG", NULL, "TF_CONFIG", read_config_rendezvous,
     .read_rank_and_size = read_config_rank},
    {"PADDLE_TRAINER_ID", "PADDLE_TRAINERS_NUM", "PADDLE_PSERVERS_IP_PORT_LIST", read_first_address,
     .role = "TRAINING_ROLE"},
};

static const launcher *find_launcher(char *const *environment)
{
    for (const launcher *row = launchers; row < launchers + COUNT_OF(launchers); row++)
        if (get_variable(environment, row->rank) != NULL ||
            get_variable(environment, row->role) != NULL)
            return row;
    return NULL;
}

/* Paddle's kinds of trainer are TRAINER and HETER_TRAINER. */
static corf_status check_role(const char *variable, const char *role)
{
    if (role == NULL || strcasestr(role, "TRAINER") != NULL)
        return CORF_OK;
    return fail(CORF_INVALID, "%s is '%.64s', so this is no trainer; run corf-server as a PSERVER",
                variable, role);
}

corf_status launcher_rank(char *const *environment, int32_t *rank, int32_t *size)
{
    *rank = *size = -1;
    const launcher *active = find_launcher(environment);
    if (active == NULL)
        return CORF_OK;
    const char *text = get_variable(environment, active->rank);
    if (active->read_rank_and_size != NULL)
        return fail_within(active->read_rank_and_size(text, rank, size), "%s", active->rank);
    TRY(check_role(active->role, get_variable(environment, active->role)));
    TRY(read_number(active->rank, text, rank));
    return read_number(active->size, get_variable(environment, active->size), size);
}

corf_status launcher_rendezvous(char *const *environment, address *rendezvous,
                                const char **variable)
{
    const launcher *active = find_launcher(environment);
    const char *text = active != NULL ? get_variable(environment, active->rendezvous) : NULL;
    if (text == NULL)
        return fail(CORF_NOT_FOUND, "no launcher says where the job meets");
    *variable = active->rendezvous;
    return fail_within(active->read_rendezvous(text, rendezvous), "%s", active->rendezvous);
}
