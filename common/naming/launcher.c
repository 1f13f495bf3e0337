#include "common/launcher.h"

#include <jansson.h>
#include <string.h>
#include <strings.h>

#include "common/base.h"

#define BLANKS " \t\r\n"
#define DIGITS "0123456789"

static const char *lookup(char *const *environment, const char *name)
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

static corf_status read_address(const char *text, size_t length, address *meeting)
{
    char copy[ADDRESS_SIZE];
    while (length > 0 && strchr(BLANKS, text[length - 1]) != NULL)
        length--;
    if (length >= sizeof copy)
        return fail(CORF_INVALID, "the host is longer than 255 bytes");
    snprintf(copy, sizeof copy, "%.*s", (int)length, text);
    TRY(address_check_remote(copy));
    return address_parse(copy, meeting);
}

static corf_status read_first_address(const char *list, address *meeting)
{
    return read_address(list, strcspn(list, ","), meeting);
}

/* An IPv6 address may come with or without its brackets. */
static corf_status read_host(const char *host, address *meeting)
{
    size_t length = strcspn(host, BLANKS);
    const char *colon = strchr(host, ':');
    if (!is_blank(host + length) || length == 0 || (colon != NULL && !strchr(colon + 1, ':')))
        return fail(CORF_INVALID, "'%.300s' is not one host without a port", host);
    char text[2 * ADDRESS_SIZE];
    bool bare = colon != NULL && host[0] != '[';
    snprintf(text, sizeof text, bare ? "[%.*s]:%d" : "%.*s:%d", (int)MIN(length, ADDRESS_SIZE),
             host, DEFAULT_PORT);
    return read_address(text, strlen(text), meeting);
}

/* The first host of "rack[1-2]n[03,07-09],login" is rack1n03. */
static corf_status read_node_list(const char *list, address *meeting)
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
    return read_host(host, meeting);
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

static corf_status rank_in_config(const json_t *config, int32_t *rank, int32_t *size)
{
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

static corf_status meeting_in_config(const json_t *config, address *meeting)
{
    for (size_t i = 0; i < COUNT_OF(training_tasks); i++) {
        const json_t *tasks;
        TRY(list_tasks(config, training_tasks[i], &tasks));
        if (json_array_size(tasks) == 0)
            continue;
        const char *first = json_string_value(json_array_get(tasks, 0));
        if (first == NULL)
            return fail(CORF_INVALID, "the first %s is not \"HOST:PORT\"", training_tasks[i]);
        return read_address(first, strlen(first), meeting);
    }
    return fail(CORF_NOT_FOUND, "it has no chief and no worker");
}

static corf_status read_config_rank(const char *text, int32_t *rank, int32_t *size)
{
    json_t *config;
    TRY(load_config(text, &config));
    corf_status status = rank_in_config(config, rank, size);
    json_decref(config);
    return status;
}

static corf_status read_config_meeting(const char *text, address *meeting)
{
    json_t *config;
    TRY(load_config(text, &config));
    corf_status status = meeting_in_config(config, meeting);
    json_decref(config);
    return status;
}

/* ---- The launchers ---- */

typedef struct launcher {
    const char *rank, *size, *meeting; /* variables, or NULL */
    corf_status (*read_meeting)(const char *text, address *meeting);
    corf_status (*read_both)(const char *text, int32_t *rank, int32_t *size); /* from `rank` */
    const char *role; /* is set also in a process that has no rank */
} launcher;

static const launcher launchers[] = {
    {.rank = "CORF_RANK", .size = "CORF_TRAINERS"},
    {"RANK", "WORLD_SIZE", "MASTER_ADDR", .read_meeting = read_host},
    {.rank = "OMPI_COMM_WORLD_RANK", .size = "OMPI_COMM_WORLD_SIZE"},
    {.rank = "PMI_RANK", .size = "PMI_SIZE"},
    {"SLURM_PROCID", "SLURM_NTASKS", "SLURM_STEP_NODELIST", .read_meeting = read_node_list},
    {"TF_CONFIG", NULL, "TF_CONFIG", read_config_meeting, .read_both = read_config_rank},
    {"PADDLE_TRAINER_ID", "PADDLE_TRAINERS_NUM", "PADDLE_PSERVERS_IP_PORT_LIST", read_first_address,
     .role = "TRAINING_ROLE"},
};

static const launcher *find_launcher(char *const *environment)
{
    for (const launcher *one = launchers; one < launchers + COUNT_OF(launchers); one++)
        if (lookup(environment, one->rank) != NULL || lookup(environment, one->role) != NULL)
            return one;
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
    const launcher *found = find_launcher(environment);
    if (found == NULL)
        return CORF_OK;
    const char *text = lookup(environment, found->rank);
    if (found->read_both != NULL) {
        corf_status status = found->read_both(text, rank, size);
        return status == CORF_OK ? CORF_OK : fail_within(status, "%s", found->rank);
    }
    TRY(check_role(found->role, lookup(environment, found->role)));
    TRY(read_number(found->rank, text, rank));
    return read_number(found->size, lookup(environment, found->size), size);
}

corf_status launcher_meeting(char *const *environment, address *meeting, const char **variable)
{
    const launcher *found = find_launcher(environment);
    const char *text = found != NULL ? lookup(environment, found->meeting) : NULL;
    if (text == NULL)
        return fail(CORF_NOT_FOUND, "no launcher says where the job meets");
    *variable = found->meeting;
    corf_status status = found->read_meeting(text, meeting);
    return status == CORF_OK ? CORF_OK : fail_within(status, "%s", found->meeting);
}
