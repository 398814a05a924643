/* Three loops over pixels that no array library does well. pixels.py has their twins. */

#include <Python.h>
#include <stdint.h>
#include <string.h>

#if defined(__x86_64__) && defined(__GNUC__)
#include <immintrin.h>
#define AVX2 __attribute__((target("avx2,f16c")))

enum form { FLOAT32, FLOAT16, BFLOAT16 };

/* Eight floats as halves, rounded to the nearest even. */
AVX2 static inline __m128i halved(__m256 values, enum form form)
{
    if (form == FLOAT16)
        return _mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT);
    __m256i bits = _mm256_castps_si256(values);
    __m256i odd = _mm256_and_si256(_mm256_srli_epi32(bits, 16), _mm256_set1_epi32(1));
    bits = _mm256_srli_epi32(_mm256_add_epi32(bits, _mm256_add_epi32(odd, _mm256_set1_epi32(0x7FFF))), 16);
    return _mm_packus_epi32(_mm256_castsi256_si128(bits), _mm256_extracti128_si256(bits, 1));
}

AVX2 static inline void store_one(void *out, Py_ssize_t i, float value, enum form form)
{
    if (form == FLOAT32)
        ((float *)out)[i] = value;
    else
        ((uint16_t *)out)[i] = (uint16_t)_mm_cvtsi128_si32(halved(_mm256_set1_ps(value), form));
}

/* A float batch is far larger than the CPU's caches. An ordinary store reads each cache line from memory before it
 * overwrites it. Streaming stores skip that read, and leave the caches to the decoder. */
AVX2 static inline __attribute__((always_inline)) void
convert(const uint8_t *in, char *out, Py_ssize_t count, const float *scale, int channels, enum form form)
{
    const float *shift = scale + channels;
    const int size = form == FLOAT32 ? 4 : 2;
    Py_ssize_t i = 0;
    for (; i < count && (uintptr_t)(out + i * size) % 32; i++)
        store_one(out, i, in[i] * scale[i % channels] + shift[i % channels], form);

    float scales[24], shifts[24]; /* 24 values hold whole pixels of one to four channels */
    for (int lane = 0; lane < 24; lane++) {
        scales[lane] = scale[(i + lane) % channels];
        shifts[lane] = shift[(i + lane) % channels];
    }
    while (i + 24 <= count) {
        for (int lane = 0; lane < 24; lane += 8, i += 8) {
            __m256 values = _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i *)(in + i))));
            values = _mm256_mul_ps(values, _mm256_loadu_ps(scales + lane));
            values = _mm256_add_ps(values, _mm256_loadu_ps(shifts + lane));
            if (form == FLOAT32)
                _mm256_stream_ps((float *)out + i, values);
            else
                _mm_stream_si128((__m128i *)(out + i * 2), halved(values, form));
        }
    }
    _mm_sfence();
    for (; i < count; i++)
        store_one(out, i, in[i] * scale[i % channels] + shift[i % channels], form);
}

AVX2 static PyObject *scale_and_shift(PyObject *module, PyObject *arguments)
{
    Py_buffer source, target, constants;
    int form;
    if (!PyArg_ParseTuple(arguments, "y*w*y*i", &source, &target, &constants, &form))
        return NULL;
    const Py_ssize_t count = source.len, channels = constants.len / (2 * sizeof(float));
    const int sound = target.len == count * (form == FLOAT32 ? 4 : 2) && channels >= 1 && channels <= 4;
    if (sound && form == FLOAT32)
        convert(source.buf, target.buf, count, constants.buf, (int)channels, FLOAT32);
    else if (sound)
        convert(source.buf, target.buf, count, constants.buf, (int)channels, form);
    PyBuffer_Release(&source);
    PyBuffer_Release(&target);
    PyBuffer_Release(&constants);
    if (!sound)
        return PyErr_Format(PyExc_ValueError, "expected one float for each byte, and constants for 1 to 4 channels");
    Py_RETURN_NONE;
}

/* Written in 16 bits throughout, so that the compiler does sixteen pixels at a time. */
static inline int16_t least(int16_t a, int16_t b) { return a < b ? a : b; }
static inline int16_t most(int16_t a, int16_t b) { return a > b ? a : b; }

static inline uint8_t level(int16_t from_own_hue, int16_t top, int16_t chroma)
{
    int16_t distance = most(from_own_hue, -from_own_hue);
    distance = least(distance, 6 * chroma - distance);
    return top - least(most(distance - chroma, 0), chroma);
}

AVX2 static void turn(const uint8_t *restrict in, uint8_t *restrict out, Py_ssize_t pixels, uint16_t turns)
{
    for (Py_ssize_t i = 0; i < 3 * pixels; i += 3) {
        const int16_t red = in[i], green = in[i + 1], blue = in[i + 2];
        const int16_t top = most(most(red, green), blue), chroma = top - least(least(red, green), blue);
        const int16_t circle = 6 * chroma, near_red = green - blue + (green < blue ? circle : 0);
        const int16_t near_green = 2 * chroma + blue - red, near_blue = 4 * chroma + red - green;
        int16_t hue = top == red ? near_red : top == green ? near_green : near_blue;
        hue += (uint16_t)((uint16_t)((uint32_t)(uint16_t)(2 * circle) * turns >> 16) + 1) >> 1;
        hue -= hue >= circle ? circle : 0;
        out[i] = level(hue, top, chroma);
        out[i + 1] = level(hue - 2 * chroma, top, chroma);
        out[i + 2] = level(hue - 4 * chroma, top, chroma);
    }
}

static PyObject *turn_hue(PyObject *module, PyObject *arguments)
{
    Py_buffer source, target;
    unsigned short turns;
    if (!PyArg_ParseTuple(arguments, "y*w*H", &source, &target, &turns))
        return NULL;
    const int sound = source.len == target.len && source.buf != target.buf;
    if (sound)
        turn(source.buf, target.buf, source.len / 3, turns);
    PyBuffer_Release(&source);
    PyBuffer_Release(&target);
    if (!sound)
        return PyErr_Format(PyExc_ValueError, "expected two different images of one size");
    Py_RETURN_NONE;
}

/* Five pixels at a time. The sixteenth byte of each store is put right by the next one. */
AVX2 static void mirror_row(const uint8_t *in, uint8_t *out, Py_ssize_t size)
{
    const __m128i backwards = _mm_setr_epi8(13, 14, 15, 10, 11, 12, 7, 8, 9, 4, 5, 6, 1, 2, 3, 0);
    Py_ssize_t i = 0;
    for (; i + 16 <= size; i += 15) {
        const __m128i pixels = _mm_loadu_si128((const __m128i *)(in + size - i - 16));
        _mm_storeu_si128((__m128i *)(out + i), _mm_shuffle_epi8(pixels, backwards));
    }
    for (; i < size; i += 3)
        memcpy(out + i, in + size - i - 3, 3);
}

static PyObject *mirror(PyObject *module, PyObject *arguments)
{
    Py_buffer source, target;
    Py_ssize_t row;
    if (!PyArg_ParseTuple(arguments, "y*w*n", &source, &target, &row))
        return NULL;
    const int sound = source.len == target.len && source.buf != target.buf && row > 0 && !(row % 3 || source.len % row);
    for (Py_ssize_t at = 0; sound && at < source.len; at += row)
        mirror_row((const uint8_t *)source.buf + at, (uint8_t *)target.buf + at, row);
    PyBuffer_Release(&source);
    PyBuffer_Release(&target);
    if (!sound)
        return PyErr_Format(PyExc_ValueError, "expected two different images of one size, and the bytes of a row");
    Py_RETURN_NONE;
}

static PyMethodDef methods[] = {
    {"scale_and_shift", scale_and_shift, METH_VARARGS, NULL},
    {"turn_hue", turn_hue, METH_VARARGS, NULL},
    {"mirror", mirror, METH_VARARGS, NULL},
    {NULL},
};
static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_pixels", NULL, 0, methods};
#endif

PyMODINIT_FUNC PyInit__pixels(void)
{
#ifdef AVX2
    if (__builtin_cpu_supports("avx2")) /* every CPU that has it has F16C too */
        return PyModule_Create(&definition);
#endif
    return PyErr_Format(PyExc_ImportError, "these loops need an x86-64 CPU with AVX2");
}
