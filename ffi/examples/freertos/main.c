/* FreeRTOS tasks that share one policy. The lock and tick hooks come first. */
#include "FreeRTOS.h"
#include "semphr.h"
#include "task.h"
#include "yanagi.h"

enum { TASK_COUNT = 3, CALL_COUNT = 200, STACK_WORDS = 512 };

static yanagi_policy_t policy;
static yanagi_ticks_t ticks;

static size_t take_mutex(void *mutex) {
    xSemaphoreTake(mutex, portMAX_DELAY);
    return 0;
}

static void give_mutex(void *mutex, size_t saved) {
    (void)saved;
    xSemaphoreGive(mutex);
}

static uint64_t get_now_ms(void) {
    uint64_t now_ms = 0;
    vTaskSuspendAll(); /* `ticks` has no lock of its own. */
    yanagi_ticks_now(&ticks, xTaskGetTickCount(), &now_ms);
    xTaskResumeAll();
    return now_ms;
}

static void install_hooks(void) {
    static StaticSemaphore_t mutex;
    yanagi_policy_set_lock(&policy, &(yanagi_lock_t){take_mutex, give_mutex, xSemaphoreCreateMutexStatic(&mutex)});
    yanagi_ticks_init(&ticks, xTaskGetTickCount(), configTICK_RATE_HZ);
}

/* Runs a call whose first `failure_count` attempts fail. */
static yanagi_step_t run_call(uint32_t failure_count) {
    yanagi_call_t call;
    yanagi_step_t step = yanagi_call_start(&policy, &call, NULL, get_now_ms());
    while (step.kind != YANAGI_STEP_END) {
        if (step.kind == YANAGI_STEP_ATTEMPT) {
            yanagi_outcome_t outcome = step.attempt > failure_count ? YANAGI_OUTCOME_SUCCESS : YANAGI_OUTCOME_TRANSIENT;
            yanagi_report_t report = {.attempt = step.attempt, .outcome = outcome};
            step = yanagi_call_report(&policy, &call, &report, get_now_ms());
        } else {
            vTaskDelay(pdMS_TO_TICKS(step.ms) + 1);
            step = yanagi_call_resume(&policy, &call, get_now_ms());
        }
    }
    return step;
}

static void run_task(void *argument) {
    static unsigned finished_count;
    (void)argument;
    for (uint32_t index = 0; index < CALL_COUNT; index++) {
        uint32_t failure_count = index % 20 == 0;
        yanagi_step_t end = run_call(failure_count);
        configASSERT(end.reason == YANAGI_REASON_SUCCESS && end.attempt == failure_count + 1);
    }
    vTaskSuspendAll();
    if (++finished_count == TASK_COUNT) {
        configASSERT(get_now_ms() > (uint64_t)UINT32_MAX * 1000 / configTICK_RATE_HZ);
        board_print("every call succeeded, across the tick counter's wrap\n");
        board_exit(0);
    }
    xTaskResumeAll();
    vTaskDelay(portMAX_DELAY);
}

static void start_tasks(void *argument) {
    static StaticTask_t tasks[TASK_COUNT];
    static StackType_t stacks[TASK_COUNT][STACK_WORDS];
    (void)argument;
    yanagi_policy_init(&policy, yanagi_config_default(), 4711);
    install_hooks();
    for (size_t index = 0; index < TASK_COUNT; index++) {
        xTaskCreateStatic(run_task, "caller", STACK_WORDS, NULL, 1, stacks[index], &tasks[index]);
    }
    vTaskDelay(portMAX_DELAY);
}

int main(void) {
    static StaticTask_t task;
    static StackType_t stack[STACK_WORDS];
    xTaskCreateStatic(start_tasks, "start", STACK_WORDS, NULL, 1, stack, &task);
    vTaskStartScheduler();
    return 1;
}
