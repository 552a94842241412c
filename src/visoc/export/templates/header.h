/* $name: a neural network for $target, exported by visoc.
 *
 * The library allocates nothing and has no global state: all of it is in the arena that you supply. For each picture,
 * set an input, run, and take the results. Use one arena for one picture at a time; any number can run side by side.
 * Functions that return int give ${NAME}_OK, or a count, or one of the negative codes.
 */
#ifndef ${NAME}_H
#define ${NAME}_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define ${NAME}_MAX_THREADS $max_threads
#define ${NAME}_ARENA_BYTES(threads) ((size_t)$base_bytes + (size_t)(threads) * $bytes_per_thread)
#define ${NAME}_WEIGHTS_FILE_BYTES $weights_file_bytes /* 0 where the weights are in the object */
#define ${NAME}_INPUT_COUNT $input_count
#define ${NAME}_OUTPUT_COUNT $output_count
#define ${NAME}_LAYER_COUNT $layer_count /* that you must supply */

/* $tensors
 */

enum {
    ${NAME}_OK = 0,
    ${NAME}_BAD_ARGUMENT = -1,
    ${NAME}_ARENA_TOO_SMALL = -2,
    ${NAME}_BAD_WEIGHTS = -3,  /* another export's, not aligned to 64 bytes, or not wanted */
    ${NAME}_OUT_OF_ORDER = -4, /* no init, new input, layer or finished run before it; or the tensor is overwritten */
    ${NAME}_NO_SUCH_NAME = -5,
    ${NAME}_LAYER_FAILED = -6
};

/* Prepare an arena, at any alignment, for up to `threads` threads. It must not move afterwards.
 * `weights` is the mapped weights file, or NULL where they are in the object. */
int ${name}_init(void *arena, size_t bytes, const void *weights, int threads);

/* Use a ready float tensor as an input. It is read during the run, so keep it until then. */
int ${name}_set_tensor(void *arena, int input, const float *values);
#if $has_frames

typedef enum { $formats } ${name}_format;

/* The default is what players assume: limited range, with BT.709 above 576 lines and else BT.601. */
typedef enum {
    ${NAME}_DEFAULT_COLOR,
    $colors
} ${name}_color;

typedef struct {
    const uint8_t *planes[3]; /* as many as the format has */
    int32_t strides[3];       /* in bytes */
    int32_t width, height;
    int32_t format, color;
} ${name}_frame;

/* Scale, convert and quantise a frame of any size into the input. The frame is not needed afterwards.
 * The stated arena suits frames of up to $roomy_side pixels a side; for more, give a larger one. */
int ${name}_set_frame(void *arena, const ${name}_frame *frame);
#endif

/* Run on this thread: to the end, or with `stop_at` until the tensor of that name is made. */
int ${name}_run(void *arena, const char *stop_at);

/* The same on your own threads. After begin, each calls work with a number of its own, from 0. Any one of them can
 * finish the run alone, so a late thread does no harm. All must have returned before you use the arena again. */
int ${name}_begin(void *arena, const char *stop_at);
int ${name}_work(void *arena, int thread);
#if $has_results

#define ${NAME}_MAX_RESULTS $max_results

typedef struct {
    float score;
    int32_t class_id;
    float box[4]; /* x1, y1, x2, y2 in pixels of the frame; zeros from a classifier */$points
} ${name}_result;

/* Write the detections that reach `threshold`, or the best classes, best first. Returns how many. */
int ${name}_results(void *arena, float threshold, ${name}_result *results, int capacity);

/* A class's name in UTF-8, or NULL. */
const char *${name}_label(int class_id);
#endif

/* The tensors that can be named, outputs first; NULL after the last. */
const char *${name}_tensor_name(int number);

typedef enum { ${NAME}_NO_INTEGERS, ${NAME}_UINT8, ${NAME}_INT8, ${NAME}_INT16 } ${name}_type;

/* A tensor where it lies in the arena: as integers, as floats in channel, row, column order, or as both.
 * A value is scales[c] * (integers[c / 16 * plane_stride + y * row_stride + x * pixel_stride + c % 16] - zero). */
typedef struct {
    const void *integers;
    const float *scales;
    const float *floats;
    int32_t type, channels, height, width;
    int32_t plane_stride, row_stride, pixel_stride, zero;
} ${name}_view;

/* Describe an output, or the tensor that the run stopped at. It is valid until the next input is set. */
int ${name}_tensor(void *arena, const char *name, ${name}_view *view);

/* Copy such a tensor as floats in channel, row, column order. `capacity` counts floats. */
int ${name}_read(void *arena, const char *name, float *values, size_t capacity);

/* Thread 0 calls the hook before and after each step, for timing. NULL removes it. */
typedef void (*${name}_hook)(void *data, int step, const char *name, int finished);
int ${name}_set_hook(void *arena, ${name}_hook hook, void *data);

/* Supply a layer that the engine lacks. Its tensors are in the ONNX node's order, without those left out, and are
 * float unless listed otherwise above. Return 0, or the run ends with ${NAME}_LAYER_FAILED. */
typedef int (*${name}_layer)(void *data, const void *const *inputs, float *const *outputs);
int ${name}_set_layer(void *arena, const char *name, ${name}_layer layer, void *data);

#ifdef __cplusplus
}
#endif

#endif
