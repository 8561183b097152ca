/*
 * An application that loads ./plugin.so, and has it answer the frame in the file "frame". Its
 * arguments are things to do in between. It succeeds if a device answered.
 */
#include <dlfcn.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Stands for the interpreter's symbols, which a Python module cannot load without. */
int application_symbol;

static void append(const char *name, const void *bytes, size_t length) {
    FILE *file = fopen(name, "a");
    if (!file || fwrite(bytes, 1, length, file) != length || fclose(file) != 0) abort();
}

int main(int count, char **words) {
    append("mains", "main\n", 5);
    unsigned char frame[64];
    FILE *file = fopen("frame", "r");
    size_t length = fread(frame, 1, sizeof frame, file);
    fclose(file);

    void *plugin = dlopen("./plugin.so", RTLD_NOW);
    bool (*answer)(unsigned char *, size_t) = dlsym(plugin, "answer");
    for (int i = 1; i < count; i++) {
        if (strcmp(words[i], "delete") == 0) {
            unlink("plugin.so");
            unlink(words[0]);
        } else if (strcmp(words[i], "replace") == 0) {
            append("plugin.so", "new", 3);
            append(words[0], "new", 3);
        } else if (strcmp(words[i], "daemon") == 0) {
            for (int descriptor = 0; descriptor < 64; descriptor++) close(descriptor);
            signal(SIGCHLD, SIG_IGN);
        }
    }
    bool on_device = answer(frame, length);
    append("answer", frame, length);
    dlclose(plugin);
    return on_device ? 0 : 1;
}
