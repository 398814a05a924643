/* Resizing RGB with Pillow's filters, to the same bits as Pillow.
 *
 * Pillow goes along the rows and then down the columns, with weights of 22 fractional bits, and rounds to bytes after
 * each pass. AVX2 multiplies 16 bits fastest, so each weight is cut into its lowest 8 bits and the rest, and the two
 * sums are joined at the end. A row is resized when the first output row needs it, and each output row goes straight
 * into the batch, so that the arithmetic runs while memory takes the row before. */

#include <math.h>
#include <stdlib.h>

#define FRACTION 22
#define LONGEST (1 << 20) /* side */
#define MARGIN 64 /* bytes after a row that may be read or written */

enum filter { BILINEAR, BICUBIC, LANCZOS };

/* Of `size` pixels, the part from `start` to `end` becomes `whole` pixels. Wanted are `count` of those from `first` on. */
struct axis {
    int size;
    float start, end;
    int whole, first, count;
};

static int is_sound(struct axis axis)
{
    return 0 <= axis.start && axis.start < axis.end && axis.end <= axis.size && 0 < axis.whole && axis.whole <= LONGEST &&
           0 <= axis.first && 0 < axis.count && axis.count <= axis.whole - axis.first;
}

/* For two neighbouring pixels. */
struct pair {
    int16_t low[2], high[2];
};

struct weights {
    int pairs;         /* of each output pixel; an even number for rows */
    int *starts;       /* each one's first input pixel */
    struct pair *values;
};

static double sinc(double x) { return x == 0 ? 1 : sin(x * M_PI) / (x * M_PI); }

INLINE double weight_at(double x, enum filter filter)
{
    const double distance = fabs(x), a = -0.5;
    if (filter == BILINEAR)
        return distance < 1 ? 1 - distance : 0;
    if (filter == LANCZOS)
        return -3 <= x && x < 3 ? sinc(x) * sinc(x / 3) : 0;
    if (distance < 1)
        return ((a + 2) * distance - (a + 3)) * distance * distance + 1;
    return distance < 2 ? (((distance - 5) * distance + 8) * distance - 4) * a : 0;
}

/* Room is made for a multiple of four output pixels, and of `step` pairs. Returns 0 if there is no memory. */
static int weigh(struct weights *weights, struct axis axis, enum filter filter, int backwards, int step)
{
    const double scale = (double)(axis.end - axis.start) / axis.whole, stretch = scale < 1 ? 1 : scale;
    const double reach = (filter + 1) * stretch, shrink = 1 / stretch;
    const int most = (int)ceil(2 * reach + 1e-6), room = (axis.count + 3) & ~3;
    weights->pairs = (most + 2 * step - 1) / (2 * step) * step;
    weights->starts = calloc(room, sizeof *weights->starts);
    weights->values = calloc((size_t)room * weights->pairs, sizeof *weights->values);
    double *exact = malloc(most * sizeof *exact);
    const int made = weights->starts && weights->values && exact;

    for (int n = 0; made && n < axis.count; n++) {
        const double centre = axis.start + (axis.first + n + 0.5) * scale;
        const int low = (int)(centre - reach + 0.5), high = (int)(centre + reach + 0.5), start = low < 0 ? 0 : low;
        const int taps = (high > axis.size ? axis.size : high) - start, place = backwards ? axis.count - 1 - n : n;
        double sum = 0;
        for (int tap = 0; tap < taps; tap++)
            sum += exact[tap] = weight_at((tap + start - centre + 0.5) * shrink, filter);
        struct pair *own = weights->values + (size_t)place * weights->pairs;
        for (int tap = 0; tap < taps; tap++) {
            const double share = sum != 0 ? exact[tap] / sum : exact[tap];
            const int fixed = (int)((share < 0 ? -0.5 : 0.5) + share * (1 << FRACTION));
            own[tap / 2].low[tap % 2] = (int16_t)(fixed & 255);
            own[tap / 2].high[tap % 2] = (int16_t)(fixed >> 8);
        }
        weights->starts[place] = start < axis.size ? start : axis.size - 1;
    }
    free(exact);
    return made;
}

AVX2 INLINE __m256i spread(const int16_t *two)
{
    int32_t both;
    memcpy(&both, two, 4);
    return _mm256_set1_epi32(both);
}

struct sums {
    __m256i low, high;
};

AVX2 INLINE struct sums no_sums(void) { return (struct sums){_mm256_set1_epi32(1 << (FRACTION - 1)), _mm256_setzero_si256()}; }

/* `pixels` has, in 16 bits each, the two neighbours' values for each sum. */
AVX2 INLINE void add(struct sums *sums, __m256i pixels, const struct pair *weights)
{
    sums->low = _mm256_add_epi32(sums->low, _mm256_madd_epi16(pixels, spread(weights->low)));
    sums->high = _mm256_add_epi32(sums->high, _mm256_madd_epi16(pixels, spread(weights->high)));
}

AVX2 INLINE __m256i rounded(struct sums sums)
{
    return _mm256_srai_epi32(_mm256_add_epi32(sums.low, _mm256_slli_epi32(sums.high, 8)), FRACTION);
}

AVX2 INLINE __m256i as_bytes(const struct sums sums[4])
{
    const __m256i first = _mm256_packs_epi32(rounded(sums[0]), rounded(sums[1]));
    return _mm256_packus_epi16(first, _mm256_packs_epi32(rounded(sums[2]), rounded(sums[3])));
}

#define IN_BOTH_HALVES(...) _mm256_setr_epi8(__VA_ARGS__, __VA_ARGS__)

/* Two rows at once, one in each half of the registers, and four output pixels at a time. */
AVX2 INLINE void resize_rows(uint8_t *const in[2], uint8_t *const out[2], int count, struct weights weights, int pairs)
{
    const __m256i first_two = IN_BOTH_HALVES(0, -1, 3, -1, 1, -1, 4, -1, 2, -1, 5, -1, -1, -1, -1, -1);
    const __m256i next_two = IN_BOTH_HALVES(6, -1, 9, -1, 7, -1, 10, -1, 8, -1, 11, -1, -1, -1, -1, -1);
    const __m256i packed = IN_BOTH_HALVES(0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14, -1, -1, -1, -1);
    const uint8_t *const upper = in[0], *const lower = in[1];
    uint8_t *const upper_out = out[0], *const lower_out = out[1];
    const struct pair *values = weights.values;
    for (int x = 0; x < count; x += 4) {
        struct sums sums[4];
#pragma GCC unroll 4
        for (int n = 0; n < 4; n++) {
            sums[n] = no_sums();
            for (size_t pair = 0, at = 3 * (size_t)weights.starts[x + n]; pair < (size_t)pairs; pair += 2, at += 12) {
                const __m256i pixels = _mm256_loadu2_m128i((const __m128i *)(lower + at), (const __m128i *)(upper + at));
                add(&sums[n], _mm256_shuffle_epi8(pixels, first_two), values++);
                add(&sums[n], _mm256_shuffle_epi8(pixels, next_two), values++);
            }
        }
        const __m256i result = _mm256_shuffle_epi8(as_bytes(sums), packed);
        _mm256_storeu2_m128i((__m128i *)(lower_out + 3 * x), (__m128i *)(upper_out + 3 * x), result);
    }
}

/* One output row from the rows at `in`, 32 bytes at a time. */
AVX2 static void resize_columns(const uint8_t *in, size_t stride, uint8_t *out, size_t size, const struct pair *values,
                                int pairs)
{
    const __m256i zero = _mm256_setzero_si256();
    for (size_t at = 0; at < size; at += 32) {
        struct sums sums[4] = {no_sums(), no_sums(), no_sums(), no_sums()};
        for (int pair = 0; pair < pairs; pair++) {
            const __m256i upper = _mm256_loadu_si256((const __m256i *)(in + 2 * pair * stride + at));
            const __m256i lower = _mm256_loadu_si256((const __m256i *)(in + (2 * pair + 1) * stride + at));
            const __m256i left = _mm256_unpacklo_epi8(upper, lower), right = _mm256_unpackhi_epi8(upper, lower);
            add(&sums[0], _mm256_unpacklo_epi8(left, zero), values + pair);
            add(&sums[1], _mm256_unpackhi_epi8(left, zero), values + pair);
            add(&sums[2], _mm256_unpacklo_epi8(right, zero), values + pair);
            add(&sums[3], _mm256_unpackhi_epi8(right, zero), values + pair);
        }
        _mm256_storeu_si256((__m256i *)(out + at), as_bytes(sums));
    }
}

/* Returns 0 if there is no memory. */
AVX2 static int resize(const uint8_t *image, ptrdiff_t stride, struct axis down, struct axis across, enum filter filter,
                       int mirrored, struct output *to)
{
    struct weights rows = {0}, columns = {0};
    uint8_t *memory = NULL;
    if (weigh(&rows, across, filter, mirrored, 2) && weigh(&columns, down, filter, 0, 1)) {
        /* Input rows are copied, since whole registers are read beyond their ends. Rows whose weights are 0 are read
         * too, so there is room for those beyond the image. */
        const size_t in_size = 3 * (size_t)across.size, out_size = 3 * (size_t)across.count;
        const size_t in_room = in_size + 6 * (size_t)rows.pairs + MARGIN, out_room = (out_size + MARGIN) & ~(size_t)31;
        const int top = columns.starts[0], between_rows = columns.starts[down.count - 1] + 2 * columns.pairs + 1 - top;
        if ((memory = aligned_alloc(32, (between_rows + 1) * out_room + ((2 * in_room + 31) & ~(size_t)31)))) {
            uint8_t *const between = memory + out_room, *const copies = between + between_rows * out_room;
            uint8_t *const in[2] = {copies, copies + in_room};
            for (int y = 0, done = top; y < down.count; y++) {
                for (; done < columns.starts[y] + 2 * columns.pairs && done < down.size; done += 2) {
                    uint8_t *const out[2] = {between + (done - top) * out_room, between + (done + 1 - top) * out_room};
                    memcpy(in[0], image + done * stride, in_size);
                    memcpy(in[1], image + (done + 1 < down.size ? done + 1 : done) * stride, in_size);
                    if (rows.pairs == 2)
                        resize_rows(in, out, across.count, rows, 2);
                    else
                        resize_rows(in, out, across.count, rows, rows.pairs);
                }
                const struct pair *values = columns.values + (size_t)y * columns.pairs;
                resize_columns(between + (columns.starts[y] - top) * out_room, out_room, memory, out_size, values,
                               columns.pairs);
                write_pixels(memory, out_size, to);
            }
        }
    }
    const int made = memory != NULL;
    free(rows.starts), free(rows.values), free(columns.starts), free(columns.values), free(memory);
    return made;
}
