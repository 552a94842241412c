/* Uses two exported models at once, `finder` and `custom`, as a board's program would. It prints named floats. */
#define _POSIX_C_SOURCE 200809L
#include <assert.h>
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "custom/custom.h"
#include "finder/finder.h"

enum { WIDTH = 151, HEIGHT = 77, STRIDE = 160, THREADS = 3, ROOM = 1 << 16 };
static void *arena;
static float values[ROOM];

static void print(const char *name, const float *numbers, size_t count) {
    printf("%s", name);
    for (size_t k = 0; k < count; k++) printf(" %a", numbers[k]);
    puts("");
}

static void print_results(const char *name) {
    static finder_result found[FINDER_MAX_RESULTS];
    int count = finder_results(arena, 0.2f, found, FINDER_MAX_RESULTS);
    assert(count > 2 && finder_results(arena, 0.2f, found, 2) == 2);
    for (int k = 0; k < count; k++) memcpy(values + 4 * k, found[k].box, sizeof found[k].box);
    print(name, values, 4 * (size_t)count);
}

static void *work(void *number) {
    assert(finder_work(arena, *(int *)number) == FINDER_OK);
    return NULL;
}

static void count_steps(void *data, int step, const char *name, int finished) {
    int *calls = data;
    assert(step > 0 && strchr(name, '(') && finished == (*calls)++ % 2);
}

static int absolute(void *data, const void *const *inputs, float *const *outputs) {
    const float *x = inputs[0];
    for (int k = 0; k < 8 * 6 * 6; k++) outputs[0][k] = fabsf(x[k]);
    return *(int *)data;
}

static int at_least(void *data, const void *const *inputs, float *const *outputs) {
    const float *x = inputs[0], *least = inputs[1];
    for (int k = 0; k < 8 * 6 * 6; k++) outputs[0][k] = x[k] > *least ? x[k] : *least;
    return *(int *)data;
}

static void use_finder(const char *inner) {
    /* Exactly as long as the planes, so that valgrind sees any byte read past them. */
    size_t luma = STRIDE * (HEIGHT - 1) + WIDTH, chroma = STRIDE * (HEIGHT / 2) + WIDTH + 1;
    uint8_t *y = malloc(luma), *uv = malloc(chroma);
    for (size_t k = 0; k < luma; k++) y[k] = (uint8_t)(k * k / 977);
    for (size_t k = 0; k < chroma; k++) uv[k] = (uint8_t)(k / 5);
    finder_frame frame = {{y, uv}, {STRIDE, STRIDE}, WIDTH, HEIGHT, FINDER_NV12, FINDER_BT709_FULL}, bad;
    finder_result result;
    finder_view view;
    char *memory = calloc(FINDER_ARENA_BYTES(THREADS) + 1, 1);
    arena = memory + 1;

    assert(finder_run(arena, NULL) == FINDER_OUT_OF_ORDER);
    assert(finder_init(NULL, FINDER_ARENA_BYTES(1), NULL, 1) == FINDER_BAD_ARGUMENT);
    assert(finder_init(arena, FINDER_ARENA_BYTES(1) - 1, NULL, 1) == FINDER_ARENA_TOO_SMALL);
    assert(finder_init(arena, FINDER_ARENA_BYTES(1), NULL, 0) == FINDER_BAD_ARGUMENT);
    assert(finder_init(arena, FINDER_ARENA_BYTES(THREADS), NULL, THREADS) == FINDER_OK);
    assert(custom_run(arena, NULL) == CUSTOM_OUT_OF_ORDER);
    assert(finder_run(arena, NULL) == FINDER_OUT_OF_ORDER && finder_work(arena, 0) == FINDER_OUT_OF_ORDER);
    assert(finder_results(arena, 0.5f, &result, 1) == FINDER_OUT_OF_ORDER);
    assert(finder_set_frame(arena, NULL) == FINDER_BAD_ARGUMENT);
    for (int fault = 0; fault < 6; fault++) {
        bad = frame;
        if (fault == 0) bad.planes[1] = NULL;
        if (fault == 1) bad.strides[1] = WIDTH;
        if (fault == 2) bad.height = 0;
        if (fault == 3) bad.width = bad.strides[0] = bad.strides[1] = 70000;
        if (fault == 4) bad.format = 99;
        if (fault == 5) bad.color = -1;
        assert(finder_set_frame(arena, &bad) == FINDER_BAD_ARGUMENT);
    }

    int calls = 0, numbers[THREADS] = {0, 1, 2};
    assert(finder_set_hook(arena, count_steps, &calls) == FINDER_OK);
    assert(finder_set_frame(arena, &frame) == FINDER_OK && finder_run(arena, NULL) == FINDER_OK && calls > 20);
    assert(finder_set_hook(arena, NULL, NULL) == FINDER_OK && finder_run(arena, NULL) == FINDER_OUT_OF_ORDER);
    assert(finder_results(arena, NAN, &result, 1) == FINDER_BAD_ARGUMENT);
    assert(finder_read(arena, inner, values, ROOM) == FINDER_OUT_OF_ORDER);
    assert(strcmp(finder_label(1), "*/ \"b\" ?" "?/") == 0 && !finder_label(3) && !finder_label(-1));
    print_results("hooked");

    pthread_t threads[THREADS];
    assert(finder_set_frame(arena, &frame) == FINDER_OK && finder_begin(arena, NULL) == FINDER_OK);
    assert(finder_work(arena, THREADS) == FINDER_BAD_ARGUMENT);
    for (int k = 0; k < THREADS; k++) pthread_create(&threads[k], NULL, work, &numbers[k]);
    for (int k = 0; k < THREADS; k++) pthread_join(threads[k], NULL);
    print_results("threaded");

    assert(finder_set_frame(arena, &frame) == FINDER_OK && finder_run(arena, "nothing") == FINDER_NO_SUCH_NAME);
    assert(finder_run(arena, inner) == FINDER_OK && finder_results(arena, 0.5f, &result, 1) == FINDER_OUT_OF_ORDER);
    assert(finder_tensor(arena, inner, &view) == FINDER_OK && view.integers && !view.floats);
    size_t count = (size_t)(view.channels * view.height * view.width);
    assert(finder_read(arena, inner, values, count - 1) == FINDER_BAD_ARGUMENT);
    assert(finder_read(arena, inner, values, count) == FINDER_OK);
    print("inner", values, count);
    int c = view.channels - 1, place = c / 16 * view.plane_stride + 2 * view.row_stride + 3 * view.pixel_stride + c % 16;
    int stored = view.type == FINDER_UINT8  ? ((const uint8_t *)view.integers)[place]
                 : view.type == FINDER_INT8 ? ((const int8_t *)view.integers)[place]
                                            : ((const int16_t *)view.integers)[place];
    assert(view.scales[c] * (float)(stored - view.zero) == values[(c * view.height + 2) * view.width + 3]);
    free(memory), free(y), free(uv);
}

static void use_custom(void) {
    void *weights = NULL;
    float input[3 * 6 * 6];
    int status = 0;
    for (int k = 0; k < 3 * 6 * 6; k++) input[k] = (float)(k % 13) / 13;
    FILE *file = fopen("custom/custom.weights", "rb");
    assert(posix_memalign(&weights, 64, CUSTOM_WEIGHTS_FILE_BYTES) == 0);
    assert(fread(weights, 1, CUSTOM_WEIGHTS_FILE_BYTES, file) == CUSTOM_WEIGHTS_FILE_BYTES && fclose(file) == 0);
    arena = malloc(CUSTOM_ARENA_BYTES(1));
    assert(custom_init(arena, CUSTOM_ARENA_BYTES(1), NULL, 1) == CUSTOM_BAD_WEIGHTS);
    assert(custom_init(arena, CUSTOM_ARENA_BYTES(1), (char *)weights + 64, 1) == CUSTOM_BAD_WEIGHTS);
    assert(custom_init(arena, CUSTOM_ARENA_BYTES(1), weights, 1) == CUSTOM_OK);
    assert(custom_set_tensor(arena, 1, input) == CUSTOM_BAD_ARGUMENT && custom_set_tensor(arena, 0, input) == CUSTOM_OK);
    assert(custom_set_layer(arena, "Abs1", absolute, &status) == CUSTOM_OK);
    assert(custom_run(arena, NULL) == CUSTOM_OUT_OF_ORDER);
    assert(custom_set_layer(arena, "Max2", at_least, &status) == CUSTOM_OK && custom_run(arena, NULL) == CUSTOM_OK);
    assert(custom_read(arena, custom_tensor_name(0), values, ROOM) == CUSTOM_OK);
    print("custom", values, 4 * 6 * 6);
    status = 7;
    assert(custom_set_tensor(arena, 0, input) == CUSTOM_OK && custom_run(arena, NULL) == CUSTOM_LAYER_FAILED);
    assert(custom_read(arena, custom_tensor_name(0), values, ROOM) == CUSTOM_OUT_OF_ORDER);
    free(arena), free(weights);
}

int main(int count, char **arguments) {
    assert(count == 2);
    use_finder(arguments[1]);
    use_custom();
    return 0;
}
