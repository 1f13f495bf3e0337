/* The background thread with its queue. Items are read without a lock on purpose: under
 * ThreadSanitizer, that checks the hand-over in both directions. */
#include "tests/support/testing.h"

#include <semaphore.h>
#include <unistd.h>

#include "common/base/work_queue.h"

typedef struct task {
    work_item item;
    bool blocks; /* until the test posts `resume` */
    int turn;    /* when it last ran, counted from 1 */
} task;

static int turns;
static sem_t begun, resume, woken;

static void run(void *context, work_item *item)
{
    task *self = (task *)item;
    self->turn = ++*(int *)context;
    if (self->blocks) {
        sem_post(&begun);
        sem_wait(&resume);
    }
}

static void wake(void *context)
{
    sem_post(context);
}

static work_queue *start(const char *thread_name, task *periodic)
{
    turns = 0;
    sem_init(&begun, 0, 0);
    sem_init(&resume, 0, 0);
    sem_init(&woken, 0, 0);
    work_queue_config config = {.thread_name = thread_name,
                                .run = run,
                                .context = &turns,
                                .wake = wake,
                                .wake_context = &woken,
                                .periodic = (work_item *)periodic,
                                .period = MILLISECOND};
    work_queue *queue = NULL;
    assert_int_equal(work_queue_new(&config, &queue), CORF_OK);
    return queue;
}

static void items_run_and_come_back_in_order(void **state)
{
    (void)state;
    static task tasks[1000];
    work_queue *queue = start("test", NULL);
    for (size_t i = 0; i < COUNT_OF(tasks); i++)
        work_queue_submit(queue, &tasks[i].item);
    for (size_t i = 0; i < COUNT_OF(tasks); i++) {
        assert_ptr_equal(work_queue_collect(queue, true), &tasks[i]);
        assert_int_equal(tasks[i].turn, i + 1);
    }
    assert_null(work_queue_collect(queue, true));
    work_queue_free(queue);
}

static void the_owner_is_woken_once_an_item_can_be_collected(void **state)
{
    (void)state;
    task slow = {.blocks = true};
    work_queue *queue = start("test", NULL);
    work_queue_submit(queue, &slow.item);
    sem_wait(&begun);
    assert_null(work_queue_collect(queue, false));
    assert_int_equal(sem_trywait(&woken), -1);
    sem_post(&resume);
    sem_wait(&woken);
    assert_ptr_equal(work_queue_collect(queue, false), &slow);
    work_queue_free(queue);
}

static void cancelling_skips_what_has_not_begun(void **state)
{
    (void)state;
    task slow = {.blocks = true};
    task skipped = {0};
    task later = {0};
    work_queue *queue = start("test", NULL);
    work_queue_submit(queue, &slow.item);
    work_queue_submit(queue, &skipped.item);
    sem_wait(&begun);
    work_queue_cancel(queue);
    work_queue_submit(queue, &later.item);
    assert_ptr_equal(work_queue_collect(queue, false), &skipped);
    sem_post(&resume);
    assert_ptr_equal(work_queue_collect(queue, true), &slow);
    assert_ptr_equal(work_queue_collect(queue, true), &later);
    assert_int_equal(skipped.turn, 0);
    assert_int_equal(later.turn, 2);
    work_queue_free(queue);
}

static void freeing_runs_what_has_been_submitted(void **state)
{
    (void)state;
    task tasks[100] = {0};
    work_queue *queue = start("test", NULL);
    for (size_t i = 0; i < COUNT_OF(tasks); i++)
        work_queue_submit(queue, &tasks[i].item);
    work_queue_free(queue);
    assert_int_equal(turns, COUNT_OF(tasks));
}

static void without_a_thread_an_item_runs_as_it_is_submitted(void **state)
{
    (void)state;
    task quick = {0};
    work_queue *queue = start(NULL, NULL);
    work_queue_submit(queue, &quick.item);
    assert_int_equal(quick.turn, 1);
    assert_ptr_equal(work_queue_collect(queue, false), &quick);
    assert_null(work_queue_collect(queue, true));
    assert_int_equal(sem_trywait(&woken), -1);
    work_queue_free(queue);
}

static void the_periodic_item_runs_again_only_after_its_owner_has_read_it(void **state)
{
    (void)state;
    task periodic = {0};
    work_queue *queue = start("test", &periodic);
    for (int turn = 1; turn <= 3; turn++) {
        sem_wait(&woken);
        usleep(5000);
        assert_int_equal(periodic.turn, turn);
        assert_ptr_equal(work_queue_collect(queue, false), &periodic);
        usleep(5000); /* The owner reads the results, while the item falls due. */
        assert_int_equal(periodic.turn, turn);
        assert_null(work_queue_collect(queue, false));
    }
    work_queue_free(queue);
}

int main(void)
{
    alarm(60);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(items_run_and_come_back_in_order),
        cmocka_unit_test(the_owner_is_woken_once_an_item_can_be_collected),
        cmocka_unit_test(cancelling_skips_what_has_not_begun),
        cmocka_unit_test(freeing_runs_what_has_been_submitted),
        cmocka_unit_test(without_a_thread_an_item_runs_as_it_is_submitted),
        cmocka_unit_test(the_periodic_item_runs_again_only_after_its_owner_has_read_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
