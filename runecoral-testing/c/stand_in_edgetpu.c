/*
 * A stand-in for libedgetpu, so that everything above it can be tested without Google's binary.
 *
 *   cc -O2 -shared -fPIC -pthread -o libedgetpu.so.1 stand_in_edgetpu.c
 *
 * It is a TensorFlow Lite 2.9 delegate with the real library's bad habits: it flips the signs of inputs in place, reads
 * past their end, passes model text as a format string, and aborts or blocks when its device fails. It shares no header
 * with the host that it tests.
 *
 * The devices, the VIRTUAL_CORAL_ switches and the output function are those of virtual_usb.c, but waits are ten times
 * shorter. STAND_IN_TENSOR_SIZE is the size that it takes a tensor structure to have. With STAND_IN_OPEN_FILE, an
 * open lasts until that file exists.
 *
 * It runs any program. A short one may hold a word that changes what it does:
 *
 *   stateful     the last input is state, which each inference overwrites
 *   refuse:TEXT  preparing fails, and reports TEXT as the format
 *   broken       each inference fails, after which the kernel must be left for its device to free
 */
#define _GNU_SOURCE

#include <pthread.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* ---- TensorFlow Lite's structures, as far as they are used ---------------- */

enum { OK, FAILED };
enum { TYPE_INT16 = 7, TYPE_INT8 = 9 };
enum { EDGETPU_CONTEXT = 2, BUS_USB = 1 };

struct ints { int size, data[]; };

struct tensor {
    int type;
    uint8_t *data;
    struct ints *dims;
    float scale;
    int32_t zero_point;
    int allocation_type;
    size_t bytes;
    const void *allocation, *name, *delegate;
    int buffer_handle;
};

struct node {
    struct ints *inputs, *outputs, *intermediates, *temporaries;
    void *user_data, *builtin_data;
    const char *custom_initial_data;
    int custom_initial_data_size;
};

struct context;

struct registration {
    void *(*init)(struct context *, const char *, size_t);
    void (*free)(struct context *, void *);
    int (*prepare)(struct context *, struct node *);
    int (*invoke)(struct context *, struct node *);
    void *profiling_string;
    int32_t builtin_code;
    const char *custom_name;
    int version;
};

struct delegate {
    struct device *device;
    int (*prepare)(struct context *, struct delegate *);
    void *buffer_handle_functions[3];
    int64_t flags;
};

struct context {
    size_t tensors_size;
    int (*get_execution_plan)(struct context *, struct ints **);
    char *tensors;
    void *impl, *resize_tensor;
    void (*report_error)(struct context *, const char *, ...);
    void *add_tensors;
    int (*get_node)(struct context *, int, struct node **, struct registration **);
    int (*replace_nodes)(struct context *, struct registration, const struct ints *, struct delegate *);
    int threads;
    void *(*get_external_context)(struct context *, int);
    void (*set_external_context)(struct context *, int, void *);
};

struct delegate_params { struct delegate *delegate; struct ints *nodes_to_replace; };

/* ---- Devices ---------------------------------------------------------------- */

enum { MAX_DEVICES = 8, SHORT_PROGRAM = 256, DENIED_OPEN_MS = 2500, STALL_MS = 600, POLL_MS = 10 };

struct device {
    int index, users, kernels;
    long inferences;
    struct kernel *failed_kernels;
    char path[40];
    pthread_mutex_t turn;
};

static struct device devices[MAX_DEVICES];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static long setting(const char *name, long fallback) {
    const char *text = getenv(name);
    return text && *text ? strtol(text, NULL, 10) : fallback;
}

static void sleep_ms(long ms) { if (ms > 0) usleep((useconds_t)ms * 1000); }

static void note(const struct device *d, const char *format, ...) {
    const char *path = getenv("VIRTUAL_CORAL_LOG");
    FILE *log = path && *path ? fopen(strcmp(path, "-") == 0 ? "/dev/stderr" : path, "ae") : NULL;
    if (!log) return;
    va_list arguments;
    va_start(arguments, format);
    fprintf(log, "device=%d ", d->index);
    vfprintf(log, format, arguments);
    fprintf(log, " pid=%d\n", (int)getpid());
    va_end(arguments);
    fclose(log);
}

static bool may_fail(const struct device *d) {
    long only = setting("VIRTUAL_CORAL_FAULT_DEVICE", -1);
    return only < 0 || only == d->index;
}

static bool reached(const struct device *d, const char *limit_name) {
    long limit = setting(limit_name, -1);
    return may_fail(d) && limit >= 0 && d->inferences >= limit;
}

static bool is_plugged(const struct device *d) {
    const char *file = getenv("VIRTUAL_CORAL_PRESENT_FILE");
    if (d->index >= setting("VIRTUAL_CORAL_DEVICES", 1)) return false;
    return !file || !*file || !may_fail(d) || access(file, F_OK) == 0;
}

/* Like the real library's own thread, this aborts when an open device goes away, even an idle one. */
static void *watch_devices(void *unused) {
    for (;; sleep_ms(POLL_MS)) {
        pthread_mutex_lock(&lock);
        for (int i = 0; i < MAX_DEVICES; i++)
            if (devices[i].users > 0 && !is_plugged(&devices[i])) abort();
        pthread_mutex_unlock(&lock);
    }
    return unused;
}

__attribute__((constructor)) static void start(void) {
    for (int i = 0; i < MAX_DEVICES; i++) {
        devices[i].index = i;
        snprintf(devices[i].path, sizeof devices[i].path, "/sys/bus/usb/devices/2-%d", i + 1);
        pthread_mutex_init(&devices[i].turn, NULL);
    }
    pthread_t watcher;
    if (getenv("VIRTUAL_CORAL_PRESENT_FILE") && pthread_create(&watcher, NULL, watch_devices, NULL) == 0)
        pthread_detach(watcher);
}

/* ---- The compiled operator ---------------------------------------------------- */

struct kernel {
    struct device *device;
    const char *refusal;
    bool stateful, broken, has_failed;
    struct kernel *next_failed;
};

static struct tensor *tensor_at(struct context *context, int index) {
    size_t size = (size_t)setting("STAND_IN_TENSOR_SIZE", sizeof(void *) == 8 ? 112 : 64);
    return (struct tensor *)(context->tensors + (size_t)index * size);
}

static const char *find_word(const struct node *node, const char *word) {
    size_t size = (size_t)node->custom_initial_data_size;
    return size <= SHORT_PROGRAM ? memmem(node->custom_initial_data, size, word, strlen(word)) : NULL;
}

static void *kernel_init(struct context *context, const char *buffer, size_t length) {
    const struct delegate_params *params = (const void *)buffer;
    struct kernel *kernel = malloc(sizeof *kernel);
    struct node *node;
    struct registration *registration;
    if (!kernel || length != 0 || params->nodes_to_replace->size != 1) abort();
    if (context->get_node(context, params->nodes_to_replace->data[0], &node, &registration) != OK) abort();
    *kernel = (struct kernel){context->get_external_context(context, EDGETPU_CONTEXT), find_word(node, "refuse:"),
                              find_word(node, "stateful") != NULL, find_word(node, "broken") != NULL, false, NULL};
    pthread_mutex_lock(&lock);
    kernel->device->kernels++;
    pthread_mutex_unlock(&lock);
    return kernel;
}

static void kernel_free(struct context *context, void *user_data) {
    (void)context;
    struct kernel *kernel = user_data;
    if (kernel->has_failed) abort();
    pthread_mutex_lock(&lock);
    kernel->device->kernels--;
    pthread_mutex_unlock(&lock);
    free(kernel);
}

static int batch_size(const struct tensor *tensor) { return tensor->dims->size > 1 ? tensor->dims->data[0] : 1; }

static int kernel_prepare(struct context *context, struct node *node) {
    const struct kernel *kernel = node->user_data;
    if (kernel->refusal) {
        context->report_error(context, kernel->refusal);
        return FAILED;
    }
    const struct tensor *first = tensor_at(context, node->inputs->data[0]);
    for (int i = 0; i < node->outputs->size; i++) {
        const struct tensor *output = tensor_at(context, node->outputs->data[i]);
        if (!first->dims || !output->dims || batch_size(output) != batch_size(first)) {
            context->report_error(context, "Failed to prepare for TPU. %s", "The tensors do not fit.");
            return FAILED;
        }
    }
    return OK;
}

/* FNV-1a over one item of an input as the device receives it: signs flipped, and padded to a multiple of 8 bytes. */
static uint64_t send_item(uint64_t hash, struct tensor *input, size_t item, size_t items) {
    size_t size = input->bytes / items, step = input->type == TYPE_INT16 ? 2 : 1;
    uint8_t *data = input->data + item * size;
    if (input->buffer_handle != -1) abort();
    if (input->type == TYPE_INT8 || input->type == TYPE_INT16)
        for (size_t i = step - 1; i < size; i += step) data[i] ^= 0x80;
    size_t padded = (size + 7) / 8 * 8;
    for (size_t i = 0; i < padded; i++)
        hash = (hash ^ (i < size || items == 1 ? data[i] : 0)) * UINT64_C(0x100000001b3);
    return hash;
}

/* Fills one item of an output with SplitMix64 bytes, and returns the position of the next byte. */
static uint64_t receive_item(uint64_t seed, uint64_t at, struct tensor *output, size_t item, size_t items) {
    size_t size = output->bytes / items;
    for (size_t i = 0; i < size; i++, at++) {
        uint64_t z = seed + (at / 8 + 1) * UINT64_C(0x9e3779b97f4a7c15);
        z = (z ^ (z >> 30)) * UINT64_C(0xbf58476d1ce4e5b9);
        z = (z ^ (z >> 27)) * UINT64_C(0x94d049bb133111eb);
        output->data[item * size + i] = (uint8_t)((z ^ (z >> 31)) >> (at % 8 * 8));
    }
    return at;
}

static void suffer_faults(const struct device *d) {
    if (!is_plugged(d) || reached(d, "VIRTUAL_CORAL_UNPLUG_AFTER")) abort();
    if (reached(d, "VIRTUAL_CORAL_STALL_AFTER")) {
        sleep_ms(STALL_MS);
        abort();
    }
    if (reached(d, "VIRTUAL_CORAL_HANG_AFTER")) {
        note(d, "hung");
        for (;;) pause();
    }
}

static int kernel_invoke(struct context *context, struct node *node) {
    struct kernel *kernel = node->user_data;
    if (kernel->broken) {
        pthread_mutex_lock(&lock);
        if (!kernel->has_failed) {
            kernel->has_failed = true;
            kernel->next_failed = kernel->device->failed_kernels;
            kernel->device->failed_kernels = kernel;
        }
        pthread_mutex_unlock(&lock);
        context->report_error(context, "Failed to execute request. The program is broken.");
        return FAILED;
    }
    struct device *d = kernel->device;
    struct tensor *last_input = tensor_at(context, node->inputs->data[node->inputs->size - 1]);
    size_t items = (size_t)batch_size(tensor_at(context, node->inputs->data[0]));

    pthread_mutex_lock(&d->turn);
    for (size_t item = 0; item < items; item++) {
        suffer_faults(d);
        uint64_t hash = UINT64_C(0xcbf29ce484222325), at = 0;
        for (int i = 0; i < node->inputs->size; i++)
            hash = send_item(hash, tensor_at(context, node->inputs->data[i]), item, items);
        sleep_ms(setting("VIRTUAL_CORAL_LATENCY_MS", 0));
        for (int i = 0; i < node->outputs->size; i++)
            at = receive_item(hash, at, tensor_at(context, node->outputs->data[i]), item, items);
        if (kernel->stateful) receive_item(hash, at, last_input, item, items);
        d->inferences++;
        note(d, "inference");
    }
    pthread_mutex_unlock(&d->turn);
    return OK;
}

static int delegate_prepare(struct context *context, struct delegate *delegate) {
    const struct registration functions = {kernel_init, kernel_free, kernel_prepare, kernel_invoke,
                                           .custom_name = "stand-in", .version = 1};
    struct ints *plan;
    context->set_external_context(context, EDGETPU_CONTEXT, delegate->device);
    if (context->get_execution_plan(context, &plan) != OK) return FAILED;
    for (int i = 0; i < plan->size; i++) {
        struct node *node;
        struct registration *registration;
        if (context->get_node(context, plan->data[i], &node, &registration) != OK) return FAILED;
        if (!registration->custom_name || strcmp(registration->custom_name, "edgetpu-custom-op") != 0) continue;
        const int only_node[] = {1, plan->data[i]};
        context->replace_nodes(context, functions, (const struct ints *)only_node, delegate);
    }
    return OK;
}

/* ---- libedgetpu's exports ------------------------------------------------------- */

struct listed { int bus; const char *path; };
struct option { const char *name, *value; };

const char *edgetpu_version(void) { return "BuildLabel(stand-in), RuntimeVersion(14)"; }

struct listed *edgetpu_list_devices(size_t *count) {
    struct listed *list = calloc(MAX_DEVICES, sizeof *list);
    *count = 0;
    for (int i = 0; list && i < MAX_DEVICES; i++)
        if (is_plugged(&devices[i])) list[(*count)++] = (struct listed){BUS_USB, devices[i].path};
    if (*count > 0) return list;
    free(list);
    return NULL;
}

void edgetpu_free_devices(struct listed *list) { free(list); }

/* 0 for a word that is no speed. */
static int clock_mhz(const struct option *options, size_t count) {
    static const char *const SPEEDS[] = {"Max", "High", "Medium", "Low"};
    for (size_t i = 0; i < count; i++) {
        if (strcmp(options[i].name, "Performance") != 0) continue;
        for (int speed = 0; speed < 4; speed++)
            if (strcmp(options[i].value, SPEEDS[speed]) == 0) return 500 >> speed;
        return 0;
    }
    return 500;
}

struct delegate *edgetpu_create_delegate(int bus, const char *path, const struct option *options, size_t count) {
    if (!path && count > 0) abort();
    struct device *d = NULL;
    for (int i = MAX_DEVICES - 1; i >= 0; i--)
        if (bus == BUS_USB && is_plugged(&devices[i]) && (!path || !*path || strcmp(path, devices[i].path) == 0))
            d = &devices[i];
    if (!d || (may_fail(d) && setting("VIRTUAL_CORAL_DENY_OPEN", 0))) {
        note(d ? d : devices, "retrying");
        sleep_ms(DENIED_OPEN_MS);
        return NULL;
    }

    const char *open_file = getenv("STAND_IN_OPEN_FILE");
    while (open_file && access(open_file, F_OK) != 0) sleep_ms(POLL_MS);

    struct delegate *delegate = clock_mhz(options, count) ? calloc(1, sizeof *delegate) : NULL;
    if (!delegate) return NULL;
    *delegate = (struct delegate){.device = d, .prepare = delegate_prepare, .flags = 1};
    pthread_mutex_lock(&lock);
    if (d->users++ == 0) note(d, "awake clock_mhz=%d", clock_mhz(options, count));
    pthread_mutex_unlock(&lock);
    return delegate;
}

/* The real library crashes when a kernel outlives its device. */
void edgetpu_free_delegate(struct delegate *delegate) {
    struct device *d = delegate->device;
    pthread_mutex_lock(&lock);
    if (--d->users == 0) {
        for (struct kernel *failed; (failed = d->failed_kernels); d->kernels--) {
            d->failed_kernels = failed->next_failed;
            free(failed);
        }
        if (d->kernels > 0) abort();
        note(d, "closed");
    }
    pthread_mutex_unlock(&lock);
    free(delegate);
}

struct delegate *tflite_plugin_create_delegate(char **keys, char **values, size_t count, void (*report)(const char *)) {
    struct option option = {count > 0 ? keys[0] : "", count > 0 ? values[0] : ""};
    struct delegate *delegate = edgetpu_create_delegate(BUS_USB, "", &option, 1);
    if (!delegate) report("The stand-in has no such device or speed.");
    return delegate;
}

void tflite_plugin_destroy_delegate(struct delegate *delegate) { edgetpu_free_delegate(delegate); }
