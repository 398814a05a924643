/* Decoding part of a JPEG, which libjpeg-turbo can do and no Python package offers, and checking one. */

#include <Python.h>
#include <setjmp.h>
#include <stdio.h>
#include <string.h>

#include <jpeglib.h>

#if LIBJPEG_TURBO_VERSION_NUMBER < 2001000
#error "needs libjpeg-turbo 2.1 or later"
#endif

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "needs a little-endian machine"
#endif

#include "huffman.h"

#define ROWS_AT_ONCE 4

/* How libjpeg's private jpeg_entropy_decoder begins, in every version. */
struct entropy_stage {
    void (*start_pass)(j_decompress_ptr);
    boolean (*decode_mcu)(j_decompress_ptr, JBLOCKROW *);
};

/* Used under the GIL. */
static struct jpeg_decompress_struct decoder;
static struct jpeg_error_mgr errors;
static jmp_buf escape;
static struct scan scan;

static void give_up(j_common_ptr unused) { longjmp(escape, 1); }

static void give_up_on_warning(j_common_ptr common, int level)
{
    if (level < 0)
        give_up(common);
}

struct part { int height, width, top, left, rows, columns; };

#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__)
__attribute__((target_clones("bmi2", "default"))) /* its shifts need no fixed register */
#endif
static boolean decode_mcu(j_decompress_ptr unused, JBLOCKROW *blocks)
{
    if (!(blocks ? read_mcu(&scan, &decoder, blocks) : read_mcu(&scan, &decoder, NULL)))
        give_up(NULL);
    return TRUE;
}

static int open_file(const unsigned char *data, size_t size)
{
    /* Made anew each time, or a file that relies on the standard tables would get those of the one before. */
    jpeg_create_decompress(&decoder);
    jpeg_mem_src(&decoder, data, size);
    jpeg_read_header(&decoder, TRUE);
    decoder.out_color_space = JCS_RGB;
    if (decoder.num_components > 3 || decoder.data_precision != 8 || decoder.progressive_mode || decoder.arith_code)
        return 0;
    return !jpeg_has_multiple_scans(&decoder) && jpeg_start_decompress(&decoder);
}

/* Every code must be valid, and the last must be followed by the file's end marker. */
static int check_codes(const unsigned char *data, size_t size, unsigned char *unused, struct part whole)
{
    if (!open_file(data, size) || !begin_scan(&scan, &decoder))
        return 0;
    for (size_t left = (size_t)decoder.MCUs_per_row * decoder.MCU_rows_in_scan; left; left--)
        decode_mcu(&decoder, NULL);
    return scan.ends_the_file && bits_left(&scan) < 8;
}

static int read_part(const unsigned char *data, size_t size, unsigned char *out, struct part part)
{
    if (!open_file(data, size))
        return 0;
    if (decoder.image_height != (JDIMENSION)part.height || decoder.image_width != (JDIMENSION)part.width)
        return 0;
    if (begin_scan(&scan, &decoder))
        ((struct entropy_stage *)decoder.entropy)->decode_mcu = decode_mcu;

    /* Colour is interpolated between neighbours, so only a margin makes the edges those of a whole decoding. */
    JDIMENSION first = part.left > 2 ? part.left - 2 : 0, end = part.left + part.columns + 8;
    JDIMENSION count = (end < decoder.output_width ? end : decoder.output_width) - first;
    if (count < decoder.output_width && count > 8)
        jpeg_crop_scanline(&decoder, &first, &count);
    else
        first = 0, count = decoder.output_width;
    if (part.top)
        jpeg_skip_scanlines(&decoder, part.top);

    /* To an aligned row libjpeg-turbo writes past the CPU's caches, and waits for that at each row's end. The pixels
     * are needed again at once, so it gets rows at odd addresses. That saves a sixth of the time. */
    JSAMPARRAY rows = decoder.mem->alloc_sarray((j_common_ptr)&decoder, JPOOL_IMAGE, 3 * count + 1, ROWS_AT_ONCE);
    for (int n = 0; n < ROWS_AT_ONCE; n++)
        rows[n]++;
    const size_t row_size = 3 * (size_t)part.columns;
    for (int left = part.rows; left;) {
        const int done = jpeg_read_scanlines(&decoder, rows, left < ROWS_AT_ONCE ? left : ROWS_AT_ONCE);
        if (!done)
            return 0;
        for (int n = 0; n < done; n++, left--, out += row_size)
            memcpy(out, rows[n] + 3 * (part.left - first), row_size);
    }
    return 1;
}

static int attempt(int (*work)(const unsigned char *, size_t, unsigned char *, struct part), const Py_buffer *data,
                   unsigned char *out, struct part part)
{
    if (setjmp(escape)) {
        jpeg_destroy_decompress(&decoder);
        return 0;
    }
    const int done = work(data->buf, data->len, out, part);
    jpeg_destroy_decompress(&decoder);
    return done;
}

/* False for all that is not an ordinary, sound JPEG of the stated size: the caller has other decoders. */
static PyObject *decode(PyObject *module, PyObject *arguments)
{
    Py_buffer data, out;
    struct part p;
    if (!PyArg_ParseTuple(arguments, "y*w*iiiiii", &data, &out, &p.height, &p.width, &p.top, &p.left, &p.rows,
                          &p.columns))
        return NULL;
    const int sound = p.top >= 0 && p.left >= 0 && p.rows > 0 && p.columns > 0 && p.rows <= p.height &&
                      p.columns <= p.width && p.top <= p.height - p.rows && p.left <= p.width - p.columns &&
                      out.len == 3 * (Py_ssize_t)p.rows * p.columns;
    const int done = sound && attempt(read_part, &data, out.buf, p);
    PyBuffer_Release(&data);
    PyBuffer_Release(&out);
    return PyBool_FromLong(done);
}

/* False says only that another decoder must judge. */
static PyObject *is_sound(PyObject *module, PyObject *argument)
{
    Py_buffer data;
    if (PyObject_GetBuffer(argument, &data, PyBUF_SIMPLE))
        return NULL;
    const int sound = attempt(check_codes, &data, NULL, (struct part){0});
    PyBuffer_Release(&data);
    return PyBool_FromLong(sound);
}

static PyMethodDef methods[] = {{"decode", decode, METH_VARARGS, NULL}, {"is_sound", is_sound, METH_O, NULL}, {NULL}};
static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_jpeg", NULL, 0, methods};

PyMODINIT_FUNC PyInit__jpeg(void)
{
    decoder.err = jpeg_std_error(&errors);
    errors.error_exit = give_up;
    errors.emit_message = give_up_on_warning;
    return PyModule_Create(&definition);
}
