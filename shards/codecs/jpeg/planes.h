/* Decoding a whole 4:2:0 JPEG, the commonest kind: libjpeg gives its planes, and colour.h makes the pixels. */

#ifdef __x86_64__
#include "colour.h"

#define BAND 16 /* rows of luma that libjpeg gives at a time */

/* To be called after jpeg_read_header. libjpeg does not interpolate the chroma of narrower images. */
static int can_read_planes(j_decompress_ptr decoder)
{
    if (decoder->jpeg_color_space != JCS_YCbCr || decoder->num_components != 3 || decoder->image_width <= 4)
        return 0;
    for (int n = 0; n < 3; n++)
        if (decoder->comp_info[n].h_samp_factor != (n ? 1 : 2) || decoder->comp_info[n].v_samp_factor != (n ? 1 : 2))
            return 0;
    return __builtin_cpu_supports("avx2");
}

/* Each row has a margin on both sides. */
static JSAMPARRAY new_rows(j_decompress_ptr decoder, unsigned width, unsigned count)
{
    JSAMPARRAY rows = decoder->mem->alloc_sarray((j_common_ptr)decoder, JPOOL_IMAGE, width + 3 * AT_ONCE, count);
    for (unsigned n = 0; n < count; n++)
        rows[n] += AT_ONCE;
    return rows;
}

/* To be called after jpeg_start_decompress, with `raw_data_out` set. */
static int read_planes(j_decompress_ptr decoder, uint8_t *out)
{
    const unsigned height = decoder->image_height, width = decoder->image_width, chroma_width = (width + 1) / 2;
    /* Two bands are used in turn, since a pair of rows may begin in the band before. */
    JSAMPARRAY luma = new_rows(decoder, width, 2 * BAND);
    JSAMPARRAY blue = new_rows(decoder, chroma_width, BAND), red = new_rows(decoder, chroma_width, BAND);
    for (unsigned y = 0; y <= height; y += 2) {
        if (y % BAND == 0 && y < height) {
            const unsigned first = y / 2 % BAND; /* of the band's chroma rows */
            if (!jpeg_read_raw_data(decoder, (JSAMPARRAY[]){luma + 2 * first, blue + first, red + first}, BAND))
                return 0;
            for (unsigned n = first; n < first + BAND / 2; n++) {
                blue[n][-1] = blue[n][0], blue[n][chroma_width] = blue[n][chroma_width - 1];
                red[n][-1] = red[n][0], red[n][chroma_width] = red[n][chroma_width - 1];
            }
        }
        /* A row at the image's edge is paired with itself. */
        const unsigned upper = y ? y - 1 : 0, lower = y < height ? y : y - 1;
        const struct row_pair rows = {
            {luma[upper % (2 * BAND)], luma[lower % (2 * BAND)]},
            {blue[upper / 2 % BAND], blue[lower / 2 % BAND]},
            {red[upper / 2 % BAND], red[lower / 2 % BAND]},
            {out + 3 * (size_t)width * upper, out + 3 * (size_t)width * lower},
        };
        write_row_pair(&rows, width);
    }
    return 1;
}

#else
static int can_read_planes(j_decompress_ptr decoder) { return 0; }
static int read_planes(j_decompress_ptr decoder, uint8_t *out) { return 0; }
#endif
