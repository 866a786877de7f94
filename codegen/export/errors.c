/* Error messages. One that has no handle is kept for its thread, under a key: a `_Thread_local` in a library is
 * allocated on first use, and if that fails the C library ends the process. */
#include "library.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#define MESSAGE_BYTES sizeof(((handle *)0)->state.error)

static pthread_key_t key;
static _Atomic bool has_key, lost_a_message;

static void make_key(void) {
    has_key = !pthread_key_create(&key, free);
}

static char *this_threads_message(void) {
    return has_key ? pthread_getspecific(key) : NULL;
}

__attribute__((destructor)) static void delete_key(void) {
    free(this_threads_message());
    if (has_key) pthread_key_delete(key);
    has_key = false;
}

static char *room_for_message(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, make_key);
    if (has_key && !this_threads_message()) {
        char *room = malloc(MESSAGE_BYTES);
        if (pthread_setspecific(key, room)) free(room);
    }
    if (!this_threads_message()) lost_a_message = true;
    return this_threads_message();
}

int fail(handle *model, const char *format, ...) {
    char *message = model ? model->state.error : room_for_message();
    va_list values;
    va_start(values, format);
    if (message) vsnprintf(message, MESSAGE_BYTES, format, values);
    va_end(values);
    return 1;
}

const char *PUBLIC(last_error)(const handle *model) {
    const char *message = model ? model->state.error : this_threads_message();
    return message ? message : lost_a_message ? "out of memory, even for a message" : "";
}
