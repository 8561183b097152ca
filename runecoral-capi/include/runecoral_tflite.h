/*
 * What librunecoral exports: TensorFlow Lite's C API and libedgetpu's, with the same ABI. A program
 * may use Google's headers instead of this one.
 *
 * A function that fails, as for a null argument, sends its reason to the error reporter, or else to
 * standard error. It returns kTfLiteError, null, or -1 for a size or an index. One thread at a time
 * may use an interpreter and its tensors.
 */
#ifndef RUNECORAL_TFLITE_H
#define RUNECORAL_TFLITE_H

#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum { kTfLiteOk = 0, kTfLiteError = 1 } TfLiteStatus;

typedef enum {
    kTfLiteNoType = 0,
    kTfLiteFloat32 = 1,
    kTfLiteInt32 = 2,
    kTfLiteUInt8 = 3,
    kTfLiteInt64 = 4,
    kTfLiteString = 5,
    kTfLiteBool = 6,
    kTfLiteInt16 = 7,
    kTfLiteComplex64 = 8,
    kTfLiteInt8 = 9,
    kTfLiteFloat16 = 10,
    kTfLiteFloat64 = 11,
    kTfLiteComplex128 = 12,
    kTfLiteUInt64 = 13,
    kTfLiteResource = 14,
    kTfLiteVariant = 15,
    kTfLiteUInt32 = 16,
    kTfLiteUInt16 = 17,
    kTfLiteInt4 = 18,
    kTfLiteBFloat16 = 19
} TfLiteType;

/* real = scale * (quantized - zero_point). Both are 0 for a tensor that is not quantized. */
typedef struct {
    float scale;
    int32_t zero_point;
} TfLiteQuantizationParams;

typedef struct TfLiteDelegate TfLiteDelegate;
typedef struct TfLiteInterpreter TfLiteInterpreter;
typedef struct TfLiteInterpreterOptions TfLiteInterpreterOptions;
typedef struct TfLiteModel TfLiteModel;
typedef struct TfLiteRegistration TfLiteRegistration;
typedef struct TfLiteTensor TfLiteTensor;

typedef void (*TfLiteErrorReporter)(void *user_data, const char *format, va_list arguments);

const char *TfLiteVersion(void);
const char *TfLiteTypeGetName(TfLiteType type);

/* Models. The data is copied. Only a model from a file finds the twin that lies beside it. */
TfLiteModel *TfLiteModelCreate(const void *data, size_t size);
TfLiteModel *TfLiteModelCreateWithErrorReporter(const void *data, size_t size,
                                                TfLiteErrorReporter reporter, void *user_data);
TfLiteModel *TfLiteModelCreateFromFile(const char *path);
TfLiteModel *TfLiteModelCreateFromFileWithErrorReporter(const char *path,
                                                        TfLiteErrorReporter reporter,
                                                        void *user_data);
void TfLiteModelDelete(TfLiteModel *model);

/* Options. After a delegate of another library or an operator is added, no interpreter is made. */
TfLiteInterpreterOptions *TfLiteInterpreterOptionsCreate(void);
void TfLiteInterpreterOptionsDelete(TfLiteInterpreterOptions *options);
void TfLiteInterpreterOptionsSetNumThreads(TfLiteInterpreterOptions *options, int32_t count);
void TfLiteInterpreterOptionsSetErrorReporter(TfLiteInterpreterOptions *options,
                                              TfLiteErrorReporter reporter, void *user_data);
void TfLiteInterpreterOptionsAddDelegate(TfLiteInterpreterOptions *options,
                                         TfLiteDelegate *delegate);
void TfLiteInterpreterOptionsAddBuiltinOp(TfLiteInterpreterOptions *options, int code,
                                          const TfLiteRegistration *registration,
                                          int32_t min_version, int32_t max_version);
void TfLiteInterpreterOptionsAddCustomOp(TfLiteInterpreterOptions *options, const char *name,
                                         const TfLiteRegistration *registration,
                                         int32_t min_version, int32_t max_version);
/* These two change nothing. */
void TfLiteInterpreterOptionsSetUseNNAPI(TfLiteInterpreterOptions *options, bool enable);
void TfLiteInterpreterOptionsSetEnableDelegateFallback(TfLiteInterpreterOptions *options,
                                                       bool enable);

/* Interpreters. The options may be null. They, the model and delegates may be deleted at once. */
TfLiteInterpreter *TfLiteInterpreterCreate(const TfLiteModel *model,
                                           const TfLiteInterpreterOptions *options);
void TfLiteInterpreterDelete(TfLiteInterpreter *interpreter);
TfLiteStatus TfLiteInterpreterResizeInputTensor(TfLiteInterpreter *interpreter, int32_t index,
                                                const int *shape, int32_t rank);
TfLiteStatus TfLiteInterpreterAllocateTensors(TfLiteInterpreter *interpreter);
TfLiteStatus TfLiteInterpreterInvoke(TfLiteInterpreter *interpreter);
TfLiteStatus TfLiteInterpreterResetVariableTensors(TfLiteInterpreter *interpreter);
int32_t TfLiteInterpreterGetInputTensorCount(const TfLiteInterpreter *interpreter);
int32_t TfLiteInterpreterGetOutputTensorCount(const TfLiteInterpreter *interpreter);
int32_t TfLiteInterpreterGetInputTensorIndex(const TfLiteInterpreter *interpreter, int32_t index);
int32_t TfLiteInterpreterGetOutputTensorIndex(const TfLiteInterpreter *interpreter, int32_t index);

/*
 * Tensors last as long as their interpreter. Their data stays where it is until their size changes,
 * even if the backend does. Only inputs, outputs and constants have any.
 */
TfLiteTensor *TfLiteInterpreterGetInputTensor(const TfLiteInterpreter *interpreter, int32_t index);
const TfLiteTensor *TfLiteInterpreterGetOutputTensor(const TfLiteInterpreter *interpreter,
                                                     int32_t index);
TfLiteTensor *TfLiteInterpreterGetTensor(const TfLiteInterpreter *interpreter, int number);
TfLiteType TfLiteTensorType(const TfLiteTensor *tensor);
int32_t TfLiteTensorNumDims(const TfLiteTensor *tensor);
int32_t TfLiteTensorDim(const TfLiteTensor *tensor, int32_t axis);
size_t TfLiteTensorByteSize(const TfLiteTensor *tensor);
void *TfLiteTensorData(const TfLiteTensor *tensor);
const char *TfLiteTensorName(const TfLiteTensor *tensor);
TfLiteQuantizationParams TfLiteTensorQuantizationParams(const TfLiteTensor *tensor);
/* The size must be the tensor's, unless the data is strings in TensorFlow Lite's packed format. */
TfLiteStatus TfLiteTensorCopyFromBuffer(TfLiteTensor *tensor, const void *data, size_t size);
TfLiteStatus TfLiteTensorCopyToBuffer(const TfLiteTensor *tensor, void *data, size_t size);

/* XNNPACK's delegate only sets the number of threads. */
typedef struct {
    int32_t num_threads;
    uint32_t flags;
    void *weights_cache;
} TfLiteXNNPackDelegateOptions;

TfLiteXNNPackDelegateOptions TfLiteXNNPackDelegateOptionsDefault(void);
TfLiteDelegate *TfLiteXNNPackDelegateCreate(const TfLiteXNNPackDelegateOptions *options);
void TfLiteXNNPackDelegateDelete(TfLiteDelegate *delegate);

/* The only external delegate is libedgetpu, with the options "device" and "Performance". */
typedef struct TfLiteExternalDelegateOptions {
    const char *lib_path;
    int count;
    const char *keys[256];
    const char *values[256];
    TfLiteStatus (*insert)(struct TfLiteExternalDelegateOptions *, const char *, const char *);
} TfLiteExternalDelegateOptions;

TfLiteExternalDelegateOptions TfLiteExternalDelegateOptionsDefault(const char *lib_path);
TfLiteStatus TfLiteExternalDelegateOptionsInsert(TfLiteExternalDelegateOptions *options,
                                                 const char *key, const char *value);
TfLiteDelegate *TfLiteExternalDelegateCreate(const TfLiteExternalDelegateOptions *options);
void TfLiteExternalDelegateDelete(TfLiteDelegate *delegate);

/* Edge TPUs. A compiled model needs no delegate; one only chooses its device and its clock. */
enum edgetpu_device_type { EDGETPU_APEX_PCI = 0, EDGETPU_APEX_USB = 1 };

struct edgetpu_device {
    enum edgetpu_device_type type;
    const char *path;
};

struct edgetpu_option {
    const char *name;
    const char *value;
};

struct edgetpu_device *edgetpu_list_devices(size_t *count);
void edgetpu_free_devices(struct edgetpu_device *devices);
/* It succeeds with no device. The path may be null. */
TfLiteDelegate *edgetpu_create_delegate(enum edgetpu_device_type type, const char *path,
                                        const struct edgetpu_option *options, size_t count);
void edgetpu_free_delegate(TfLiteDelegate *delegate);
const char *edgetpu_version(void);
/* It changes nothing: RUST_LOG sets how much is logged. */
void edgetpu_verbosity(int level);

/* Only runecoral has these. */
const char *runecoral_version(void);
/* "edgetpu", "cpu" or "tflite": what runs the model now. */
const char *runecoral_backend(const TfLiteInterpreter *interpreter);
/* Why a compiled model is on the CPU, or null. The text lasts until this is called again. */
const char *runecoral_fallback_reason(const TfLiteInterpreter *interpreter);

#ifdef __cplusplus
}
#endif

#endif
