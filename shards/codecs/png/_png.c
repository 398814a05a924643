#include <Python.h>

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "needs a little-endian machine"
#endif

#include "unfilter.h"

/* False if a row names no filter, or the sizes do not fit. */
static PyObject *unfilter_rows(PyObject *module, PyObject *arguments)
{
    Py_buffer in, out;
    Py_ssize_t stride, rows, size;
    int step;
    if (!PyArg_ParseTuple(arguments, "y*nw*nni", &in, &stride, &out, &rows, &size, &step))
        return NULL;
    const int done = can_unfilter(in.len, stride, out.len, rows, size, step) &&
                     unfilter(in.buf, stride, out.buf, rows, size, step);
    PyBuffer_Release(&in);
    PyBuffer_Release(&out);
    return PyBool_FromLong(done);
}

static PyMethodDef methods[] = {{"unfilter", unfilter_rows, METH_VARARGS, NULL}, {NULL}};
static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_png", NULL, 0, methods};

PyMODINIT_FUNC PyInit__png(void) { return PyModule_Create(&definition); }
