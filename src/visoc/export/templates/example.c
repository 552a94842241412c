/* example --check VECTOR         compare this machine's bytes with those that Python computed
#if $has_frames
 * example FRAME.nv12 WIDTH HEIGHT  run on one NV12 frame, and print the results and the time
#endif
 */
#define _POSIX_C_SOURCE 200809L
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#if $has_weights_file
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>
#endif

#include "$name.h"

static void require(int holds, const char *what) {
    if (!holds) {
        fprintf(stderr, "failed: %s\n", what);
        exit(1);
    }
}

static void *read_bytes(FILE *file, size_t count) {
    void *bytes = malloc(count + 1);
    require(bytes && fread(bytes, 1, count, file) == count, "reading the file");
    return bytes;
}

static uint32_t read_number(FILE *file) {
    uint32_t number;
    require(fread(&number, sizeof number, 1, file) == 1, "reading the file");
    return number;
}

static uint32_t crc32(const void *data, size_t count) {
    uint32_t crc = 0xFFFFFFFFu;
    for (size_t k = 0; k < count; k++) {
        crc ^= ((const uint8_t *)data)[k];
        for (int bit = 0; bit < 8; bit++) crc = crc >> 1 ^ (0xEDB88320u & -(crc & 1));
    }
    return ~crc;
}

static void *open_model(void) {
    const void *weights = NULL;
    void *arena = malloc(${NAME}_ARENA_BYTES(1));
#if $has_weights_file
    int file = open("$name.weights", O_RDONLY);
    require(file >= 0 && lseek(file, 0, SEEK_END) == ${NAME}_WEIGHTS_FILE_BYTES, "opening $name.weights");
    weights = mmap(NULL, ${NAME}_WEIGHTS_FILE_BYTES, PROT_READ, MAP_SHARED, file, 0);
    require(weights != MAP_FAILED && close(file) == 0, "mapping $name.weights");
#endif
    require(${name}_init(arena, ${NAME}_ARENA_BYTES(1), weights, 1) == ${NAME}_OK, "init");
#if $has_layers
    /* Give each of your layers to ${name}_set_layer here. The header lists them. */
#endif
    return arena;
}
#if $has_frames

/* Reads a frame without padding. Its first plane is the memory to free. */
static ${name}_frame read_frame(FILE *file, int format, int width, int height) {
    int chroma_stride = (width + 1) / 2 * 2, rgb = format == ${NAME}_RGB24;
    size_t pixels = (size_t)width * (size_t)height, chroma = (size_t)chroma_stride * (size_t)((height + 1) / 2);
    const uint8_t *bytes = read_bytes(file, rgb ? 3 * pixels : pixels + chroma);
    ${name}_frame frame = {
        .planes = {bytes, bytes + pixels}, .strides = {rgb ? 3 * width : width, chroma_stride},
        .width = width, .height = height, .format = format,
    };
    return frame;
}

static void show(void *arena, FILE *file, int width, int height) {
    ${name}_frame frame = read_frame(file, ${NAME}_NV12, width, height);
    double best = 1e9;
    for (int round = 0; round < 20; round++) {
        struct timespec start, end;
        clock_gettime(CLOCK_MONOTONIC, &start);
        require(${name}_set_frame(arena, &frame) == ${NAME}_OK, "set_frame");
        require(${name}_run(arena, NULL) == ${NAME}_OK, "run");
#if $has_results
        static ${name}_result found[${NAME}_MAX_RESULTS];
        int count = ${name}_results(arena, 0.25f, found, ${NAME}_MAX_RESULTS);
        for (const ${name}_result *r = found; round == 0 && r < found + count; r++)
            printf("%.3f %s (%.1f, %.1f, %.1f, %.1f)\n", r->score, ${name}_label(r->class_id),
                   r->box[0], r->box[1], r->box[2], r->box[3]);
#endif
        clock_gettime(CLOCK_MONOTONIC, &end);
        double ms = (double)(end.tv_sec - start.tv_sec) * 1e3 + (double)(end.tv_nsec - start.tv_nsec) / 1e6;
        best = ms < best ? ms : best;
    }
    printf("%.3f ms a frame\n", best);
    free((void *)frame.planes[0]);
}
#endif

/* The vector is a count of cases. Each has its input, a checksum of each output, and any results. */
static void check(void *arena, FILE *file) {
    for (uint32_t left = read_number(file); left > 0; left--) {
        void *inputs[${NAME}_INPUT_COUNT];
#if $has_frames
        int format = (int)read_number(file), width = (int)read_number(file), height = (int)read_number(file);
        ${name}_frame frame = read_frame(file, format, width, height);
        inputs[0] = (void *)frame.planes[0];
        require(${name}_set_frame(arena, &frame) == ${NAME}_OK, "set_frame");
#endif
#if $has_tensors
        for (int k = 0; k < ${NAME}_INPUT_COUNT; k++) {
            inputs[k] = read_bytes(file, read_number(file));
            require(${name}_set_tensor(arena, k, inputs[k]) == ${NAME}_OK, "set_tensor");
        }
#endif
        require(${name}_run(arena, NULL) == ${NAME}_OK, "run");
        for (int k = 0; k < ${NAME}_OUTPUT_COUNT; k++) {
            size_t count = read_number(file);
            float *values = malloc(count * sizeof *values);
            require(${name}_read(arena, ${name}_tensor_name(k), values, count) == ${NAME}_OK, "read");
            require(crc32(values, count * sizeof *values) == read_number(file), "the tensors differ from Python's");
            free(values);
        }
#if $has_results
        static ${name}_result found[${NAME}_MAX_RESULTS];
        int count = ${name}_results(arena, ${vector_threshold}f, found, ${NAME}_MAX_RESULTS);
        require(count == (int)read_number(file), "the number of results differs from Python's");
        require(crc32(found, (size_t)count * sizeof *found) == read_number(file), "the results differ from Python's");
#endif
        for (int k = 0; k < ${NAME}_INPUT_COUNT; k++) free(inputs[k]);
    }
    puts("identical to Python");
}

int main(int count, char **arguments) {
    int checking = count == 3 && strcmp(arguments[1], "--check") == 0;
    require(checking || count == 4, "understanding the arguments; see the top of example.c");
    FILE *file = fopen(arguments[checking ? 2 : 1], "rb");
    require(file != NULL, "opening the file");
    void *arena = open_model();
    if (checking) check(arena, file);
#if $has_frames
    else show(arena, file, atoi(arguments[2]), atoi(arguments[3]));
#endif
    fclose(file);
    free(arena);
    return 0;
}
