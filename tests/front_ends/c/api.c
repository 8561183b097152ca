/* Uses the C library rightly and wrongly. Its arguments are models.py's plus_one, pick_words and
 * compiled_pair. */
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runecoral_tflite.h"

static char message[1024];

static void remember(void *user_data, const char *format, va_list arguments) {
    vsnprintf(user_data, sizeof message, format, arguments);
}

static bool said(const char *phrase) {
    bool found = strstr(message, phrase);
    message[0] = 0;
    return found;
}

static TfLiteInterpreter *load(const char *path, TfLiteDelegate *delegate) {
    TfLiteModel *model = TfLiteModelCreateFromFile(path);
    TfLiteInterpreterOptions *options = TfLiteInterpreterOptionsCreate();
    TfLiteInterpreterOptionsSetNumThreads(options, -1);
    TfLiteInterpreterOptionsSetErrorReporter(options, remember, message);
    if (delegate) {
        TfLiteInterpreterOptionsAddDelegate(options, delegate);
    }
    TfLiteInterpreter *interpreter = TfLiteInterpreterCreate(model, options);
    TfLiteInterpreterOptionsDelete(options);
    TfLiteModelDelete(model);
    return interpreter;
}

/* The start of TensorFlow Lite's own structure, which programs read and write. */
struct fields {
    TfLiteType type;
    void *data;
    int *dims;
    TfLiteQuantizationParams params;
    int allocation_type;
    size_t bytes;
};

static void tensors_follow_a_resize(const char *path) {
    TfLiteXNNPackDelegateOptions threads = TfLiteXNNPackDelegateOptionsDefault();
    TfLiteDelegate *xnnpack = TfLiteXNNPackDelegateCreate(&threads);
    TfLiteInterpreter *interpreter = load(path, xnnpack);
    TfLiteXNNPackDelegateDelete(xnnpack);
    TfLiteTensor *input = TfLiteInterpreterGetInputTensor(interpreter, 0);
    const TfLiteTensor *output = TfLiteInterpreterGetOutputTensor(interpreter, 0);
    float values[4] = {1, 2, 3, 4};
    assert(TfLiteTensorCopyFromBuffer(input, values, 8) == kTfLiteError && said("allocate"));
    assert(TfLiteInterpreterInvoke(interpreter) == kTfLiteError && said("not ready"));

    assert(TfLiteInterpreterResizeInputTensor(interpreter, 0, (int[]){2, 2}, 2) == kTfLiteOk);
    assert(TfLiteInterpreterAllocateTensors(interpreter) == kTfLiteOk);
    const float *sums = TfLiteTensorData(output);
    assert(TfLiteTensorCopyFromBuffer(input, values, 8) == kTfLiteError && said("16 bytes, not 8"));
    assert(TfLiteTensorCopyFromBuffer(input, NULL, 16) == kTfLiteError && said("null"));
    assert(TfLiteTensorCopyFromBuffer(input, values, 16) == kTfLiteOk);
    assert(TfLiteInterpreterInvoke(interpreter) == kTfLiteOk);
    assert(sums[0] == 2 && sums[3] == 5);
    assert(TfLiteTensorCopyToBuffer(output, values, 16) == kTfLiteOk && values[1] == 3);

    const struct fields *fields = (const void *)output;
    assert(fields->type == kTfLiteFloat32 && fields->data == sums && fields->bytes == 16);
    assert(fields->dims[0] == 2 && fields->dims[1] == 2 && TfLiteTensorDim(output, 0) == 2);
    assert(!strcmp(TfLiteTensorName(output), "t2"));
    assert(*(float *)TfLiteTensorData(TfLiteInterpreterGetTensor(interpreter, 1)) == 1);

    assert(TfLiteTensorDim(output, 2) == -1 && said("no axis 2"));
    assert(!TfLiteInterpreterGetInputTensor(interpreter, -1) && said("no input -1"));
    assert(TfLiteInterpreterResizeInputTensor(interpreter, 0, (int[]){-1}, 1) && said("negative"));
    assert(TfLiteInterpreterResizeInputTensor(interpreter, 0, NULL, 2) && said("null"));
    TfLiteInterpreterDelete(interpreter);
}

static void strings_are_copied_or_pointed_at(const char *path) {
    TfLiteInterpreter *interpreter = load(path, NULL);
    assert(TfLiteInterpreterAllocateTensors(interpreter) == kTfLiteOk);
    TfLiteTensor *input = TfLiteInterpreterGetInputTensor(interpreter, 0);
    const TfLiteTensor *output = TfLiteInterpreterGetOutputTensor(interpreter, 0);
    struct {
        int32_t head[5];
        char text[4];
    } three = {{3, 20, 21, 22, 24}, "abcd"};
    assert(TfLiteTensorCopyFromBuffer(input, &three, sizeof three) == kTfLiteOk);
    assert(TfLiteInterpreterInvoke(interpreter) == kTfLiteOk);
    assert(TfLiteTensorByteSize(output) == 19);
    assert(!memcmp((char *)TfLiteTensorData(output) + 16, "cda", 3));

    struct {
        int32_t head[6];
        char text[4];
    } four = {{4, 24, 25, 26, 27, 28}, "wxyz"};
    struct fields *fields = (void *)input;
    free(fields->dims);
    fields->dims = memcpy(malloc(8), (int[]){1, 4}, 8);
    fields->data = &four;
    fields->bytes = sizeof four;
    assert(TfLiteInterpreterInvoke(interpreter) == kTfLiteOk);
    assert(!memcmp((char *)TfLiteTensorData(output) + 16, "yw", 2));

    three.head[4] = 1000;
    assert(TfLiteTensorCopyFromBuffer(input, &three, sizeof three) == kTfLiteOk);
    assert(TfLiteInterpreterInvoke(interpreter) == kTfLiteError && said("string"));
    TfLiteInterpreterDelete(interpreter);
}

static void what_cannot_be_honoured_is_refused(const char *path) {
    char foreign[64];
    assert(!load(path, (TfLiteDelegate *)foreign) && said("another library"));
    TfLiteExternalDelegateOptions gpu = TfLiteExternalDelegateOptionsDefault("libgpu.so");
    assert(!TfLiteExternalDelegateCreate(&gpu));
    struct edgetpu_option speed = {"Performance", "Ludicrous"};
    assert(!edgetpu_create_delegate(EDGETPU_APEX_USB, NULL, &speed, 1));
    assert(!TfLiteModelCreateFromFileWithErrorReporter("%s%n.tflite", remember, message));
    assert(said("%s%n.tflite"));

    TfLiteModel *model = TfLiteModelCreateFromFile(path);
    TfLiteInterpreterOptions *options = TfLiteInterpreterOptionsCreate();
    TfLiteInterpreterOptionsAddCustomOp(options, "Sinh", (void *)foreign, 1, 1);
    TfLiteInterpreterOptionsSetErrorReporter(options, remember, message);
    assert(!TfLiteInterpreterCreate(model, options) && said("Sinh"));
    TfLiteInterpreterOptionsDelete(options);
    TfLiteModelDelete(model);
}

static void null_is_an_error(void) {
    assert(!TfLiteModelCreate(NULL, 100) && !TfLiteModelCreateFromFile(NULL));
    assert(!TfLiteInterpreterCreate(NULL, NULL));
    assert(TfLiteInterpreterAllocateTensors(NULL) && TfLiteInterpreterInvoke(NULL));
    assert(TfLiteInterpreterResetVariableTensors(NULL));
    assert(TfLiteInterpreterResizeInputTensor(NULL, 0, NULL, 0));
    assert(!TfLiteInterpreterGetInputTensorCount(NULL) &&
           !TfLiteInterpreterGetOutputTensor(NULL, 0));
    assert(!TfLiteTensorData(NULL) && !TfLiteTensorName(NULL) && TfLiteTensorNumDims(NULL) == -1);
    assert(TfLiteTensorCopyFromBuffer(NULL, "", 1) && TfLiteTensorCopyToBuffer(NULL, message, 1));
    assert(!edgetpu_list_devices(NULL) && !TfLiteExternalDelegateCreate(NULL));
    assert(!runecoral_backend(NULL));
    TfLiteInterpreterOptionsSetNumThreads(NULL, 1);
    TfLiteInterpreterOptionsAddDelegate(NULL, NULL);
    TfLiteInterpreterOptionsDelete(NULL);
    TfLiteInterpreterDelete(NULL);
    TfLiteModelDelete(NULL);
    edgetpu_free_devices(NULL);
    edgetpu_free_delegate(NULL);
}

/* Prints the last listed device, and what answers each of three frames. */
static void run_compiled(const char *path) {
    size_t count;
    struct edgetpu_device *devices = edgetpu_list_devices(&count);
    const char *device = count ? devices[count - 1].path : NULL;
    printf("%s", device ? strrchr(device, '/') + 1 : "none");
    TfLiteDelegate *delegate = edgetpu_create_delegate(EDGETPU_APEX_USB, device, NULL, 0);
    edgetpu_free_devices(devices);
    TfLiteInterpreter *interpreter = load(path, delegate);
    edgetpu_free_delegate(delegate);
    assert(TfLiteInterpreterAllocateTensors(interpreter) == kTfLiteOk);
    char *pixels = TfLiteTensorData(TfLiteInterpreterGetInputTensor(interpreter, 0));
    const char *answer = TfLiteTensorData(TfLiteInterpreterGetOutputTensor(interpreter, 0));
    for (int frame = 0; frame < 3; frame++) {
        memcpy(pixels, "abcdefghijkl", 12);
        assert(TfLiteInterpreterInvoke(interpreter) == kTfLiteOk);
        bool is_twins = !memcmp(answer, "ghijklabcdef", 12);
        assert(is_twins == (runecoral_fallback_reason(interpreter) != NULL));
        printf(" %s", runecoral_backend(interpreter));
    }
    TfLiteInterpreterDelete(interpreter);
}

int main(int argc, char **argv) {
    assert(argc == 4);
    tensors_follow_a_resize(argv[1]);
    strings_are_copied_or_pointed_at(argv[2]);
    what_cannot_be_honoured_is_refused(argv[1]);
    null_is_an_error();
    run_compiled(argv[3]);
}
