/*
 * Runs a classifier whose scores are bytes on a file of raw pixels, and prints its best class.
 *
 *     cargo build --release -p runecoral-capi
 *     cc runecoral-capi/examples/top_class.c -o top_class \
 *         -Irunecoral-capi/include -Ltarget/release -lrunecoral
 *     LD_LIBRARY_PATH=target/release ./top_class model_edgetpu.tflite pixels.rgb
 */
#include <stdio.h>

#include "runecoral_tflite.h"

static bool read_pixels(const char *path, TfLiteTensor *input) {
    FILE *file = fopen(path, "rb");
    if (!file) {
        perror(path);
        return false;
    }
    size_t size = TfLiteTensorByteSize(input);
    bool fits = fread(TfLiteTensorData(input), 1, size, file) == size && fgetc(file) == EOF;
    fclose(file);
    if (!fits) {
        fprintf(stderr, "%s: the model takes %zu bytes\n", path, size);
    }
    return fits;
}

static bool print_best(const TfLiteTensor *output) {
    TfLiteType type = TfLiteTensorType(output);
    if (type != kTfLiteUInt8 && type != kTfLiteInt8) {
        fprintf(stderr, "the scores are %s, not bytes\n", TfLiteTypeGetName(type));
        return false;
    }
    const void *scores = TfLiteTensorData(output);
    size_t best = 0;
    int highest = INT8_MIN;
    for (size_t i = 0; i < TfLiteTensorByteSize(output); i++) {
        int score =
            type == kTfLiteInt8 ? ((const int8_t *)scores)[i] : ((const uint8_t *)scores)[i];
        if (score > highest) {
            highest = score;
            best = i;
        }
    }
    TfLiteQuantizationParams quantization = TfLiteTensorQuantizationParams(output);
    printf("class %zu: %.3f\n", best, quantization.scale * (highest - quantization.zero_point));
    return true;
}

int main(int argc, char **argv) {
    if (argc != 3) {
        fprintf(stderr, "usage: %s MODEL PIXELS\n", argv[0]);
        return 2;
    }
    TfLiteModel *model = TfLiteModelCreateFromFile(argv[1]);
    TfLiteInterpreter *interpreter = model ? TfLiteInterpreterCreate(model, NULL) : NULL;
    TfLiteModelDelete(model);

    bool done = interpreter && TfLiteInterpreterAllocateTensors(interpreter) == kTfLiteOk &&
                read_pixels(argv[2], TfLiteInterpreterGetInputTensor(interpreter, 0)) &&
                TfLiteInterpreterInvoke(interpreter) == kTfLiteOk &&
                print_best(TfLiteInterpreterGetOutputTensor(interpreter, 0));
    if (done) {
        printf("on the %s\n", runecoral_backend(interpreter));
    }
    TfLiteInterpreterDelete(interpreter);
    return !done;
}
