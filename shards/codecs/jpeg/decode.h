/* Decoding part of a JPEG, which libjpeg-turbo can do and no Python package offers, and checking one. */

#include <setjmp.h>
#include <stdio.h>
#include <string.h>

#include <jpeglib.h>

#include <jerror.h>

#if LIBJPEG_TURBO_VERSION_NUMBER < 2001000
#error "needs libjpeg-turbo 2.1 or later"
#endif

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "needs a little-endian machine"
#endif

#include "huffman.h"
#include "planes.h"

#define ROWS_AT_ONCE 4

/* How libjpeg's private jpeg_entropy_decoder begins, in libjpeg-turbo 2.1 to 3.2. */
struct entropy_stage {
    void (*start_pass)(j_decompress_ptr);
    boolean (*decode_mcu)(j_decompress_ptr, JBLOCKROW *);
};
#define FIRST_KNOWN_YEAR 2021
#define LAST_KNOWN_YEAR 2026

/* Used under the GIL. */
static struct jpeg_decompress_struct decoder;
static struct jpeg_error_mgr errors;
static jmp_buf escape;
static struct scan scan;
static int own_stages; /* whether the library that was loaded is one whose entropy stage and rounding we know */
static struct {
    unsigned next, first, last; /* the column of the next MCU, and the columns that are wanted */
} columns;

static void give_up(j_common_ptr unused) { longjmp(escape, 1); }

static void give_up_on_warning(j_common_ptr common, int level)
{
    if (level < 0)
        give_up(common);
}

/* A library tells its version at run time only by this notice. */
static const char *copyright(void) { return errors.jpeg_message_table[JMSG_COPYRIGHT]; }

static int is_known(const char *notice)
{
    const char *name = strstr(notice, " The libjpeg-turbo Project");
    const int year = name && name - notice >= 4 ? atoi(name - 4) : 0;
    return FIRST_KNOWN_YEAR <= year && year <= LAST_KNOWN_YEAR;
}

static void set_up(void)
{
    decoder.err = jpeg_std_error(&errors);
    errors.error_exit = give_up;
    errors.emit_message = give_up_on_warning;
    own_stages = is_known(copyright());
}

/* Of an image of `height` and `width`, once its sides have been divided by `shrink` and rounded up. */
struct part {
    int height, width, top, left, rows, columns, shrink;
};

static int is_part(struct part p)
{
    if (p.height <= 0 || p.width <= 0 || (p.shrink != 1 && p.shrink != 2 && p.shrink != 4 && p.shrink != 8))
        return 0;
    const int height = (p.height - 1) / p.shrink + 1, width = (p.width - 1) / p.shrink + 1;
    return p.top >= 0 && p.left >= 0 && p.rows > 0 && p.columns > 0 && p.rows <= height && p.columns <= width &&
           p.top <= height - p.rows && p.left <= width - p.columns;
}

#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__)
__attribute__((target_clones("bmi2", "default"))) /* its shifts need no fixed register */
#endif
static boolean decode_mcu(j_decompress_ptr unused, JBLOCKROW *blocks)
{
    const int wanted = blocks && columns.first <= columns.next && columns.next <= columns.last;
    if (++columns.next == decoder.MCUs_per_row)
        columns.next = 0;
    if (!(wanted ? read_mcu(&scan, blocks, 1) : read_mcu(&scan, NULL, 0)))
        give_up(NULL);
    return TRUE;
}

static int open_file(const unsigned char *data, size_t size, int shrink, int whole)
{
    /* Made anew each time, or a file that relies on the standard tables would get those of the one before. */
    jpeg_create_decompress(&decoder);
    jpeg_mem_src(&decoder, data, size);
    jpeg_read_header(&decoder, TRUE);
    decoder.out_color_space = JCS_RGB;
    decoder.scale_num = 1, decoder.scale_denom = shrink;
    decoder.raw_data_out = whole && own_stages && can_read_planes(&decoder);
    columns.next = columns.first = 0, columns.last = ~0u;
    if (decoder.num_components > 3 || decoder.data_precision != 8 || decoder.progressive_mode || decoder.arith_code)
        return 0;
    return !jpeg_has_multiple_scans(&decoder) && jpeg_start_decompress(&decoder);
}

/* Every code must be valid, and the last must be followed by the file's end marker. */
static int check_codes(const unsigned char *data, size_t size, unsigned char *unused, struct part whole)
{
    if (!open_file(data, size, 1, 1) || !begin_scan(&scan, &decoder))
        return 0;
    for (size_t left = (size_t)decoder.MCUs_per_row * decoder.MCU_rows_in_scan; left; left--)
        decode_mcu(&decoder, NULL);
    return scan.ends_the_file && bits_left(&scan) < 8;
}

static int read_part(const unsigned char *data, size_t size, unsigned char *out, struct part part)
{
    const int whole = part.shrink == 1 && part.rows == part.height && part.columns == part.width;
    if (!open_file(data, size, part.shrink, whole))
        return 0;
    if (decoder.image_height != (JDIMENSION)part.height || decoder.image_width != (JDIMENSION)part.width)
        return 0;
    if (own_stages && begin_scan(&scan, &decoder))
        ((struct entropy_stage *)decoder.entropy)->decode_mcu = decode_mcu;
    if (decoder.raw_data_out)
        return read_planes(&decoder, out);

    /* Colour is interpolated between neighbours, so only a margin makes the edges those of a whole decoding. */
    JDIMENSION first = part.left > 2 ? part.left - 2 : 0, end = part.left + part.columns + 8;
    JDIMENSION count = (end < decoder.output_width ? end : decoder.output_width) - first;
    if (count < decoder.output_width && count > 8)
        jpeg_crop_scanline(&decoder, &first, &count);
    else
        first = 0, count = decoder.output_width;
    if (decoder.num_components > 1 || decoder.max_h_samp_factor == 1) {
        const unsigned mcu_width = decoder.max_h_samp_factor * DCTSIZE / part.shrink;
        columns.first = first / mcu_width, columns.last = (first + count - 1) / mcu_width;
    }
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

static int attempt(int (*work)(const unsigned char *, size_t, unsigned char *, struct part), const void *data, size_t size,
                   unsigned char *out, struct part part)
{
    if (setjmp(escape)) {
        jpeg_destroy_decompress(&decoder);
        return 0;
    }
    const int done = work(data, size, out, part);
    jpeg_destroy_decompress(&decoder);
    return done;
}
