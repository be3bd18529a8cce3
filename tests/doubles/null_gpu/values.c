/* The few values that the device has: small buffers that came from the host, through copies and collectives alone.
 *
 * That is enough for ranks to vote. A kernel could have written anywhere, so each one makes all values unknown.
 */
#include "null_gpu.h"

#include <pthread.h>

enum { MOST_WRITES = 128 };
static struct { const char *start; size_t bytes; char data[MOST_KNOWN_BYTES]; } writes[MOST_WRITES];
static int count;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

void forget_values(void) { __atomic_store_n(&count, 0, __ATOMIC_RELAXED); }

void write_values(void *to, const void *from_host, size_t bytes) {
    pthread_mutex_lock(&lock);
    if (bytes > MOST_KNOWN_BYTES || count == MOST_WRITES) forget_values();
    if (bytes <= MOST_KNOWN_BYTES) {
        int next = count++;
        writes[next].start = to;
        writes[next].bytes = bytes;
        memcpy(writes[next].data, from_host, bytes);
    }
    pthread_mutex_unlock(&lock);
}

void read_values(void *to_host, const void *from, size_t bytes) {
    const char *start = from, *end = start + bytes;
    memset(to_host, setting("UNKNOWN_BYTE", 0), bytes);
    pthread_mutex_lock(&lock);
    for (int i = 0; i < count; i++) { /* later writes cover earlier ones */
        const char *own = writes[i].start, *own_end = own + writes[i].bytes;
        const char *first = own > start ? own : start, *last = own_end < end ? own_end : end;
        if (first < last) memcpy((char *)to_host + (first - start), writes[i].data + (first - own), last - first);
    }
    pthread_mutex_unlock(&lock);
}
