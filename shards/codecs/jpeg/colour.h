/* From the planes of a 4:2:0 JPEG to rows of RGB: libjpeg's "fancy" upsampling and its colour conversion in one pass.
 *
 * Each pixel's chroma is a mean of the four nearest samples, with the weights 9, 3, 3 and 1. The rounding is libjpeg's,
 * here and in the conversion, so the bits are the same. */

#include <immintrin.h>
#include <stdint.h>
#include <string.h>

#define WITH_AVX2 __attribute__((target("avx2")))
#define AT_ONCE 16 /* pixels of a row. So many samples must be readable beyond the end of each row of a plane. */

/* Two rows of pixels lie between two rows of chroma. Each of those has a copy of its edges at [-1] and past its end. */
struct row_pair {
    const uint8_t *luma[2], *blue[2], *red[2]; /* the upper, then the lower */
    uint8_t *out[2];
};

/* Three times the nearest sample, plus the next nearest, for each of the pixels from `x` on. */
WITH_AVX2 INLINED __m256i widened(const uint8_t *chroma, size_t x)
{
    const __m256i neighbours = _mm256_setr_epi8(1, 0, 1, 2, 2, 1, 2, 3, 3, 2, 3, 4, 4, 3, 4, 5,
                                                5, 4, 5, 6, 6, 5, 6, 7, 7, 6, 7, 8, 8, 7, 8, 9);
    const __m256i samples = _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *)(chroma + x / 2 - 1)));
    return _mm256_maddubs_epi16(_mm256_shuffle_epi8(samples, neighbours), _mm256_set1_epi16(1 << 8 | 3));
}

/* The same between rows, and centred on zero. Even pixels round a half up, and odd ones down. */
WITH_AVX2 INLINED __m256i blended(__m256i nearest, __m256i other)
{
    const __m256i rounding = _mm256_sub_epi16(_mm256_set1_epi32(7 << 16 | 8), _mm256_set1_epi16(16 * 128));
    const __m256i both = _mm256_add_epi16(_mm256_add_epi16(nearest, other), rounding);
    return _mm256_srai_epi16(_mm256_add_epi16(both, _mm256_add_epi16(nearest, nearest)), 4);
}

/* 0.28586 Cr - 0.34414 Cb, rounded, from pairs of Cb and Cr. */
WITH_AVX2 INLINED __m256i to_green(__m256i pairs)
{
    const __m256i sum = _mm256_madd_epi16(pairs, _mm256_set1_epi32(18734 << 16 | (uint16_t)-22554));
    return _mm256_srai_epi32(_mm256_add_epi32(sum, _mm256_set1_epi32(1 << 15)), 16);
}

/* Each half of the vectors has eight pixels, which become 24 bytes. */
WITH_AVX2 INLINED void store_rgb(__m256i red, __m256i green, __m256i blue, uint8_t *out)
{
#define PICK(bytes, ...) _mm256_shuffle_epi8(bytes, _mm256_setr_epi8(__VA_ARGS__, __VA_ARGS__))
    const __m256i red_green = _mm256_packus_epi16(red, green), blues = _mm256_packus_epi16(blue, blue);
    const __m256i first = PICK(red_green, 0, 8, -1, 1, 9, -1, 2, 10, -1, 3, 11, -1, 4, 12, -1, 5) |
                          PICK(blues, -1, -1, 0, -1, -1, 1, -1, -1, 2, -1, -1, 3, -1, -1, 4, -1);
    const __m256i rest = PICK(red_green, 13, -1, 6, 14, -1, 7, 15, -1, -1, -1, -1, -1, -1, -1, -1, -1) |
                         PICK(blues, -1, 5, -1, -1, 6, -1, -1, 7, -1, -1, -1, -1, -1, -1, -1, -1);
#undef PICK
    _mm_storeu_si128((__m128i *)out, _mm256_castsi256_si128(first));
    _mm_storel_epi64((__m128i *)(out + 16), _mm256_castsi256_si128(rest));
    _mm_storeu_si128((__m128i *)(out + 24), _mm256_extracti128_si256(first, 1));
    _mm_storel_epi64((__m128i *)(out + 40), _mm256_extracti128_si256(rest, 1));
}

/* R = Y + 1.402 Cr, G = Y - 0.34414 Cb - 0.71414 Cr, B = Y + 1.772 Cb. Whole multiples are added apart, so that the
 * factors fit into 16 bits: 13173 is 0.402 and 25297 is 0.772, in units of 2^-15. */
WITH_AVX2 INLINED void store_pixels(const uint8_t *luma, __m256i cb, __m256i cr, uint8_t *out)
{
    const __m256i y = _mm256_cvtepu8_epi16(_mm_loadu_si128((const __m128i *)luma));
    const __m256i red = _mm256_add_epi16(cr, _mm256_mulhrs_epi16(cr, _mm256_set1_epi16(13173)));
    const __m256i blue = _mm256_add_epi16(cb, _mm256_mulhrs_epi16(cb, _mm256_set1_epi16(25297)));
    const __m256i green = _mm256_packs_epi32(to_green(_mm256_unpacklo_epi16(cb, cr)), to_green(_mm256_unpackhi_epi16(cb, cr)));
    store_rgb(_mm256_add_epi16(y, red), _mm256_add_epi16(_mm256_sub_epi16(y, cr), green), _mm256_add_epi16(y, blue), out);
}

WITH_AVX2 INLINED void store_columns(const struct row_pair *rows, size_t x, uint8_t *upper, uint8_t *lower)
{
    const __m256i blue[2] = {widened(rows->blue[0], x), widened(rows->blue[1], x)};
    const __m256i red[2] = {widened(rows->red[0], x), widened(rows->red[1], x)};
    store_pixels(rows->luma[0] + x, blended(blue[0], blue[1]), blended(red[0], red[1]), upper);
    store_pixels(rows->luma[1] + x, blended(blue[1], blue[0]), blended(red[1], red[0]), lower);
}

WITH_AVX2 static void write_row_pair(const struct row_pair *given, size_t width)
{
    const struct row_pair rows = *given; /* a copy, which the compiler knows that no store changes */
    size_t x = 0;
    for (; x + AT_ONCE <= width; x += AT_ONCE)
        store_columns(&rows, x, rows.out[0] + 3 * x, rows.out[1] + 3 * x);
    if (x < width) {
        uint8_t ends[2][3 * AT_ONCE];
        store_columns(&rows, x, ends[0], ends[1]);
        for (int row = 0; row < 2; row++)
            memcpy(rows.out[row] + 3 * x, ends[row], 3 * (width - x));
    }
}
