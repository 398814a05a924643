/* uint8 to float32 with streaming stores.
 *
 * A float batch is far larger than the CPU's caches. An ordinary store reads each cache line from memory before it
 * overwrites it, which makes filling the batch cost a quarter of what decoding it does. Streaming stores skip that
 * read, and no array library offers them. */

#include <Python.h>
#include <stdint.h>

#if defined(__x86_64__) && defined(__GNUC__)
#define HAVE_AVX2_PATH
#include <immintrin.h>

/* Does as many whole rounds of `channels` vectors as fit from `i` on, and returns where it stopped. */
__attribute__((target("avx2"))) static Py_ssize_t
stream(const uint8_t *in, float *out, Py_ssize_t i, Py_ssize_t count, const float *scale, const float *shift, int channels)
{
    float scales[32], shifts[32];
    for (int lane = 0; lane < 8 * channels; lane++) {
        scales[lane] = scale[(i + lane) % channels];
        shifts[lane] = shift[(i + lane) % channels];
    }
    while (i + 8 * channels <= count) {
        for (int vector = 0; vector < channels; vector++, i += 8) {
            __m256 values = _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i *)(in + i))));
            values = _mm256_mul_ps(values, _mm256_loadu_ps(scales + 8 * vector));
            _mm256_stream_ps(out + i, _mm256_add_ps(values, _mm256_loadu_ps(shifts + 8 * vector)));
        }
    }
    _mm_sfence();
    return i;
}
#endif

static PyObject *scale_and_shift(PyObject *module, PyObject *arguments)
{
    Py_buffer source, target, constants;
    if (!PyArg_ParseTuple(arguments, "y*w*y*", &source, &target, &constants))
        return NULL;
    const Py_ssize_t count = source.len, channels = constants.len / (2 * sizeof(float));
    const int sound = target.len == count * (Py_ssize_t)sizeof(float) && channels >= 1 && channels <= 4;
    if (sound) {
        const uint8_t *in = source.buf;
        const float *scale = constants.buf, *shift = scale + channels;
        float *out = target.buf;
        Py_ssize_t i = 0;
#ifdef HAVE_AVX2_PATH
        for (; i < count && (uintptr_t)(out + i) % 32; i++)
            out[i] = in[i] * scale[i % channels] + shift[i % channels];
        i = stream(in, out, i, count, scale, shift, (int)channels);
#endif
        for (; i < count; i++)
            out[i] = in[i] * scale[i % channels] + shift[i % channels];
    }
    PyBuffer_Release(&source);
    PyBuffer_Release(&target);
    PyBuffer_Release(&constants);
    if (!sound)
        return PyErr_Format(PyExc_ValueError, "expected one float for each byte, and constants for 1 to 4 channels");
    Py_RETURN_NONE;
}

static PyMethodDef methods[] = {{"scale_and_shift", scale_and_shift, METH_VARARGS, NULL}, {NULL}};
static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_streaming", NULL, 0, methods};

PyMODINIT_FUNC PyInit__streaming(void)
{
#ifdef HAVE_AVX2_PATH
    if (__builtin_cpu_supports("avx2"))
        return PyModule_Create(&definition);
#endif
    return PyErr_Format(PyExc_ImportError, "streaming stores need an x86-64 CPU with AVX2");
}
